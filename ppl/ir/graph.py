"""Array graphs over a few primitives, compared by content so that equal work is shared."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Range = tuple[float, float]

ANY_VALUE: Range = (-math.inf, math.inf)
STRUCTURAL = frozenset(
    {"constant", "input", "take", "gather", "scatter", "sum", "max", "cumsum", "concatenate", "extern", "scan"}
)

# What the first entry of an extern's table asks for.
VALUE, GRADIENT, DRAW, REVERSE = range(4)


class Routine:
    """What an extern runs. Routines with one `key` do the same.

    Generated code calls back into Python, unless the module named by `provider` has a `link(call)` that gives it native
    code. A `reversible` routine is called again for the gradient, with REVERSE first in its table and two more
    pointers: to the gradient in its target, and to that in its source, which it adds to.
    """

    key: bytes
    provider: str | None = None
    reversible = False
    passing = False
    # About the least that a call of Python costs.
    operations = 10_000

    def handing_gradient(self, call: Node) -> Node:
        """If it is not reversible: a node with the value of `call`, through which the gradient flows by "tangent"."""
        return call

    def __call__(self, source: Array, mode: int) -> Array | float:
        """The target, or one number to fill it with. `source` may be neither changed nor kept."""
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Routine) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Node:
    """One array operation. `op` is a name from STRUCTURAL or an elementwise function that broadcasts.

    `detail` holds what is not an argument: a constant's values, an input's name, the flat offsets that
    a take reads, or axes. A node is `known` when no input reaches it.
    """

    __slots__ = (
        "args",
        "cached_range",
        "cached_value",
        "detail",
        "inputs",
        "key",
        "known",
        "op",
        "passing",
        "shape",
        "whole_range",
    )

    def __init__(self, op: str, args: Sequence[Node], shape: Shape, detail: Any = None, salt: bytes = b"") -> None:
        self.op = op
        self.args = tuple(args)
        self.shape = shape
        self.detail = detail
        self.inputs: frozenset[Hashable] = frozenset([detail] if op == "input" else ())
        for arg in args:
            if not arg.inputs <= self.inputs:
                self.inputs = arg.inputs | self.inputs if self.inputs else arg.inputs
        self.known: bool = op not in ("input", "extern") and all(arg.known for arg in args)
        # Its key holds only in this process, since it stands for a user's function.
        self.passing: bool = (op == "extern" and getattr(detail[0], "passing", False)) or any(a.passing for a in args)
        # For an input that only ever takes whole numbers, their range.
        self.whole_range: Range | None = None
        self.cached_value: Array | None = detail if op == "constant" else None
        self.cached_range: Range | None = None
        head = f"{op}{shape}".encode()
        self.key: bytes = _digest(b"".join([head, salt, *(arg.key for arg in args)]))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def elementwise(self) -> bool:
        return self.op not in STRUCTURAL

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"<{self.op} {self.shape}>"


def _digest(content: Any) -> bytes:
    return hashlib.sha1(content, usedforsecurity=False).digest()


def constant(values: Any) -> Node:
    """A known array. The caller gives up `values`: it is not copied."""
    array = np.asarray(values, dtype=np.float64)
    return Node("constant", (), array.shape, array, _digest(np.ascontiguousarray(array)))


def variable(name: Hashable, shape: Shape, within: Range = ANY_VALUE) -> Node:
    """An input, promised to lie `within` a closed range."""
    node = Node("input", (), shape, name, ascii((name, within)).encode())
    node.cached_range = within
    return node


def elementwise(function: str, *args: Node) -> Node:
    """`function` applied as written. `rewrite.apply` simplifies first."""
    shapes = {arg.shape for arg in args if arg.shape}
    shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
    return Node(function, args, shape)


def positions(shape: Shape) -> Array:
    """The flat offset of each element of an array."""
    return np.arange(math.prod(shape)).reshape(shape)


def take(source: Node, offsets: Array) -> Node:
    """`source.ravel()[offsets]`: every slice, gather, transpose, reshape and broadcast."""
    offsets = np.asarray(offsets)
    if source.op == "take":
        source, offsets = source.args[0], np.asarray(np.ravel(source.detail)[offsets])
    if offsets.shape == source.shape and np.array_equal(offsets, positions(source.shape)):
        return source
    return Node("take", (source,), offsets.shape, offsets, _digest(np.ascontiguousarray(offsets, np.int64)))


def gather(source: Node, offsets: Node) -> Node:
    """`source.ravel()[offsets]`, where the offsets are computed. Any outside the source go to its nearest end."""
    return Node("gather", (source, offsets), offsets.shape)


def scatter(values: Node, offsets: Node, shape: Shape) -> Node:
    """Zeros of `shape`, with each of `values` added at its flat offset. The two broadcast together."""
    return Node("scatter", (values, offsets), shape)


def extern(routine: str | Routine, source: Node, table: Array, size: int) -> Node:
    """The vector that `void routine(double *source, int32 *table, double *target)` writes.

    A string names the elimination kernel.
    """
    salt = routine.encode() if isinstance(routine, str) else routine.key
    return Node("extern", (source,), (size,), (routine, table), salt + _digest(table))


def scan(body: Any, args: Sequence[Node], shape: Shape) -> Node:
    """See `recurrence.Body`."""
    return Node("scan", args, shape, body, body.key)


def reduce(op: str, source: Node, axes: Iterable[int]) -> Node:
    """The "sum" or "max" over non-negative `axes`. No gradient flows through "max"."""
    axes = tuple(sorted(axes))
    shape = tuple(n for axis, n in enumerate(source.shape) if axis not in axes)
    return Node(op, (source,), shape, axes, str(axes).encode()) if axes else source


def cumsum(source: Node, axis: int) -> Node:
    return Node("cumsum", (source,), source.shape, axis, bytes([axis]))


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return Node("concatenate", parts, tuple(shape), axis, bytes([axis]))


class HasArgs(Protocol):
    @property
    def args(self) -> Sequence[Self]: ...


T = TypeVar("T", bound=HasArgs)


def walk(roots: Iterable[T], is_leaf: Callable[[T], bool] = lambda _: False) -> list[T]:
    """Each distinct node below `roots`, arguments first. Iterative, since users' loops build deep graphs."""
    order: list[T] = []
    seen: set[int] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif hash(node) not in seen:
            seen.add(hash(node))
            stack.append((node, True))
            if not is_leaf(node):
                stack.extend((arg, False) for arg in reversed(node.args))
    return order
