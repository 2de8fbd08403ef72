"""Let generated code call Python, and carry an exception from there back to whoever ran that code.

Native code cannot unwind. So after a failure every callback on that thread answers NaN, which rejects the point, until
the native call returns and `running` raises.
"""

import ctypes
import math
import signal
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from types import FrameType
from typing import Any

import numpy as np

from ppl.backend import abi
from ppl.ir.graph import Array, Routine

_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)
_FAILURES: dict[int, BaseException] = {}


class Tally:
    """The failures of one fit. It knows them by where they happen: each of `rows` is the memory of one thread."""

    def __init__(self) -> None:
        self.rows: list[tuple[Array, list[int]]] = []

    def watch(self, rows: Array, links: Iterable["Link"]) -> None:
        for failures in (failures for link in links for failures in link.failures):
            failures.tell(self)
            if not self.rows or self.rows[-1][0] is not rows:
                self.rows.append((rows, [0] * len(rows)))

    def record(self, address: int) -> None:
        for rows, counts in self.rows:
            if 0 <= (row := (address - rows.ctypes.data) // rows.strides[0]) < len(rows):
                counts[row] += 1

    @property
    def count(self) -> int:
        return sum(sum(counts) for _, counts in self.rows)


class Failures:
    """A native routine that fails calls `address` as it would generated code, with its own target as the input."""

    def __init__(self) -> None:
        self._tallies: list[weakref.ref[Tally]] = []
        self._lock = threading.Lock()
        tallies, lock = self._tallies, self._lock

        def enter(target: int, *_: int) -> float:
            try:
                with lock:
                    for tally in filter(None, (own() for own in tallies)):
                        tally.record(target)
            except BaseException as error:
                _FAILURES[threading.get_ident()] = error
            return 0.0

        self._function = abi.SIGNATURE(enter)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0

    def tell(self, tally: Tally) -> None:
        """For as long as it lives."""
        with self._lock:
            self._tallies[:] = [*(own for own in self._tallies if own() not in (None, tally)), weakref.ref(tally)]


@dataclass(frozen=True)
class Link:
    """A C function as `graph.extern` describes, and what keeps it alive. A user's may fail, or need the GIL."""

    address: int
    owner: Any
    may_fail: bool = False
    in_python: bool = False
    failures: tuple[Failures, ...] = ()


@lru_cache(maxsize=256)
def _view(address: int, size: int) -> Array:
    return np.frombuffer(memoryview((ctypes.c_double * size).from_address(address)))


def callback(routine: Routine, mode: int, source_size: int, target_size: int) -> Link:
    def enter(source: int, _table: int, target: int) -> None:
        try:
            failed = _FAILURES and threading.get_ident() in _FAILURES
            result = math.nan if failed else routine(_view(source, source_size), mode)
            _view(target, target_size)[:] = result
        except BaseException as error:
            _FAILURES[threading.get_ident()] = error
            _view(target, target_size)[:] = math.nan

    function = _SIGNATURE(enter)
    return Link(ctypes.cast(function, ctypes.c_void_p).value or 0, function, may_fail=True, in_python=True)


def running(links: Iterable[Link]) -> AbstractContextManager[None]:
    """Every call of code with these links goes inside this, which then raises what a callback raised."""
    return _watched() if any(link.may_fail for link in links) else nullcontext()


@contextmanager
def _watched() -> Iterator[None]:
    previous = signal.getsignal(signal.SIGINT) if threading.current_thread() is threading.main_thread() else None

    def interrupt(number: int, frame: FrameType | None) -> None:
        # Python handles a signal on entering a function, before its `try`. ctypes would swallow the exception.
        assert callable(previous)
        try:
            previous(number, frame)
        except BaseException as error:
            if frame is None or frame.f_globals is not globals() or frame.f_code.co_name != "enter":
                raise
            _FAILURES[threading.get_ident()] = error

    if callable(previous):
        signal.signal(signal.SIGINT, interrupt)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        failure = _FAILURES.pop(threading.get_ident(), None)
        if callable(previous):
            signal.signal(signal.SIGINT, previous)
    if failure is not None:
        raise failure
