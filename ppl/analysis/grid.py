"""Lay rows out so that what they gather lies in order, and a scatter of the gradient becomes a sum along an axis.

Rows that nearly fill the table of two factors, such as people by items, become that table. Rows in large groups are
sorted into short runs of one group each. Empty places get a weight of zero.
"""

from collections.abc import Sequence

import numpy as np

from ppl.analysis.merge import Rows
from ppl.ir.graph import Array, Node, constant
from ppl.ir.plates import Access, Buffer
from ppl.ir.rewrite import apply

_FEWEST_ROWS = 256
# The places for each row that are worth it, in a table and in runs.
_MOST_IN_TABLE, _MOST_IN_RUNS = 1.6, 1.2
_RUNS = (64, 32, 16, 8)


def arrange_rows(addends: Sequence[Node]) -> list[Node]:
    return [_arranged(node) if node.size >= _FEWEST_ROWS and not node.known else node for node in addends]


def _arranged(root: Node) -> Node:
    rows = Rows.of(root) if len(root.shape) == 1 else None
    if rows is None:
        return root
    gathers = [x for leaf, x in rows.columns.items() if not leaf.known and Access.at(Buffer("work", 1), x).gathers(0)]
    if not gathers:
        return root
    first, *others = sorted(map(_ranks, gathers), key=lambda key: -key.max())
    crossing = [key for key in others if not _follows(key, first)]
    places = _table(crossing[0], first) if crossing else _runs(first)
    if places is None:
        return root
    filled = places >= 0

    def placed(column: Array) -> Array:
        """It keeps only the axes along which it varies."""
        table = column[places]
        for axis in (0, 1):
            line = np.take_along_axis(table, filled.argmax(axis, keepdims=True), axis)
            if ((table == line) | ~filled).all():
                return line
        return np.asarray(table)

    weights = np.broadcast_to(rows.weights, root.shape)[places] * filled
    body = rows.rebuilt(placed)
    is_even = body.shape == places.shape and (weights == weights.flat[0]).all()
    return apply("times", constant(weights.flat[0] if is_even else weights), body)


def _ranks(offsets: Array) -> Array:
    return np.asarray((np.cumsum(np.bincount(offsets) > 0) - 1)[offsets])


def _follows(key: Array, leader: Array) -> bool:
    """Whether rows that agree on `leader` agree on `key`."""
    by_leader = np.zeros(leader.max() + 1, key.dtype)
    by_leader[leader] = key
    return bool((by_leader[leader] == key).all())


def _table(down: Array, across: Array) -> Array | None:
    """The row at each place, or -1."""
    shape = (int(down.max()) + 1, int(across.max()) + 1)
    if shape[0] * shape[1] > _MOST_IN_TABLE * len(down):
        return None
    places = np.full(shape, -1)
    places[down, across] = np.arange(len(down))
    return places if np.count_nonzero(places >= 0) == len(down) else None


def _runs(group: Array) -> Array | None:
    sizes = np.bincount(group)
    for length in _RUNS:
        room = -(-sizes // length) * length
        if room.sum() <= _MOST_IN_RUNS * len(group):
            places, gaps = np.full(room.sum(), -1), np.cumsum(room - sizes) - (room - sizes)
            places[np.arange(len(group)) + np.repeat(gaps, sizes)] = np.argsort(group, kind="stable")
            return places.reshape(-1, length)
    return None
