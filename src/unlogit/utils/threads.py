"""A limit of one BLAS thread while solving.

NumPy and SciPy each have a thread pool that busy-waits between calls. On matrices of this size, calls that
alternate between the two run two to three times slower than on one thread.
"""

from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from threadpoolctl import ThreadpoolController

_is_limited = ContextVar("is_limited", default=False)


@contextmanager
def limit_blas_threads() -> Generator[None]:
    """Limit BLAS to one thread, as a context manager or decorator. The target is never called under this limit."""
    if _is_limited.get():  # setting the limit again would cost more than a small fit
        yield
        return
    token = _is_limited.set(True)
    try:
        with _get_controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _is_limited.reset(token)


@cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController()
