"""Keep BLAS to one thread while chains run: they fill the cores already, and its sums then have one order."""

import importlib
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ppl.backend.callbacks import Link
from ppl.ir.dense import Dense

_LOCK = threading.Lock()
# One for each fit under way. The setting belongs to the process, so the last to finish restores what the first found.
_LIMITS: list[Any] = []


@cache
def _controller() -> Any:
    return importlib.import_module("threadpoolctl").ThreadpoolController()


@contextmanager
def single_threaded(links: Iterable[Link]) -> Iterator[None]:
    """It does nothing unless one of `links` calls BLAS."""
    if not any(isinstance(link.owner, Dense) for link in links):
        yield
        return
    with _LOCK:
        _LIMITS.append(_controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _LOCK:
            _LIMITS.pop().restore_original_limits()
