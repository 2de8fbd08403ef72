"""Find the C function behind each extern: one of our kernels, a user's Numba function, or a Python callback."""

import importlib
import math
from functools import lru_cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.ccallback import CFunc
from numba.core.errors import NumbaError
from numba.extending import is_jitted, overload

from ppl.backend.callbacks import Link, callback
from ppl.backend.kernels import entry
from ppl.ir.foreign import External
from ppl.ir.graph import GRADIENT
from ppl.ir.plates import Call

# Only numbers are written into this. If the function raises, Python calls it again, to get the exception itself.
_WRAPPER = """
def wrapper(source, table, target):
    x, out = carray(source, {source}), carray(target, {target})
    for i in range({target}):
        out[i] = nan
    for i in range({source}):
        if not isfinite(x[i]):
            return
    try:
        out[0] = out[1] = function({arguments})
        {gradient}
    except Exception:
        again(source, table, target)
"""


def link(call: Call) -> Link:
    routine = call.routine
    if isinstance(routine, str):
        return Link(entry.elimination().address, None)
    if routine.provider:
        return importlib.import_module(routine.provider).link(call)
    mode, sizes = int(call.table[0]), (call.source_size, call.target.buffer.size)
    if isinstance(routine, External):
        needed = (routine.function, routine.grad) if mode == GRADIENT else (routine.function,)
        if all(is_jitted(function) or isinstance(function, CFunc) for function in needed):
            return _native(routine, mode, *sizes)
    return callback(routine, mode, *sizes)


def _put(target: Any, slope: Any) -> None:
    """Copy a gradient, which is a number or an array, or a tuple of one of those."""
    raise NotImplementedError("It exists only in compiled code.")


@overload(_put)
def _typed_put(target, slope):  # type: ignore[no-untyped-def]
    if isinstance(slope, types.BaseTuple) and len(slope) == 1:
        return lambda target, slope: _put(target, slope[0])

    def put(target, slope):  # type: ignore[no-untyped-def]
        values = np.asarray(slope)
        if values.size != target.size:
            raise ValueError
        for i, value in enumerate(values.flat):
            target[i] = value

    return put


@lru_cache(maxsize=16)
def _native(routine: External, mode: int, source: int, target: int) -> Link:
    """A function that Numba cannot call like this is left to Python, which can say what is wrong with it."""
    in_python = callback(routine, mode, source, target)
    written = []
    for k, shape in enumerate(routine.shapes):
        if part := routine.parts.get(k):
            written.append(f"x[{part.start}:{part.stop}].copy().reshape({shape})" if shape else f"x[{part.start}]")
        else:
            written.append(f"fixed{k}.copy()" if shape else f"fixed{k}")
    arguments = ", ".join(written)
    puts = [
        f"put(out[{2 + part.start}:{2 + part.stop}], {f'slopes[{k}]' if len(written) > 1 else 'slopes'})"
        for k, part in routine.parts.items()
    ]
    gradient = f"if isfinite(out[0]): slopes = grad({arguments}); {'; '.join(puts)}" if mode == GRADIENT else ""
    signature = types.void(*[types.voidptr] * 3)
    names: dict[str, Any] = {f"fixed{k}": value.copy()[()] for k, value in routine.fixed.items()}
    names |= {"function": routine.function, "grad": routine.grad, "again": in_python.owner, "put": _put}
    names |= {"carray": _doubles, "isfinite": math.isfinite, "nan": math.nan}
    exec(_WRAPPER.format(source=source, target=target, arguments=arguments, gradient=gradient), names)
    try:
        wrapper = numba.cfunc(signature)(names["wrapper"])
    except NumbaError:
        return in_python
    return Link(wrapper.address, (wrapper, in_python), may_fail=True)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _doubles(address: Any, size: int) -> Any:
    return numba.carray(address, size, np.float64)
