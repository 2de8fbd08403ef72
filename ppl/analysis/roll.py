"""Roll up the long sums that a user's Python loop writes out, so that they compile as one loop."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from functools import cache
from typing import Any

import numpy as np

from ppl.ir import graph
from ppl.ir.graph import Node, constant
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import apply, move

_FEWEST_ALIKE = 16
_PATTERN_DEPTH = 8


def roll(weights: Mapping[Node, float]) -> dict[Node, float]:
    """The same weighted sum, with scalar terms of one form, as a Python loop declares them, joined in a vector."""

    @cache
    def pattern(node: Node, reach: int) -> Hashable:
        if node.known or not node.elementwise or not reach:
            return node.known
        return node.op, *(pattern(arg, reach - 1) for arg in node.args)

    @cache
    def joined(nodes: tuple[Node, ...], form: Any) -> Node:
        first = nodes[0]
        if all(node == first for node in nodes):
            return first
        if isinstance(form, tuple):
            columns = zip(*(node.args for node in nodes), strict=True)
            return apply(first.op, *map(joined, columns, form[1:]))
        if first.known:
            return constant([evaluate(node) for node in nodes])
        if all(node.op == "take" and node.args == first.args for node in nodes):
            return graph.take(first.args[0], np.array([node.detail for node in nodes]))
        places = {node: k for k, node in enumerate(dict.fromkeys(nodes))}
        distinct = graph.concatenate([move(node, np.atleast_1d) for node in places], 0)
        return graph.take(distinct, np.array([places[node] for node in nodes]))

    alike = defaultdict(list)
    for node in weights:
        if not node.shape and not node.known:
            alike[pattern(node, _PATTERN_DEPTH)].append(node)
    rolled = defaultdict(float, weights)
    for form, nodes in alike.items():
        if len(nodes) >= _FEWEST_ALIKE:
            factors = constant([rolled.pop(node) for node in nodes])
            rolled[apply("multiply", factors, joined(tuple(nodes), form))] += 1
    return rolled
