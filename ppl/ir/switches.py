"""Find the times at which a right-hand side jumps. An adaptive solver would blur such a jump, or step over a pulse."""

from collections.abc import Mapping, Sequence

import numpy as np

from ppl.ir import graph
from ppl.ir.graph import Array, Node
from ppl.ir.interpret import FUNCTIONS, evaluate
from ppl.ir.rewrite import ONE, ZERO, apply, broadcast, substitute

_STEPS = ("less", "less_equal", "floor")
_GRID, _MOST_VALUES, _HALVINGS = 2**16, 2**22, 64


def switches(slope: Node, time: Node, state: Node, span: tuple[float, float]) -> tuple[list[Node], Array, bool]:
    """The switches that depend on inputs, the known ones in rising order, and whether time acts in any other way.

    A node is flat if it changes only at switches. Between them, one that has a rate is affine in time.
    """
    flat: set[Node] = set()
    rates, moving, known = {time: ONE}, [], [np.empty(0)]

    def is_flat(node: Node) -> bool:
        return node in flat or node.inputs.isdisjoint((time.detail, state.detail))

    for node in graph.walk([slope], lambda node: time.detail not in node.inputs):
        if is_flat(node) or node == time or state.detail in node.inputs:
            continue
        affine = all(arg in rates or is_flat(arg) for arg in node.args)
        if all(map(is_flat, node.args)):
            flat.add(node)
        elif node.op in _STEPS and affine:
            root = _root(node, rates, substitute(node.args, {time: ZERO, **{own: own for own in flat}}))
            known.append(np.ravel(evaluate(root))) if root.known else moving.append(root)
            flat.add(node)
        elif node.op in _STEPS and node.inputs == time.inputs and (changes := _changes(node, span)) is not None:
            known.append(changes)
            flat.add(node)
        elif affine and (rate := _rate(node, rates)):
            rates[node] = rate
    stops = np.unique(np.concatenate(known))
    paced = time in graph.walk([slope], lambda node: node in flat or time.detail not in node.inputs)
    return list(dict.fromkeys(moving)), stops[(span[0] < stops) & (stops < span[1])], paced


def _rate(node: Node, rates: Mapping[Node, Node]) -> Node | None:
    """The derivative in time, if it is flat. Each argument is flat or has a rate."""
    first, moves = node.args[0], [arg in rates for arg in node.args]
    if node.op == "take":
        return graph.take(broadcast(rates[first], first.shape), node.detail)
    if node.op in ("add", "subtract", "negative"):
        return apply(node.op, *(rates.get(arg, ZERO) for arg in node.args))
    if node.op == "where" and not moves[0]:
        return apply("where", first, *(rates.get(arg, ZERO) for arg in node.args[1:]))
    if (node.op == "multiply" and not all(moves)) or (node.op == "divide" and not moves[1]):
        return apply(node.op, *(rates.get(arg, arg) for arg in node.args))
    return None


def _root(step: Node, rates: Mapping[Node, Node], intercepts: Sequence[Node]) -> Node:
    """When a comparison or a rounding of affine arguments next changes."""
    speeds = [rates.get(arg, ZERO) for arg in step.args]
    if step.op == "floor":
        edge = apply("add", step, apply("less", 0.0, speeds[0]))
        return apply("divide", apply("subtract", edge, intercepts[0]), speeds[0])
    return apply("divide", apply("subtract", *intercepts[::-1]), apply("subtract", *speeds))


def _changes(step: Node, span: tuple[float, float]) -> Array | None:
    """Where a function of time alone, such as sin(t) > 0, changes: seen on a fine grid, and narrowed by halving."""
    order = graph.walk([step], lambda node: node.known)
    if not all(node.known or node.elementwise or node.op == "input" for node in order):
        return None

    def at(times: Array) -> Array:
        values: dict[Node, Array] = {}
        for node in order:
            if node.known or node.op == "input":
                values[node] = evaluate(node) if node.known else times.reshape(-1, *(1,) * len(step.shape))
            else:
                values[node] = np.asarray(FUNCTIONS[node.op](*map(values.__getitem__, node.args)), np.float64)
        return values[step].reshape(len(times), step.size)

    with np.errstate(all="ignore"):
        grid = np.linspace(*span, max(min(_GRID, _MOST_VALUES // max(step.size, 1)), 2))
        values = at(grid)
        cells = np.flatnonzero((values[1:] != values[:-1]).any(axis=1))
        low, high = grid[cells], grid[cells + 1]
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            same = (at(middle) == values[cells]).all(axis=1)
            low, high = np.where(same, middle, low), np.where(same, high, middle)
    return high
