"""Compile the kernels' entry points once for each machine, and keep them in Numba's disk cache."""

import hashlib
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba.core import event

from ppl.backend.kernels import sweep
from ppl.backend.kernels.state import CHAIN

_LOCK = threading.Lock()


class _Announcer(event.Listener):
    """Numba reports a compilation only when the cache had nothing."""

    announced = False

    def on_start(self, _: Any) -> None:
        if not self.announced:
            self.announced = True
            print(
                "ppl: compiling the sampler for this machine. This takes a few seconds, once.",
                file=sys.stderr,
            )

    def on_end(self, _: Any) -> None:
        pass


def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _compile(function: Callable[..., None], signature: Any) -> Any:
    try:
        dispatcher: Any = numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # no folder is writable
        dispatcher = numba.njit(function, nogil=True, error_model="numpy")
    return dispatcher.compile(signature)


@cache
def _entry_points() -> tuple[Any, Any]:
    # Numba notices changes only in an entry point's own file, but it keys its cache on the closure too.
    digest = _source_digest()

    def advance(chains: Any, index: int, rng: Any, budget: int) -> None:
        len(digest)
        sweep.advance(chains, index, rng, budget)

    def map_rows(addresses: tuple[int, ...]) -> None:
        len(digest)
        sweep.map_rows(*addresses)

    chains = numba.from_dtype(CHAIN)[::1]
    with event.install_listener("numba:compile", _Announcer()):
        return (
            _compile(
                advance,
                (chains, types.intp, types.NumPyRandomGeneratorType("NumPyRandomGeneratorType"), types.intp),
            ),
            _compile(map_rows, (types.UniTuple(types.intp, 8),)),
        )


def entry_points() -> tuple[Any, Any]:
    """`sweep.advance` and `sweep.map_rows`, ready to call. They check no types, and release the GIL."""
    with _LOCK:
        return _entry_points()
