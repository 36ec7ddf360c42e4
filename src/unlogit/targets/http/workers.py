"""Concurrent requests. Ctrl-C stops new requests and waits for those in flight, which count as queries."""

import _thread
import queue
import signal
import threading
from collections.abc import Callable
from typing import Any, Self

# Waits poll at this interval, because on Windows a blocked thread does not receive Ctrl-C.
_POLL_SECONDS = 0.2


class ThreadPool:
    """Threads that are reused across batches, because a new thread's first request takes about 50% longer.

    They are not joined at exit, so a second Ctrl-C ends the program immediately.
    """

    def __init__(self, thread_count: int) -> None:
        self._thread_count = thread_count
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] | None = None

    def submit_job(self, job: Callable[[], None]) -> None:
        if self._jobs is None:
            self._jobs = queue.SimpleQueue()
            for _ in range(self._thread_count):
                _thread.start_new_thread(_run_jobs, (self._jobs,))  # Thread.start would wait for each in turn
        self._jobs.put(job)

    def close(self) -> None:
        """Let each thread exit once it is idle. A later job starts new threads."""
        if self._jobs is not None:
            self._jobs.put(None)
        self._jobs = None

    def __del__(self) -> None:
        self.close()


def _run_jobs(jobs: queue.SimpleQueue[Callable[[], None] | None]) -> None:
    while job := jobs.get():
        job()
        del job  # otherwise an idle thread keeps a reference to the endpoint
    jobs.put(None)


class TaskGroup[Key]:
    """The concurrent requests of one batch."""

    def __init__(self, thread_pool: ThreadPool, stop_event: threading.Event) -> None:
        self.active_count = 0
        self.is_interrupted = False
        self._thread_pool, self._stop_event = thread_pool, stop_event
        self._results: queue.SimpleQueue[tuple[Key, Any]] = queue.SimpleQueue()
        self._handles_signal = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )

    def __enter__(self) -> Self:
        if self._handles_signal:
            signal.signal(signal.SIGINT, self._handle_interrupt)
        return self

    def __exit__(self, *error: object) -> None:
        if self.active_count:
            self._stop_event.set()
        else:
            self._stop_event.clear()
        if self._handles_signal:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def submit_task(self, key: Key, task: Callable[[], Any]) -> None:
        def run_task() -> None:
            try:
                self._results.put((key, task()))
            except Exception as error:  # returned by `wait_for_result`
                self._results.put((key, error))

        self._thread_pool.submit_job(run_task)
        self.active_count += 1

    def wait_for_result(self) -> tuple[Key, Any]:
        """Return the key of the next task to finish, with its result or exception."""
        while True:
            try:
                finished = self._results.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            except KeyboardInterrupt:  # raised by a SIGINT handler that the application installed
                self._handle_interrupt()
                continue
            self.active_count -= 1
            return finished

    def _handle_interrupt(self, *signal_arguments: object) -> None:
        if self.is_interrupted:
            raise KeyboardInterrupt
        self.is_interrupted = True
        self._stop_event.set()
