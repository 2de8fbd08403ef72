"""Compile the kernels' entry points once for each machine, and keep them in Numba's disk cache."""

import hashlib
import sys
import threading
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, ClassVar

import numba
from numba import types
from numba.core import event

from ppl.backend.kernels import discrete, ensemble, lookahead, metropolis, passes, slicing, state, sweep, team
from ppl.backend.kernels.eliminate import eliminate
from ppl.backend.kernels.native import WORDS
from ppl.backend.kernels.state import BLOCK, CHAIN

_LOCK = threading.Lock()
_SAMPLER = "ppl: compiling the sampler for this machine. This takes up to ten seconds, once."
_SOLVER = "ppl: compiling the ODE solver for this machine. This takes up to half a minute, once."
# Few plans need these, so each is compiled only when one does.
TRANSITIONS = {
    state.LOOKAHEAD: lookahead.transition,
    state.METROPOLIS: metropolis.random_walk,
    state.SLICE: slicing.transition,
    state.ENUMERATE: discrete.enumerate_each,
    state.WALK: discrete.walk,
    state.PROPOSED: metropolis.proposed,
    state.ENSEMBLE: ensemble.transition,
}


class _Announcer(event.Listener):
    """Numba reports a compilation only when the cache had nothing."""

    announced: ClassVar[set[str]] = set()

    def __init__(self, notice: str) -> None:
        self.notice = notice

    def on_start(self, _: Any) -> None:
        if self.notice not in self.announced:
            self.announced.add(self.notice)
            print(self.notice, file=sys.stderr)

    def on_end(self, _: Any) -> None:
        pass


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _compile(decorator: Any, signature: Any, function: Any, notice: str = _SAMPLER, **options: Any) -> Any:
    # Numba notices changes only in an entry point's own file, but it also keys its cache on the name.
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ += f"_{_source_digest()[:16]}"
    with _LOCK, event.install_listener("numba:compile", _Announcer(notice)):
        try:
            return decorator(signature, error_model="numpy", cache=True, **options)(named)
        except (RuntimeError, OSError):  # no folder is writable, or the disk is full
            return decorator(signature, error_model="numpy", **options)(named)


@cache
def advance() -> Any:
    """`sweep.advance`, ready to call. Like `map_rows`, it checks no types and releases the GIL."""
    arrays = numba.from_dtype(CHAIN)[::1], numba.from_dtype(BLOCK)[:, ::1], types.intp[:, ::1]
    signature = (*arrays, types.intp, types.intp)
    return _compile(numba.njit, signature, sweep.advance, nogil=True).get_overload(signature)


@cache
def map_rows() -> Any:
    signature = (types.UniTuple(types.intp, 9),)
    return _compile(numba.njit, signature, sweep.map_rows, nogil=True).get_overload(signature)


@cache
def share() -> Any:
    """`team.share` as a C function."""
    return _compile(numba.cfunc, types.void(*[types.intp] * 7), team.share)


@cache
def slab() -> Any:
    return _compile(numba.cfunc, types.void(*[types.intp] * 5), passes.slab)


@cache
def assist() -> Any:
    signature = (types.UniTuple(types.intp, 5),)
    return _compile(numba.njit, signature, team.assist, nogil=True).get_overload(signature)


def as_transition(function: Any) -> Any:
    """A function of a block and a stream, as a C function."""
    return _compile(numba.cfunc, types.void(numba.from_dtype(BLOCK), WORDS), function)


@cache
def transition(kind: int) -> Any:
    return as_transition(TRANSITIONS[kind])


@cache
def elimination() -> Any:
    """`eliminate` as a C function. Its `.address` is what generated code calls."""
    doubles = types.CPointer(types.float64)
    return _compile(numba.cfunc, types.void(doubles, types.CPointer(types.int32), doubles), eliminate)


@cache
def ode_solver() -> Any:
    """`ode.solve` as a C function."""
    from ppl.backend.kernels.ode.solve import solve

    signature = types.void(types.intp, types.intp, types.CPointer(types.int32), *[types.intp] * 3)
    return _compile(numba.cfunc, signature, solve, _SOLVER)
