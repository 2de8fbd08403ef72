"""Array expressions, as users write them."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import numpy as np

from ppl.dsl.arrays import pandas_index, to_numbers
from ppl.dsl.axes import PLAIN, Axes, Axis, first_few
from ppl.dsl.indexing import ARRAY
from ppl.dsl.operations import OPERATIONS
from ppl.errors import ModelError
from ppl.ir import graph
from ppl.ir.graph import Array, Node, Shape
from ppl.ir.interpret import evaluate

COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})
_KEEP_BOOLEANS = frozenset({"join", "where", "multiply", "minimum", "maximum", "tril", "diagonal", "diagonal_matrix"})

# The owner of a stand-in for a function's argument, and of what is built from nothing else of a model.
TRACED = "traced"


def _operator(function: str, *, swapped: bool = False) -> Callable[[Expr, Any], Expr]:
    return lambda self, other: call(function, other, self) if swapped else call(function, self, other)


def _method(function: str) -> Callable[..., Expr]:
    return lambda *args, **options: _numpy().function(function, args, options)


class Expr:
    """An array of numbers that may depend on a model's unknowns and data. It follows NumPy's rules.

    `op`, `args` and `detail` record how it was written, so that it can be shown and replayed on new data.
    `node` is what it computes.
    """

    # NumPy and pandas hand an operator to the operand with the higher priority.
    __array_priority__ = 1000
    __pandas_priority__ = 10000

    levels: Axis | None = None

    def __init__(
        self,
        op: str,
        node: Node,
        axes: Axes,
        *,
        args: Sequence[Expr] = (),
        detail: dict[str, Any] | None = None,
        owner: object = None,
        boolean: bool = False,
    ) -> None:
        self.op, self.node, self.axes = op, node, axes
        self.args, self.detail = tuple(args), detail or {}
        self.owner, self.boolean = owner, boolean

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def ndim(self) -> int:
        return len(self.node.shape)

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def T(self) -> Expr:  # noqa: N802
        return self.transpose()

    def transpose(self, *axes: Any) -> Expr:
        return make("transpose", self, axes=_integers(axes) or tuple(reversed(range(self.ndim))))

    def reshape(self, *shape: Any) -> Expr:
        return make("reshape", self, shape=_integers(shape))

    def ravel(self) -> Expr:
        return self.reshape(-1)

    flatten = ravel

    def sum(self, axis: Any = None, *, keepdims: bool = False) -> Expr:
        return make("reduce", self, function="sum", axis=axis, keepdims=keepdims)

    def mean(self, axis: Any = None, *, keepdims: bool = False) -> Expr:
        return make("reduce", self, function="mean", axis=axis, keepdims=keepdims)

    def cumsum(self, axis: int | None = None) -> Expr:
        return make("cumsum", self.ravel(), axis=0) if axis is None else make("cumsum", self, axis=axis)

    std, var, dot, clip, squeeze = map(_method, ("std", "var", "dot", "clip", "squeeze"))
    astype, copy, take, swapaxes = map(_method, ("astype", "copy", "take", "swapaxes"))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("An expression cannot be changed. Build a new one with ppl.where or ppl.concatenate.")

    def __getitem__(self, key: Any) -> Expr:
        parts = [_subscript(self, part) for part in (key if isinstance(key, tuple) else (key,))]
        arrays = [part for part in parts if isinstance(part, Expr)]
        return make("index", self, *arrays, key=tuple(ARRAY if isinstance(p, Expr) else p for p in parts))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A scalar expression has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Expr]:
        return map(self.__getitem__, range(len(self)))

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", swapped=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __floordiv__(self, other: Any) -> Expr:
        return call("floor", self / other)

    def __rfloordiv__(self, other: Any) -> Expr:
        return as_expr(other) // self

    def __mod__(self, other: Any) -> Expr:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Expr:
        return as_expr(other) % self

    def __and__(self, other: Any) -> Expr:
        return call("where", self, as_expr(other) != 0, 0) != 0

    def __or__(self, other: Any) -> Expr:
        return call("where", self, 1, as_expr(other) != 0) != 0

    def __xor__(self, other: Any) -> Expr:
        return call("not_equal", self != 0, as_expr(other) != 0)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> Expr:
        return call("equal", self, 0)

    def __neg__(self) -> Expr:
        return call("negative", self)

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Expr:
        return call("abs", self)

    def __matmul__(self, other: Any) -> Expr:
        return make("matmul", self, as_expr(other))

    def __rmatmul__(self, other: Any) -> Expr:
        return make("matmul", as_expr(other), self)

    def __bool__(self) -> bool:
        raise TypeError(
            "An expression has no truth value while the model is being declared. In place of `if`, `and`, `or`, "
            "min() and max(), use ppl.where(condition, a, b), &, |, ppl.minimum and ppl.maximum."
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self.owner is not None:
            raise TypeError(
                f"An expression of {mention(self)} is not a fixed number. Use the functions of ppl or NumPy in place "
                "of math's, and ppl.stack in place of np.array. A masked array, a polars Series, and a pandas object "
                "before @, never hand an operator over: use the table's columns, as in d[['a', 'b']] @ beta, or "
                "call .to_numpy() first."
            )
        return np.array(evaluate(self.node), dtype=dtype)

    def __float__(self) -> float:
        return float(self.__array__())

    def __int__(self) -> int:
        return int(float(self))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Expr:
        return _numpy().ufunc(ufunc.__name__, method, inputs, options)

    def __array_function__(self, function: Callable[..., Any], _: Any, args: Any, options: Any) -> Any:
        return _numpy().function(function.__name__, args, options)

    def __repr__(self) -> str:
        return f"<expression of {mention(self)}, shape {self.shape}>"


def _numpy() -> Any:
    # That module is built on this one.
    return importlib.import_module("ppl.dsl.numpy_names")


def _integers(given: tuple[Any, ...]) -> tuple[int, ...]:
    single = len(given) == 1 and np.ndim(given[0]) == 1
    return tuple(map(operator.index, given[0] if single else given))


def _subscript(source: Expr, part: Any) -> Any:
    if part is None or part is ...:
        return part
    if isinstance(part, slice):
        ends = (part.start, part.stop, part.step)
        if part.step == 0 or not all(end is None or isinstance(end, int | np.integer) for end in ends):
            raise ModelError(
                f"A slice of {mention(source)} takes whole numbers and a step that is not 0, but got {part}."
            )
        return slice(*(None if end is None else int(end) for end in ends))
    if isinstance(part, int | np.integer) and not isinstance(part, bool):
        return int(part)
    if isinstance(part, str):
        return (str(part),)
    try:
        return as_expr(part, "an index")
    except ModelError as error:
        raise ModelError(f"In an expression of {mention(source)}: {error}") from None


def _holds_expressions(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(isinstance(item, Expr) for item in value.flat)
    if not isinstance(value, list | tuple):
        return False
    kinds = set(map(type, value))
    if any(issubclass(kind, Expr) for kind in kinds):
        return True
    return any(issubclass(kind, list | tuple) for kind in kinds) and any(map(_holds_expressions, value))


def as_expr(value: Any, what: str = "An array in an expression") -> Expr:
    """An expression as it is, a list of them stacked, and anything else as a constant."""
    if isinstance(value, Expr):
        return value
    if type(value) is float:
        return Expr("constant", graph.constant(value), ())
    value = list(value) if isinstance(value, Generator) else value
    if _holds_expressions(value):
        return make("join", *(as_expr(item, what) for item in value), axis=0, stacked=True)
    array, boolean = to_numbers(value, what)
    index = pandas_index(value)
    axes = tuple(Axis(index=index) if k == 0 and index is not None else PLAIN for k in range(array.ndim))
    return Expr("constant", graph.constant(array), axes, boolean=boolean)


def make(op: str, *args: Expr, **detail: Any) -> Expr:
    owners = {id(arg.owner): arg.owner for arg in args if arg.owner is not None}
    try:
        if len(owners) > 1:
            owners = {key: owner for key, owner in owners.items() if owner != TRACED}
        if len(owners) > 1:
            raise ModelError("its parts belong to different models")
        node, axes = OPERATIONS[op](*args, **detail)
    except ModelError as error:
        raise ModelError(f"In an expression of {mention(*args)}: {error}.") from None
    moved = op in ("index", "transpose", "reshape", "named")
    boolean = args[0].boolean if moved else _is_boolean(detail.get("function", op), args, node)
    result = Expr(op, node, axes, args=args, detail=detail, owner=next(iter(owners.values()), None), boolean=boolean)
    result.levels = args[0].levels if moved else None
    return result


def _is_boolean(function: str, args: Sequence[Expr], node: Node) -> bool:
    """As in NumPy, what is made of masks is a mask, and not the indices 0 and 1. No mask depends on an unknown."""
    if node.known and function in _KEEP_BOOLEANS:
        return all(arg.boolean for arg in args[function == "where" :])
    return function in COMPARISONS


def call(function: str, *args: Any) -> Expr:
    """An elementwise function, by its name in `ir`."""
    return make("elementwise", *map(as_expr, args), function=function)


def mention(*exprs: Expr) -> str:
    """The nearest variables that `exprs` are built from, for a message."""
    named = [e.detail["name"] for e in graph.walk(exprs, lambda e: "name" in e.detail) if "name" in e.detail]
    return first_few(dict.fromkeys(named)) or "constants"


def replay(expr: Expr, leaf: Callable[[Expr], Expr], done: dict[int, Expr]) -> Expr:
    """Build `expr` again from the leaves of another model. `done` maps the ids of what is already built."""
    for old in graph.walk([expr], lambda e: e.owner is None or id(e) in done):
        if old.owner is None:
            done.setdefault(id(old), old)
        elif id(old) not in done:
            done[id(old)] = make(old.op, *(done[id(a)] for a in old.args), **old.detail) if old.args else leaf(old)
    return done[id(expr)]
