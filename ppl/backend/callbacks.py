"""Let generated code call Python, and carry an exception from there back to whoever ran that code.

Native code cannot unwind. So after a failure every callback on that thread answers NaN, which rejects the point, until
the native call returns and `running` raises.
"""

import ctypes
import math
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from types import FrameType
from typing import Any

import numpy as np

from ppl.backend import abi
from ppl.ir.foreign import External
from ppl.ir.graph import VALUE, Array, Routine

_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)
_FAILURES: dict[int, BaseException] = {}


@dataclass(eq=False)
class Tally:
    """The failures of one fit, which are those on its threads. Each thread adds to its own count."""

    counts: dict[int, int] = field(default_factory=dict)

    def join(self) -> None:
        self.counts[threading.get_ident()] = 0

    def add(self, count: int) -> None:
        self.counts[threading.get_ident()] += count

    @property
    def total(self) -> int:
        return sum(self.counts.values())


class Failures:
    """A native routine that fails calls `address`, as it would generated code, and the `tallies` hear of it."""

    def __init__(self) -> None:
        self.tallies = tallies = list[Tally]()

        def enter(*_: int) -> float:
            thread = threading.get_ident()
            try:
                for tally in tallies.copy():
                    if thread in tally.counts:
                        tally.counts[thread] += 1
            except BaseException as error:  # Ctrl-C
                _FAILURES[thread] = error
            return 0.0

        self._function = abi.SIGNATURE(enter)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0


@dataclass(frozen=True)
class Link:
    """A C function as `graph.extern` describes, and what keeps it alive. A user's may fail, or need the GIL."""

    address: int
    owner: Any
    may_fail: bool = False
    in_python: bool = False
    failures: tuple[Failures, ...] = ()


@contextmanager
def counting(links: Iterable[Link]) -> Iterator[Tally]:
    """Count the failures on this thread, and on any that joins."""
    tally, sources = Tally(), {failures for link in links for failures in link.failures}
    tally.join()
    for failures in sources:
        failures.tallies.append(tally)
    try:
        yield tally
    finally:
        for failures in sources:
            failures.tallies.remove(tally)


@lru_cache(maxsize=256)
def _view(address: int, size: int) -> Array:
    return np.frombuffer(memoryview((ctypes.c_double * size).from_address(address)))


@lru_cache(maxsize=256)
def _first(address: int) -> ctypes.c_double:
    return ctypes.c_double.from_address(address)


def callback(routine: Routine, mode: int, source_size: int, target_size: int) -> Link:
    # A cheap function takes less time than entering Python does, so every lookup here counts.
    call, is_number = routine.__call__, isinstance(routine, External) and mode == VALUE

    def enter(source: int, _table: int, target: int) -> None:
        try:
            failed = _FAILURES and threading.get_ident() in _FAILURES
            result = math.nan if failed else call(_view(source, source_size), mode)
            if is_number:
                _first(target).value = result  # type: ignore[assignment]
            else:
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
