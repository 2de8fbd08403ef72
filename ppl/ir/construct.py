"""Constructors that simplify. Import them from `rewrite`, which gives them their rules."""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from functools import reduce as fold

import numpy as np

from ppl.ir import graph
from ppl.ir.graph import Array, Node, constant, elementwise
from ppl.ir.interpret import clamped, evaluate

ZERO, ONE = constant(0.0), constant(1.0)
# For each function, what gives a better form of it, or None.
RULES: dict[str, Callable[..., Node | None]] = {}
_COSTLY = frozenset({"exp", "log", "log1p", "sqrt", "sigmoid", "softplus", "log_gamma", "tanh"})


@lru_cache(maxsize=256)
def _scalar(text: str) -> Node:
    """By its text, since 0.0 and -0.0 compare equal."""
    return constant(float.fromhex(text))


def apply(function: str, *args: Node | float) -> Node:
    """An elementwise function of broadcast arguments, in its most exact known form."""
    nodes = [arg if isinstance(arg, Node) else _scalar(float(arg).hex()) for arg in args]
    rule = RULES.get(function)
    rewritten = rule(*nodes) if rule else None
    if rewritten is not None:
        return rewritten
    first = nodes[0]
    if function in _COSTLY and first.op == "take" and first.args[0].size < first.size:
        return graph.take(apply(function, first.args[0]), first.detail)
    return elementwise(function, *nodes)


def move(source: Node, movement: Callable[[Array], Array]) -> Node:
    """Rearrange elements as `movement` rearranges those of a NumPy array."""
    if source.known:
        return constant(movement(evaluate(source)))
    if source.op == "take":
        return graph.take(source.args[0], movement(source.detail))
    return graph.take(source, movement(graph.positions(source.shape)))


def broadcast(source: Node, shape: graph.Shape) -> Node:
    return source if source.shape == shape else move(source, lambda a: np.broadcast_to(a, shape))


def gather(source: Node, offsets: Node) -> Node:
    """The elements of `source` at flat offsets, known or not."""
    if source.size == 1:
        return broadcast(move(source, lambda a: a.reshape(())), offsets.shape)
    if offsets.known:
        return move(source, lambda a: np.ravel(a)[clamped(evaluate(offsets), source.size)])
    if source.op == "take":
        return gather(source.args[0], gather(constant(source.detail), offsets))
    return graph.gather(source, offsets)


def add_all(nodes: Iterable[Node]) -> Node:
    return fold(lambda a, b: apply("add", a, b), nodes, ZERO)


def log_sum_exp(source: Node, axes: tuple[int, ...]) -> Node:
    peak = graph.reduce("max", source, axes)
    peak = apply("where", apply("less", apply("abs", peak), math.inf), peak, 0.0)
    shifted = apply("subtract", source, move(peak, lambda a: np.expand_dims(a, axes)))
    return apply("add", peak, elementwise("log", graph.reduce("sum", apply("exp", shifted), axes)))


def log_add_exp(a: Node, b: Node) -> Node:
    first_is_larger = apply("less", b, a)
    high, low = apply("where", first_is_larger, a, b), apply("where", first_is_larger, b, a)
    gap = apply("where", apply("less", apply("abs", high), math.inf), apply("subtract", low, high), 0.0)
    return apply("add", high, apply("softplus", gap))


def rebuild(node: Node, args: list[Node]) -> Node:
    """The same operation on other arguments of the same shapes."""
    match node.op:
        case "take":
            return graph.take(args[0], node.detail)
        case "gather":
            return gather(*args)
        case "scatter":
            return graph.scatter(args[0], args[1], node.shape)
        case "extern":
            return graph.extern(node.detail[0], args[0], node.detail[1], node.size)
        case "scan":
            return graph.scan(node.detail, args, node.shape)
        case "sum" | "max":
            return graph.reduce(node.op, args[0], node.detail)
        case "cumsum":
            return graph.cumsum(args[0], node.detail)
        case "concatenate":
            return graph.concatenate(args, node.detail)
    return apply(node.op, *args)
