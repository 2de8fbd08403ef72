"""Compute only some rows of an array, by moving their selection down to the data and the unknowns."""

import numpy as np

from ppl.ir import graph
from ppl.ir.graph import Array, Node, positions
from ppl.ir.rewrite import apply, broadcast, move

# Users' loops build graphs that are far deeper than a predictor is.
_DEEPEST = 60


def narrowed(root: Node, rows: int) -> Node:
    """The same values as `root`, a take, without computing the other elements of any array of that many `rows`."""
    done: dict[tuple[Node, graph.Shape, bytes], Node] = {}

    def pick(node: Node, offsets: Array, depth: int) -> Node:
        """It broadcasts to the shape of `offsets`."""
        if not node.shape:
            return node
        if offsets.ndim > 1 and (offsets == offsets[:1]).all():
            offsets = offsets[0]
        key = (node, offsets.shape, offsets.tobytes())
        if key not in done:
            deeper = depth < _DEEPEST and not node.known and node.size >= rows
            done[key] = (deeper and beneath(node, offsets, depth + 1)) or move(node, lambda a: np.ravel(a)[offsets])
        return done[key]

    def beneath(node: Node, offsets: Array, depth: int) -> Node | None:
        if node.elementwise:
            return apply(node.op, *(pick(arg, _within(arg, node, offsets), depth) for arg in node.args))
        if node.op == "sum" and node.detail == (len(node.shape),):
            length = node.args[0].shape[-1]
            terms = offsets[..., None] * length + np.arange(length)
            return graph.reduce("sum", broadcast(pick(node.args[0], terms, depth), terms.shape), [offsets.ndim])
        return None

    return broadcast(pick(root.args[0], root.detail, 0), root.shape) if root.op == "take" else root


def _within(arg: Node, node: Node, offsets: Array) -> Array:
    """Where `arg` holds what it broadcasts to these offsets of `node`."""
    if arg.shape in ((), node.shape):
        return offsets
    return np.asarray(np.broadcast_to(positions(arg.shape), node.shape).ravel()[offsets])
