"""Rate limiting of requests or calls."""

import math
import threading
import time

# The lowest rate that is accepted, in requests or calls per second.
MIN_RATE = 1e-4


class RateLimiter:
    """Shared by all threads of one target. `rate` is in requests or calls per second."""

    def __init__(self, rate: float = math.inf) -> None:
        self.rate = rate
        self._lock = threading.Lock()
        self._next_start = 0.0

    def wait_for_turn(self, stop: threading.Event | None = None) -> bool:
        """Block until the next request may start. Return False if `stop` was set first."""
        stop = stop or threading.Event()
        while not stop.is_set():
            with self._lock:
                now = time.monotonic()
                if (delay := self._next_start - now) <= 0:
                    self._next_start = now + 1 / self.rate
                    return True
            stop.wait(delay)
        return False

    def postpone_starts(self, seconds: float) -> None:
        with self._lock:
            self._next_start = max(self._next_start, time.monotonic() + seconds)
