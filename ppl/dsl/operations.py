"""Each array operation of the language: its shape checks, its axes, and its form in primitives."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppl.dsl import axes as labelled
from ppl.dsl.axes import PLAIN, Axes, Labelled
from ppl.dsl.indexing import index
from ppl.errors import ModelError
from ppl.ir import foreign, graph, matrices, rewrite
from ppl.ir.graph import Array, Node
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import apply, move

Result = tuple[Node, Axes]


def chosen_axes(axis: int | Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Non-negative axes, in the order given. None is all of them."""
    if axis is None:
        return tuple(range(rank))
    try:
        return np.lib.array_utils.normalize_axis_tuple(axis, rank)
    except (ValueError, TypeError) as error:
        raise ModelError(f"axis {axis!r} does not suit an array of {rank} axes") from error


def _elementwise(*args: Labelled, function: str) -> Result:
    if any(arg.levels for arg in args):
        raise ModelError("a group holds labels, not numbers. Use it as an index, as in effect[group]")
    _, axes = labelled.broadcast([(arg.node.shape, arg.axes) for arg in args])
    nodes = [arg.node for arg in args]
    return rewrite.log_add_exp(*nodes) if function == "logaddexp" else apply(function, *nodes), axes


def _reduce(x: Labelled, *, function: str, axis: Any, keepdims: bool) -> Result:
    shape = x.node.shape
    axes = tuple(sorted(chosen_axes(axis, len(shape))))
    node = rewrite.log_sum_exp(x.node, axes) if function == "logsumexp" else graph.reduce("sum", x.node, axes)
    if function == "mean":
        node = apply("divide", node, math.prod(shape[k] for k in axes))
    if keepdims:
        kept = tuple(PLAIN if k in axes else own for k, own in enumerate(x.axes))
        return move(node, lambda a: np.expand_dims(a, axes)), kept
    return node, tuple(own for k, own in enumerate(x.axes) if k not in axes)


def _cumsum(x: Labelled, *, axis: int) -> Result:
    return graph.cumsum(x.node, chosen_axes(axis, len(x.axes))[0]), x.axes


def _transpose(x: Labelled, *, axes: Sequence[int]) -> Result:
    order = chosen_axes(axes, len(x.axes))
    if len(order) != len(x.axes):
        raise ModelError(f"axes {tuple(axes)} do not suit an array of {len(x.axes)} axes")
    return move(x.node, lambda a: a.transpose(order)), tuple(x.axes[k] for k in order)


def _reshape(x: Labelled, *, shape: Sequence[int]) -> Result:
    try:
        node = move(x.node, lambda a: a.reshape(shape))
    except (ValueError, TypeError) as error:
        raise ModelError(f"shape {x.node.shape} cannot be reshaped to {tuple(shape)}") from error
    labelled.check_size(node.shape)
    if [n for n in node.shape if n != 1] != [n for n in x.node.shape if n != 1]:
        return node, (PLAIN,) * len(node.shape)
    long_axes = (axis for axis, n in zip(x.axes, x.node.shape, strict=True) if n != 1)
    return node, tuple(PLAIN if n == 1 else next(long_axes) for n in node.shape)


def _join(*parts: Labelled, axis: int, stacked: bool) -> Result:
    """Stack, which broadcasts its parts, or concatenate."""
    if not parts:
        raise ModelError("there is nothing to join")
    if stacked:
        shape, axes = labelled.broadcast([(part.node.shape, part.axes) for part in parts])
        (at,) = chosen_axes(axis, len(shape) + 1)
        nodes = [move(rewrite.broadcast(part.node, shape), lambda a: np.expand_dims(a, at)) for part in parts]
    else:
        (at,) = chosen_axes(axis, len(parts[0].axes))
        nodes = [part.node for part in parts]
        rests = [(p.node.shape[:at] + p.node.shape[at + 1 :], p.axes[:at] + p.axes[at + 1 :]) for p in parts]
        if len({(len(node.shape), rest[0]) for node, rest in zip(nodes, rests, strict=True)}) > 1:
            raise ModelError(f"shapes {' and '.join(str(n.shape) for n in nodes)} cannot be joined on axis {axis}")
        _, axes = labelled.broadcast(rests)
    node = graph.concatenate(nodes, at)
    labelled.check_size(node.shape)
    return node, (*axes[:at], PLAIN, *axes[at:])


def _matmul(a: Labelled, b: Labelled) -> Result:
    left, right = a.node.shape, b.node.shape
    inner = -2 if len(right) > 1 else -1
    if not left or not right or left[-1] != right[inner]:
        raise ModelError(f"shapes {left} and {right} do not fit a matrix product")
    labelled.merge(a.axes[-1], b.axes[inner])
    _, batch = labelled.broadcast([(left[:-2], a.axes[:-2]), (right[:-2], b.axes[:-2])])
    axes = (*batch, *a.axes[-2:-1], *(b.axes[-1:] if len(right) > 1 else ()))
    first, second = a.node, b.node
    if first.known and second.known:
        labelled.check_size(left[:-1] + right[-1:] * (len(right) > 1))
        return graph.constant(evaluate(first) @ evaluate(second)), axes
    if len(left) > 1 and len(right) > 1 and matrices.is_large(first, second):
        labelled.check_size(left[:-1] + right[-1:])
        return matrices.product(first, second), axes
    if len(right) > 1:
        first = move(first, lambda x: x[..., None])
        second = move(second, lambda x: x[..., None, :, :]) if len(left) > 1 else second
    product = apply("multiply", first, second)
    labelled.check_size(product.shape)
    return graph.reduce("sum", product, [len(product.shape) + inner]), axes


def _external(*args: Labelled, callee: Callable[..., Any], grad: Callable[..., Any] | None) -> Result:
    return foreign.external(callee, grad, [arg.node for arg in args]), ()


def moments(x: Node) -> tuple[Array, Array]:
    """The mean and the sd of each column of data, over the values that are not missing."""
    values = evaluate(x)
    if not x.shape or (np.count_nonzero(~np.isnan(values), axis=0) < 2).any():
        raise ModelError("standardize needs at least two rows")
    mean, sd = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    if not (np.nanmax(values, axis=0) > np.nanmin(values, axis=0)).all():
        raise ModelError("standardize needs values that vary, but a column has only one")
    return mean, sd


def _standardize(x: Labelled, **given: tuple[Array, Array]) -> Result:
    if not x.node.known or x.levels:
        raise ModelError("standardize takes data that are numbers")
    mean, sd = given.get("moments") or moments(x.node)
    return graph.constant((evaluate(x.node) - mean) / sd), x.axes


def _named(x: Labelled, *, name: str) -> Result:
    return x.node, x.axes


def operation(name: str) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Register one that is defined elsewhere, for `make` to find by name."""
    return lambda function: OPERATIONS.setdefault(name, function)


OPERATIONS: dict[str, Callable[..., Result]] = {
    "elementwise": _elementwise,
    "index": index,
    "reduce": _reduce,
    "cumsum": _cumsum,
    "transpose": _transpose,
    "reshape": _reshape,
    "join": _join,
    "matmul": _matmul,
    "external": _external,
    "standardize": _standardize,
    "named": _named,
}
