"""Merge equal rows: compute each distinct one once, and weight it by how often it occurs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Rows:
    """An addend as `weights` times an elementwise function of `columns`. `order` ends with that function."""

    weights: Array
    order: list[Node]
    columns: dict[Node, Array]
    size: int

    @staticmethod
    def of(root: Node) -> "Rows | None":
        """None if each row reads a value of its own, which cannot be moved."""
        weights, body = np.ones(()), root
        while body.op in ("multiply", "times") and any(arg.known for arg in body.args[: 1 + (body.op == "multiply")]):
            factor, rest = body.args if body.args[0].known else body.args[::-1]
            weights, body = weights * evaluate(factor), rest
        order = walk([body], lambda node: _is_leaf(node, root.size))
        leaves = [node for node in order if _is_leaf(node, root.size) and node.size > 1]
        if any(not leaf.known and leaf.op != "take" and leaf.size == root.size for leaf in leaves):
            return None
        return Rows(weights, order, {leaf: _column(leaf) for leaf in leaves}, root.size)

    def rebuilt(self, moved: Callable[[Array], Array]) -> Node:
        """The function of other rows, which `moved` picks from each column."""
        done: dict[Node, Node] = {}
        for node in self.order:
            if node in self.columns:
                picked, source = moved(self.columns[node]), node.args[0] if node.op == "take" else node
                done[node] = constant(picked) if node.known else graph.take(source, picked)
            elif _is_leaf(node, self.size):
                done[node] = graph.take(node, np.array(0))
            else:
                done[node] = graph.elementwise(node.op, *(done[arg] for arg in node.args))
        return done[self.order[-1]]


def _is_leaf(node: Node, rows: int) -> bool:
    return node.known or not node.elementwise or node.size < rows


def _merged(root: Node) -> Node:
    rows = Rows.of(root)
    if rows is None or any(np.unique(x.flat[:_SAMPLE]).size == min(root.size, _SAMPLE) for x in rows.columns.values()):
        return root
    cells = Cells.find(root.shape, map(_codes, rows.columns.values()), _LARGEST_SHARE * root.size)
    if cells is None:
        return root
    body = rows.rebuilt(lambda column: cells.common(column[..., None])[:, 0])
    return apply("times", constant(cells.total(rows.weights)), body)


def _column(leaf: Node) -> Array:
    """What tells the rows of a leaf apart: its values, or where it reads."""
    return evaluate(leaf) if leaf.known else leaf.detail if leaf.op == "take" else positions(leaf.shape)


def _codes(column: Array) -> Array:
    return column if column.dtype.kind == "i" else np.searchsorted(np.unique(column), column)
