"""Find the times at which a right-hand side jumps. An adaptive solver would blur such a jump, or step over a pulse."""

from collections.abc import Sequence

import numpy as np

from ppl.ir import graph
from ppl.ir.graph import Array, Node
from ppl.ir.interpret import FUNCTIONS, evaluate
from ppl.ir.rewrite import ONE, ZERO, apply, broadcast, substitute

_STEPS = ("less", "less_equal", "floor")
_GRID, _MOST_VALUES, _HALVINGS = 2**16, 2**22, 64


def _rates(order: Sequence[Node], time: Node) -> dict[Node, Node]:
    """The derivative in time of each node that is affine in it."""
    rates = {time: ONE}
    for node in order:
        moving = [arg for arg in node.args if time.detail in arg.inputs]
        if not moving or not all(arg in rates for arg in moving):
            continue
        if node.op == "take":
            rates[node] = graph.take(broadcast(rates[moving[0]], moving[0].shape), node.detail)
        elif node.op in ("add", "subtract", "negative"):
            rates[node] = apply(node.op, *(rates.get(arg, ZERO) for arg in node.args))
        elif len(moving) == 1 and (node.op == "multiply" or (node.op == "divide" and moving[0] == node.args[0])):
            rates[node] = apply(node.op, *(rates.get(arg, arg) for arg in node.args))
    return rates


def switches(slopes: Sequence[Node], time: Node, state: Node, span: tuple[float, float]) -> tuple[list[Node], Array, bool]:
    """The switches that depend on inputs, the known ones in rising order, and whether time acts in any other way."""
    order = graph.walk(slopes, lambda node: time.detail not in node.inputs)
    rates, moving, known, found = _rates(order, time), [], [np.empty(0)], set()
    for node in order:
        if node.op not in _STEPS or time.detail not in node.inputs or state.detail in node.inputs:
            continue
        if node.op != "floor" and all(arg in rates or time.detail not in arg.inputs for arg in node.args):
            left, right = substitute(node.args, {time: ZERO})
            closing = apply("subtract", *(rates.get(arg, ZERO) for arg in node.args))
            root = apply("divide", apply("subtract", right, left), closing)
            known.append(np.ravel(evaluate(root))) if root.known else moving.append(root)
            found.add(node)
        elif node.inputs == time.inputs and (changes := _changes(node, span)) is not None:
            known.append(changes)
            found.add(node)
    stops = np.unique(np.concatenate(known))
    paced = time in graph.walk(slopes, lambda node: node in found or time.detail not in node.inputs)
    return list(dict.fromkeys(moving)), stops[(span[0] < stops) & (stops < span[1])], paced


def _changes(step: Node, span: tuple[float, float]) -> Array | None:
    """Where a function of time alone, such as t % 24 < 1, changes: seen on a fine grid, and narrowed by halving."""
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
