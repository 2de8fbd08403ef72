"""Recognise nodes that only ever hold whole numbers."""

import numpy as np

from ppl.ir.graph import Node, Range, variable, walk
from ppl.ir.interpret import evaluate
from ppl.ir.ranges import value_range
from ppl.ir.rewrite import substitute

_ROUNDING = frozenset({"floor", "less", "less_equal", "equal", "not_equal"})
_PRESERVING = frozenset(
    "add subtract multiply negative square abs minimum maximum where take gather sum cumsum concatenate".split()  # noqa: SIM905
)


def whole_range(root: Node) -> Range | None:
    """Bounds on `root` while its discrete inputs are in their supports, or None if it may not be whole."""
    for node in walk([root], lambda node: node.known or node.op in _ROUNDING):
        if node.known:
            whole = np.array_equal(evaluate(node), np.floor(evaluate(node)))
        else:
            whole = node.op in _ROUNDING or node.op in _PRESERVING or node.whole_range is not None
        if not whole:
            return None
    nodes = walk([root], lambda node: node.known)
    ranged = {node: variable(node.detail, node.shape, node.whole_range) for node in nodes if node.whole_range}
    return value_range(substitute([root], ranged)[0])
