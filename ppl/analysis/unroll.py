"""Write short sums out in full, so that `x @ b` fuses with the work on each row that follows it."""

from collections.abc import Sequence
from typing import Any

from ppl.ir.graph import Node
from ppl.ir.rewrite import add_all, apply, move, substitute

_LONGEST = 32
_REACH = 4


def unroll(roots: Sequence[Node]) -> list[Node]:
    return substitute(roots, {}, _unrolled)


def _unrolled(node: Node) -> Node:
    if node.op != "sum" or len(node.detail) != 1:
        return node
    source, axis = node.args[0], node.detail[0] - len(node.args[0].shape)
    length = source.shape[axis]
    if length == 1 or (1 < length <= _LONGEST and node.size >= (length if length <= 8 else 2 * length)):
        return add_all(element(source, axis, k) for k in range(length))
    return node


def element(node: Node, axis: int, k: int, reach: int = _REACH) -> Node:
    """Element `k` along a negative `axis`, which `node` may have only by broadcasting."""
    if len(node.shape) < -axis:
        return node
    if node.elementwise and not node.known and reach and node.shape[axis] > 1:
        return apply(node.op, *(element(arg, axis, k, reach - 1) for arg in node.args))
    index: Any = (..., min(k, node.shape[axis] - 1), *[slice(None)] * (-axis - 1))
    return move(node, lambda a: a[index])
