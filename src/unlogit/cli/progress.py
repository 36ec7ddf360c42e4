"""Progress on stderr: one live line on a terminal, and an occasional plain line elsewhere, such as in a CI log.

The library reports what it is doing as INFO records of the `unlogit` logger. A thread refreshes the display, so the
elapsed time also advances during a computation that makes no query.
"""

import logging
import time
from collections.abc import Generator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from itertools import takewhile
from threading import Event, Thread
from typing import override

from rich.console import Console
from rich.live import Live
from rich.text import Text

from unlogit.answers.transcript import Exchange, Listener
from unlogit.cli.terminal import sanitise_text

# The seconds before the first update, and between later ones.
_TERMINAL_DELAY, _TERMINAL_INTERVAL = 1.0, 0.25
_LOG_DELAY, _LOG_INTERVAL = 5.0, 15.0


@contextmanager
def show_progress(title: str, budget: int | None = None) -> Generator[Listener]:
    """Show `title`, the library's activity and the elapsed time. Yield a listener that adds the query count."""
    status, console, is_finished = _Status(title, budget), Console(stderr=True), Event()
    live = Live(console=console, auto_refresh=False, transient=True)
    is_live = console.is_interactive and console.file.isatty()

    def update_display() -> None:
        timeout, interval = (_TERMINAL_DELAY, _TERMINAL_INTERVAL) if is_live else (_LOG_DELAY, _LOG_INTERVAL)
        while not is_finished.wait(timeout):
            line, timeout = sanitise_text(status.format_line(), console.file), interval
            if is_live:
                live.update(Text(line), refresh=True)
            else:
                console.out(line, highlight=False)

    thread = Thread(target=update_display, name="unlogit-progress", daemon=True)
    with _capture_records(status), live if is_live else nullcontext():
        thread.start()
        try:
            yield status.count_queries
        finally:
            is_finished.set()
            thread.join()


class _Status(logging.Handler):
    def __init__(self, title: str, budget: int | None) -> None:
        super().__init__(logging.INFO)
        self._title, self._budget, self._start_time = title, budget, time.monotonic()
        self._query_count = 0
        # Each logger's last message, outermost first.
        self._activities: list[tuple[str, str]] = []

    @override
    def emit(self, record: logging.LogRecord) -> None:
        """A logger's message replaces its previous one, and those of the steps that started since."""
        outer_activities = takewhile(lambda activity: activity[0] != record.name, self._activities)
        self._activities = [*outer_activities, (record.name, record.getMessage())]

    def count_queries(self, exchange: Exchange) -> None:
        self._query_count += len(exchange)

    def format_line(self) -> str:
        elapsed = timedelta(seconds=int(time.monotonic() - self._start_time))
        line = f"[{elapsed}] " + ": ".join([self._title, *(message for _, message in self._activities)])
        if not self._query_count:
            return line
        return f"{line} ({self._query_count:,}{f' of {self._budget:,}' if self._budget else ''} queries)"


@contextmanager
def _capture_records(handler: logging.Handler) -> Generator[None]:
    """Send the library's records to `handler` alone, since a target's module may have configured the root logger."""
    logger = logging.getLogger("unlogit")
    level, propagates = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagates
