"""Write an addend row by row, in terms of the one element of an unknown that each row reads.

That every row reads only one is what makes the elements independent given everything else.
"""

import math
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from ppl.analysis.compress import compress, grand_total
from ppl.analysis.conditionals import Addend, Declined
from ppl.ir import graph
from ppl.ir.graph import Node, Shape, constant, positions
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import ZERO, apply, broadcast, gather, move

_DEEPEST, _LARGEST = 60, 2000
# A sum within a row, as over predictors or categories, is written out up to this length.
_MOST_TERMS = 32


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
        if depth > _DEEPEST or len(done) > _LARGEST:
            raise Declined(f"it lies too deep in {addend.source!r} to analyse")
        if (node, at) not in done:
            done[node, at] = push(node, at, depth + 1)
        return done[node, at]

    def through(offsets: Node, at: Node | None) -> Node:
        return offsets if at is None else gather(offsets, at)

    def joined(node: Node, at: Node, depth: int) -> Node:
        """A choice between each part that reads the unknown and one array of all the others."""
        owners = np.concatenate([np.full(part.shape, k) for k, part in enumerate(node.args)], node.detail)
        places = gather(constant(np.concatenate([positions(part.shape) for part in node.args], node.detail)), at)
        others = [broadcast(ZERO, part.shape) if name in part.inputs else part for part in node.args]
        chosen = gather(graph.concatenate(others, node.detail), at)
        for k, part in enumerate(node.args):
            if name in part.inputs and part.size:
                chosen = apply("where", gather(constant(owners == k), at), pull(part, places, depth), chosen)
        return chosen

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
        if node.op in ("sum", "max") and node.size > 1 and 0 < node.args[0].size <= _MOST_TERMS * node.size:
            terms = np.moveaxis(positions(node.args[0].shape), node.detail, range(len(node.detail)))
            each = (through(constant(term), at) for term in terms.reshape(-1, *node.shape))
            join = partial(apply, "add" if node.op == "sum" else "maximum")
            return reduce(join, (pull(node.args[0], offsets, depth) for offsets in each))
        if node.op == "concatenate":
            return joined(node, constant(positions(node.shape)) if at is None else at, depth)
        if node.op == "gather" and name not in node.args[1].inputs:
            return pull(node.args[0], through(node.args[1], at), depth)
        if node.op == "gather" and name not in node.args[0].inputs:
            return graph.gather(node.args[0], pull(node.args[1], at, depth))
        step = "matrix routine or an outside function" if node.op == "extern" else node.op
        raise Declined(f"{addend.source!r} reads it through a {step}, which can tie its elements together")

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
    if rows == target == ():
        return values
    if math.prod(target) == 1:
        total = grand_total(compress(summands(values, rows)))
        return move(total, lambda a: a.reshape(target))
    if rows == target and offsets.known and np.array_equal(evaluate(offsets), positions(target)):
        return broadcast(values, target)
    if values.op == "multiply":
        # A scalar comes outside, so that a sum of data is done once.
        for factor, rest in (values.args, values.args[::-1]):
            if not factor.shape:
                return _scaled(accumulate(rest, offsets, rows, target), factor)
    if not values.shape and not values.known:
        return _scaled(accumulate(constant(1.0), offsets, rows, target), values)
    return graph.scatter(values, broadcast(offsets, rows), target)


def _scaled(totals: Node, factor: Node) -> Node:
    """An element that no row reads gets nothing, even from an infinite factor."""
    return apply("times" if totals.known else "multiply", totals, factor)
