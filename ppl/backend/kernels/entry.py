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
from ppl.backend.kernels.eliminate import eliminate
from ppl.backend.kernels.state import BLOCK, CHAIN

_LOCK = threading.Lock()


class _Announcer(event.Listener):
    """Numba reports a compilation only when the cache had nothing."""

    announced = False

    def on_start(self, _: Any) -> None:
        if not _Announcer.announced:
            _Announcer.announced = True
            print(
                "ppl: compiling the sampler for this machine. This takes a few seconds, once.",
                file=sys.stderr,
            )

    def on_end(self, _: Any) -> None:
        pass


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _compile(decorator: Any, signature: Any, function: Callable[..., None], **options: Any) -> Any:
    with _LOCK, event.install_listener("numba:compile", _Announcer()):
        try:
            return decorator(signature, error_model="numpy", cache=True, **options)(function)
        except (RuntimeError, OSError):  # no folder is writable, or the disk is full
            return decorator(signature, error_model="numpy", **options)(function)


# Numba notices changes only in an entry point's own file, but it keys its cache on the closure too. So each
# entry point closes over a digest of all the kernels.


@cache
def advance() -> Any:
    """`sweep.advance`, ready to call. Like `map_rows`, it checks no types and releases the GIL."""
    digest = _source_digest()

    def run(chains: Any, blocks: Any, program: Any, index: int, rng: Any, budget: int) -> None:
        len(digest)
        sweep.advance(chains, blocks, program, index, rng, budget)

    arrays = numba.from_dtype(CHAIN)[::1], numba.from_dtype(BLOCK)[:, ::1], types.intp[:, ::1]
    signature = (*arrays, types.intp, types.NumPyRandomGeneratorType("NumPyRandomGeneratorType"), types.intp)
    return _compile(numba.njit, signature, run, nogil=True).get_overload(signature)


@cache
def map_rows() -> Any:
    digest = _source_digest()

    def run(addresses: tuple[int, ...]) -> None:
        len(digest)
        sweep.map_rows(*addresses)

    signature = (types.UniTuple(types.intp, 8),)
    return _compile(numba.njit, signature, run, nogil=True).get_overload(signature)


@cache
def elimination() -> Any:
    """`eliminate` as a C function. Its `.address` is what generated code calls."""
    digest = _source_digest()

    def run(source: Any, table: Any, target: Any) -> None:
        len(digest)
        eliminate(source, table, target)

    doubles = types.CPointer(types.float64)
    return _compile(numba.cfunc, types.void(doubles, types.CPointer(types.int32), doubles), run)
