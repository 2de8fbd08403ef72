"""Write an addend row by row, in terms of the one element of an unknown that each row reads.

That every row reads only one is what makes the elements independent given everything else.
"""

import math
from dataclasses import dataclass

import numpy as np

from ppl.analysis.compress import compress
from ppl.analysis.conditionals import Addend, Declined
from ppl.ir import graph
from ppl.ir.graph import Node, Shape, constant, positions
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import ZERO, add_all, apply, broadcast, gather, move

_DEEPEST = 60


@dataclass(frozen=True)
class Rows:
    """`body` broadcasts to `shape`. In it a scalar placeholder stands for the element at each of `reads`."""

    body: Node
    shape: Shape
    reads: dict[Node, Node]


def by_rows(addend: Addend, x: Node) -> Rows:
    name, shape = x.detail, addend.node.shape
    placeholders: dict[Node, Node] = {}
    done: dict[tuple[Node, Node | None], Node] = {}

    def pull(node: Node, at: Node | None, depth: int) -> Node:
        """`node` at flat offsets, or as it broadcasts at None, with the gathers pushed down to its leaves."""
        if name not in node.inputs:
            return node if at is None or not node.shape else gather(node, at)
        if depth > _DEEPEST:
            raise Declined(f"it lies too deep in {addend.source!r} to analyse")
        if (node, at) not in done:
            done[node, at] = push(node, at, depth + 1)
        return done[node, at]

    def through(offsets: Node, at: Node | None) -> Node:
        return offsets if at is None else gather(offsets, at)

    def push(node: Node, at: Node | None, depth: int) -> Node:
        if node.op == "input":
            offsets = ZERO if node.size == 1 else constant(positions(node.shape)) if at is None else at
            fresh = graph.variable(("element", len(placeholders)), (), node.cached_range or graph.ANY_VALUE)
            return placeholders.setdefault(broadcast(offsets, shape) if node.size > 1 else offsets, fresh)
        if node.elementwise:
            args = [
                pull(arg, at, depth)
                if at is None or arg.shape in ((), node.shape)
                else pull(arg, gather(constant(np.broadcast_to(positions(arg.shape), node.shape)), at), depth)
                for arg in node.args
            ]
            return apply(node.op, *args)
        if node.op == "take":
            return pull(node.args[0], through(constant(node.detail), at), depth)
        if node.op == "gather" and name not in node.args[1].inputs:
            return pull(node.args[0], through(node.args[1], at), depth)
        if node.op == "gather" and name not in node.args[0].inputs:
            return graph.gather(node.args[0], pull(node.args[1], at, depth))
        raise Declined(f"{addend.source!r} reads it through a {node.op}, which can tie its elements together")

    body = pull(addend.node, None, 0)
    return Rows(body, shape, {placeholder: offsets for offsets, placeholder in placeholders.items()})


def only_read(rows: Rows, body: Node, source: str) -> tuple[Node, Node] | None:
    """The placeholder in `body` and its offsets, or None if it has none."""
    found = [pair for pair in rows.reads.items() if pair[0].detail in body.inputs]
    if len(found) > 1:
        raise Declined(f"a row of {source!r} reads several of its elements, so they are not independent")
    return found[0] if found else None


def summands(values: Node, shape: Shape) -> list[Node]:
    """Addends for the sum of `values` broadcast to `shape`."""
    return [apply("multiply", values, math.prod(shape) / values.size)]


def accumulate(values: Node, offsets: Node, rows: Shape, target: Shape) -> Node:
    """For each element of `target`, the sum of `values` over the rows that read it."""
    if math.prod(target) == 1:
        total = add_all(graph.reduce("sum", n, range(len(n.shape))) for n in compress(summands(values, rows)))
        return move(total, lambda a: a.reshape(target))
    if rows == target and offsets.known and np.array_equal(evaluate(offsets), positions(target)):
        return broadcast(values, target)
    if values.op == "multiply":
        # A scalar comes outside, so that a sum of data is done once.
        for factor, rest in (values.args, values.args[::-1]):
            if not factor.shape:
                return apply("multiply", factor, accumulate(rest, offsets, rows, target))
    if not values.shape and not values.known:
        return apply("multiply", values, accumulate(constant(1.0), offsets, rows, target))
    return graph.scatter(values, broadcast(offsets, rows), target)
