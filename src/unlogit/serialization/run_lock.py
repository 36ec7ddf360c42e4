"""Exclusive access to a run directory."""

from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

from unlogit.utils.errors import InputError

LOCK_FILE = ".lock"


@contextmanager
def lock_directory(path: str | Path | None, resume: bool = False) -> Generator[Path | None]:
    """Create the directory and hold its lock. The lock is reentrant within a thread, and ends with the process."""
    if path is None:
        if resume:
            raise InputError("There is no run to resume. Name its directory with --out.")
        yield None
        return
    if resume and not Path(path).is_dir():
        raise InputError(f"There is no run to resume in {path}. Check the path, or start a new run.")
    from filelock import FileLock, Timeout

    directory = Path(path)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory.resolve() / LOCK_FILE, timeout=0, is_singleton=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"{directory} is in use by another run. Wait for it, or name another directory.") from None
    except OSError as error:
        raise InputError(f"Cannot write to the directory {directory}: {error.strerror}. Name another.") from None
    try:
        yield directory
    finally:
        lock.release()
