"""Write short sums out in full, so that `x @ b` fuses with the work on each row that follows it.

A maximum along the short rows of a tall matrix, or one element picked from each, becomes a choice among its columns.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ppl.ir import graph
from ppl.ir.graph import Node, constant
from ppl.ir.rewrite import add_all, apply, broadcast, move, substitute

_LONGEST = 32
_REACH = 4
# A matrix of many short rows, as of a softmax, is taken apart into columns, which then need no strided reads.
_MOST_COLUMNS, _FEWEST_ROWS, _COLUMN_REACH = 8, 64, 12


def unroll(roots: Sequence[Node]) -> list[Node]:
    return substitute(roots, {}, _unrolled)


def _unrolled(node: Node) -> Node:
    if node.op == "take":
        return _picked(node)
    if node.op not in ("sum", "max") or len(node.detail) != 1:
        return node
    source, axis = node.args[0], node.detail[0] - len(node.args[0].shape)
    length, by_columns = source.shape[axis], axis == -1 and _is_tall(source)
    parts = (element(source, axis, k, _COLUMN_REACH if by_columns else _REACH) for k in range(length))
    if node.op == "max":
        return broadcast(graph.elementwise("frozen", reduce(_larger, parts)), node.shape) if by_columns else node
    if length == 1 or (1 < length <= _LONGEST and node.size >= (length if length <= 8 else 2 * length)):
        return broadcast(add_all(parts), node.shape)
    return node


def _larger(a: Node, b: Node) -> Node:
    return graph.elementwise("where", apply("less", a, b), b, a)


def _is_tall(node: Node) -> bool:
    return len(node.shape) > 1 and 0 < node.shape[-1] <= _MOST_COLUMNS and node.size >= _FEWEST_ROWS * node.shape[-1]


def _picked(take: Node) -> Node:
    """One element from each row of a computed matrix, as a choice among its columns."""
    source = take.args[0]
    is_computed = source.elementwise or source.op == "concatenate"
    if not (is_computed and _is_tall(source) and take.shape == source.shape[:-1]):
        return take
    rows, chosen = np.divmod(take.detail, source.shape[-1])
    if not np.array_equal(rows, graph.positions(take.shape)):
        return take
    columns = {k: element(source, -1, k, _COLUMN_REACH) for k in np.unique(chosen).tolist()}
    found = columns.popitem()[1]
    for k, column in columns.items():
        found = graph.elementwise("where", constant(chosen == k), column, found)
    return broadcast(found, take.shape)


def element(node: Node, axis: int, k: int, reach: int = _REACH) -> Node:
    """Element `k` along a negative `axis`, which `node` may have only by broadcasting."""
    done: dict[tuple[Node, int], Node] = {}

    def of(node: Node, k: int, reach: int) -> Node:
        if (node, k) not in done:
            done[node, k] = found(node, k, reach) if len(node.shape) >= -axis else node
        return done[node, k]

    def found(node: Node, k: int, reach: int) -> Node:
        k = min(k, node.shape[axis] - 1)
        if not node.known and reach and node.shape[axis] > 1:
            if node.elementwise:
                return apply(node.op, *(of(arg, k, reach - 1) for arg in node.args))
            for part in node.args if node.op == "concatenate" and node.detail == len(node.shape) + axis else ():
                if k < part.shape[axis]:
                    return of(part, k, reach - 1)
                k -= part.shape[axis]
        index: Any = (..., k, *[slice(None)] * (-axis - 1))
        return move(node, lambda a: a[index])

    return of(node, k, reach)
