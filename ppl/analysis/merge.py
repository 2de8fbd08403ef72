"""Merge equal rows: compute each distinct one once, and weight it by how often it occurs."""

from collections.abc import Sequence

import numpy as np

from ppl.analysis.cells import Cells
from ppl.ir import graph
from ppl.ir.graph import Array, Node, constant, positions, walk
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import apply

_FEWEST_ROWS, _SAMPLE = 64, 4096
_LARGEST_SHARE = 0.6


def merge_rows(addends: Sequence[Node]) -> list[Node]:
    return [_merged(node) if node.size >= _FEWEST_ROWS and not node.known else node for node in addends]


def _merged(root: Node) -> Node:
    weights, body = np.ones(()), root
    while body.op in ("multiply", "times") and any(arg.known for arg in body.args[: 1 + (body.op == "multiply")]):
        factor, rest = body.args if body.args[0].known else body.args[::-1]
        weights, body = weights * evaluate(factor), rest

    def is_leaf(node: Node) -> bool:
        return node.known or not node.elementwise or node.size < root.size

    order = walk([body], is_leaf)
    leaves = [node for node in order if is_leaf(node) and node.size > 1]
    if any(not leaf.known and leaf.op != "take" and leaf.size == root.size for leaf in leaves):
        return root
    columns = {leaf: _column(leaf) for leaf in leaves}
    if any(np.unique(column.flat[:_SAMPLE]).size == min(root.size, _SAMPLE) for column in columns.values()):
        return root
    codes = (_codes(column) for column in columns.values())
    cells = Cells.find(root.shape, codes, _LARGEST_SHARE * root.size)
    if cells is None:
        return root

    merged: dict[Node, Node] = {}
    for node in order:
        if node in columns:
            shared = cells.common(columns[node][..., None])[:, 0]
            merged[node] = (
                constant(shared) if node.known else graph.take(node.args[0] if node.op == "take" else node, shared)
            )
        elif is_leaf(node):
            merged[node] = graph.take(node, np.array(0))
        else:
            merged[node] = graph.elementwise(node.op, *(merged[arg] for arg in node.args))
    return apply("times", constant(cells.total(weights)), merged[body])


def _column(leaf: Node) -> Array:
    """What tells the rows of a leaf apart: its values, or where it reads."""
    return evaluate(leaf) if leaf.known else leaf.detail if leaf.op == "take" else positions(leaf.shape)


def _codes(column: Array) -> Array:
    return column if column.dtype.kind == "i" else np.searchsorted(np.unique(column), column)
