"""A layered layout of a directed acyclic graph, after Sugiyama."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # which imports its parts when they are first used

_SWEEPS = 12


@dataclass(frozen=True)
class Layout:
    """Each node's place across and its layer. A route runs from parent to child, through a waypoint in each layer."""

    across: dict[Hashable, float]
    layer: dict[Hashable, int]
    routes: list[list[Hashable]]


def _layers(parents: Mapping[Hashable, Sequence[Hashable]]) -> dict[Hashable, int]:
    """Each node lies just above its highest child, and one with none lies just below its lowest parent."""
    layer: dict[Hashable, int] = {}
    for node, above in parents.items():
        layer[node] = 1 + max((layer[parent] for parent in above), default=-1)
    lowest: dict[Hashable, int] = {}
    for node in reversed(list(parents)):
        layer[node] = lowest.get(node, layer[node])
        for parent in parents[node]:
            lowest[parent] = min(lowest.get(parent, layer[node]), layer[node] - 1)
    return layer


def arrange(parents: Mapping[Hashable, Sequence[Hashable]], widths: Mapping[Hashable, float], gap: float) -> Layout:
    """Parents must come before their children. Nodes in a layer keep `gap` between them."""
    layer, routes = _layers(parents), list[list[Hashable]]()
    above, below = defaultdict[Hashable, list[Hashable]](list), defaultdict[Hashable, list[Hashable]](list)
    edges = [(parent, child) for child in parents for parent in parents[child]]
    for parent, child in edges:
        # A parent's long edges share their waypoints, and part only on reaching their children.
        waypoints: dict[Hashable, int] = {("waypoint", parent, k): k for k in range(layer[parent] + 1, layer[child])}
        layer |= waypoints
        routes.append([parent, *waypoints, child])
        for upper, lower in itertools.pairwise(routes[-1]):
            above[lower].append(upper)
            below[upper].append(lower)
    rows = [[node for node in layer if layer[node] == k] for k in range(max(layer.values()) + 1)]
    across: dict[Hashable, float] = {}

    def place(row: list[Hashable], wishes: Sequence[float]) -> None:
        """As near to the wishes as the order and the widths allow."""
        room = np.array([widths.get(node, 0) + gap for node in row])
        packed = np.cumsum(room) - room / 2
        across.update(zip(row, packed + scipy.optimize.isotonic_regression(np.array(wishes) - packed).x, strict=True))

    for row in rows:
        place(row, [0] * len(row))
    for sweep in range(_SWEEPS):
        for row in rows[::-1] if sweep % 2 else rows:
            near, far = (below, above) if sweep % 2 else (above, below)
            wishes = {node: float(np.mean([across[x] for x in near[node] or far[node] or [node]])) for node in row}
            row.sort(key=wishes.__getitem__)
            place(row, [wishes[node] for node in row])
    return Layout(across, layer, routes)
