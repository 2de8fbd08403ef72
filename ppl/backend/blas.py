"""Keep BLAS to one thread while chains run: they fill the cores already, and its sums then have one order."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_LOCK = threading.Lock()
# One for each fit under way. The setting belongs to the process, so the last to finish restores what the first found.
_LIMITS: list[Any] = []


@cache
def _controller(_scipy_is_loaded: bool) -> Any:
    """It knows the libraries that were loaded when it was made, and SciPy brings a BLAS of its own."""
    return ThreadpoolController()


@contextmanager
def single_threaded() -> Iterator[None]:
    with _LOCK:
        _LIMITS.append(_controller("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _LOCK:
            _LIMITS.pop().restore_original_limits()
