"""What the kernels need beyond plain Numba: raw pointers, calls by address, and vectors of four doubles.

Explicit vectors keep short loops free of run-time checks, and fix the order of every sum.
"""

import operator
import os
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Pointer = Any
WIDTH = 4

# Without Numba's runtime a kernel can neither allocate nor count references.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
kernel: Callable[[Callable[..., Any]], Any] = njit(**_OPTIONS)
inlined: Callable[[Callable[..., Any]], Any] = njit(**_OPTIONS, forceinline=True)

_DOUBLES = types.CPointer(types.float64)
WORDS, _INTEGERS = types.CPointer(types.uint64), types.CPointer(types.int64)
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class _Quad(types.Type):
    pass


_QUAD = _Quad("ppl.quad")


@register_model(_Quad)
class _QuadModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _primitive(generate: Callable[..., Any], signature: Any) -> Any:
    """Make `generate(builder, *operands)` callable from a kernel."""
    _register(generate, signature, generate)
    return generate


def _register(key: Any, signature: Any, generate: Callable[..., Any]) -> None:
    def typer(*given: Any) -> Any:
        is_operator = key is not generate
        return None if is_operator and given != signature.args else signature

    typers = [lambda: typer(), lambda a: typer(a), lambda a, b: typer(a, b), lambda a, b, c: typer(a, b, c)]
    type_callable(key)(lambda _: typers[len(signature.args)])
    lower_builtin(key, *signature.args)(lambda _context, builder, _signature, args: generate(builder, *args))


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))


for _operator, _name in ((operator.add, "fadd"), (operator.iadd, "fadd"), (operator.mul, "fmul")):
    _register(_operator, _QUAD(_QUAD, _QUAD), _arithmetic(_name))


def _doubles(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.DoubleType().as_pointer())


def _words(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.IntType(64).as_pointer())


def _shift(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.gep(pointer, [offset])


def _load(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.load(builder.bitcast(_shift(builder, pointer, offset), _VECTOR.as_pointer()), align=8)


def _store(builder: Any, pointer: Any, offset: Any, value: Any) -> Any:
    builder.store(value, builder.bitcast(_shift(builder, pointer, offset), _VECTOR.as_pointer()), align=8)
    return value


def _splat(builder: Any, value: Any) -> Any:
    vector = ir.Constant(_VECTOR, ir.Undefined)
    for lane in range(WIDTH):
        vector = builder.insert_element(vector, value, cgutils.int32_t(lane))
    return vector


def _total(builder: Any, vector: Any) -> Any:
    a, b, c, d = (builder.extract_element(vector, cgutils.int32_t(lane)) for lane in range(WIDTH))
    return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))


doubles = _primitive(_doubles, _DOUBLES(types.intp))
words = _primitive(_words, WORDS(types.intp))
shift = _primitive(_shift, _DOUBLES(_DOUBLES, types.intp))
load = _primitive(_load, _QUAD(_DOUBLES, types.intp))
store = _primitive(_store, _QUAD(_DOUBLES, types.intp, _QUAD))
splat = _primitive(_splat, _QUAD(types.float64))
total = _primitive(_total, types.float64(_QUAD))
integers = _primitive(lambda builder, address: _words(builder, address), _INTEGERS(types.intp))
address = _primitive(lambda builder, pointer: builder.ptrtoint(pointer, cgutils.intp_t), types.intp(_DOUBLES))


def _peek(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.load_atomic(_shift(builder, pointer, offset), "acquire", 8)


def _publish(builder: Any, pointer: Any, offset: Any, value: Any) -> Any:
    builder.store_atomic(value, _shift(builder, pointer, offset), "release", 8)
    return value


def _add_atomically(builder: Any, pointer: Any, offset: Any, value: Any) -> Any:
    return builder.atomic_rmw("add", _shift(builder, pointer, offset), value, "acq_rel")


def _swap(builder: Any, pointer: Any, old: Any, new: Any) -> Any:
    """Whether the word was still `old`, and so is now `new`."""
    return builder.extract_value(builder.cmpxchg(pointer, old, new, "acq_rel", "acquire"), 1)


def _give_way(builder: Any) -> Any:
    """To any thread that waits for this core."""
    name = "sched_yield" if os.name == "posix" else "SwitchToThread"
    return builder.call(cgutils.get_or_insert_function(builder.module, ir.FunctionType(cgutils.int32_t, []), name), [])


peek = _primitive(_peek, types.int64(_INTEGERS, types.intp))
publish = _primitive(_publish, types.int64(_INTEGERS, types.intp, types.int64))
add_atomically = _primitive(_add_atomically, types.int64(_INTEGERS, types.intp, types.int64))
swap = _primitive(_swap, types.boolean(_INTEGERS, types.int64, types.int64))
give_way = _primitive(_give_way, types.int32())


def _call(_context: Any, function: Any, source: Any, target: Any, constants: Any, work: Any) -> Any:
    """Run generated code, which has the signature in `abi`."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pointers = [args[1], args[2], _doubles(builder, args[3]), _doubles(builder, args[4])]
        kind = ir.FunctionType(ir.DoubleType(), [pointer.type for pointer in pointers])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), pointers)

    return types.float64(types.intp, _DOUBLES, _DOUBLES, types.intp, types.intp), generate


def _by_address(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in args[1:]])
    builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])


def _transit(_context: Any, function: Any, block: Any, rng: Any) -> Any:
    """Run a kernel that was compiled apart, by `entry.transition`. A record is passed as its address."""
    return types.void(types.intp, block, WORDS), _by_address


def _call_slab(_context: Any, function: Any, a: Any, b: Any, c: Any, work: Any, slab: Any) -> Any:
    return types.void(*[types.intp] * 6), _by_address


def _call_share(_context: Any, share: Any, a: Any, b: Any, c: Any, work: Any, slab: Any, first: Any, stop: Any) -> Any:
    return types.void(*[types.intp] * 8), _by_address


call: Any = intrinsic(_call)
transit: Any = intrinsic(_transit)
call_slab: Any = intrinsic(_call_slab)
call_share: Any = intrinsic(_call_share)


@kernel
def copy(source: Pointer, target: Pointer, length: int) -> None:
    """`length` is a multiple of WIDTH, as in every kernel."""
    i = 0
    while i < length:
        store(target, i, load(source, i))
        i += WIDTH
