"""Recurrences: a small closed graph, run once for each step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl.ir import graph
from ppl.ir.graph import Array, Node
from ppl.ir.interpret import compute, evaluate
from ppl.ir.ranges import value_range
from ppl.ir.rewrite import broadcast, substitute


@dataclass(frozen=True, eq=False)
class Body:
    """`nexts` are the new `states`, from the old, one item of each sequence, and values that all steps share.

    A "scan" node has it as its detail. That node's arguments are the first states, the sequences and the shared values.
    Its value has a row for the first states and one for each step, in which each state lies at its `start`.
    """

    length: int
    states: Sequence[Node]
    items: Sequence[Node]
    shared: Sequence[Node]
    nexts: Sequence[Node]

    @cached_property
    def starts(self) -> list[int]:
        """The last is the length of a row. A vector that overlapped the next state would stall the processor."""
        room = [min(1 << (x.size - 1).bit_length(), -(-x.size // 8) * 8) for x in self.states]
        return np.cumsum([0, *room]).tolist()

    @cached_property
    def key(self) -> bytes:
        return b"".join(node.key for node in [*self.states, *self.items, *self.shared, *self.nexts])

    def __call__(self, args: Sequence[Array]) -> Array:
        """Interpret it."""
        inputs = [*self.states, *self.items, *self.shared]
        order = graph.walk(self.nexts, lambda node: node.known)
        values = {node.key: evaluate(node) for node in order if node.known}
        values |= {node.key: value for node, value in zip(inputs, args, strict=True)}
        steps = [(node, node.key, [arg.key for arg in node.args]) for node in order if node.key not in values]
        sequences = list(zip(self.items, args[len(self.states) :], strict=False))
        rows = np.zeros((self.length + 1, self.starts[-1]))
        for t, row in enumerate(rows):
            for state, start in zip(self.states, self.starts, strict=False):
                row[start : start + state.size] = np.ravel(values[state.key])
            if t < self.length:
                values |= {item.key: sequence[t] for item, sequence in sequences}
                for node, key, keys in steps:
                    values[key] = np.asarray(compute(node, [values[k] for k in keys]), np.float64)
                values |= {state.key: values[new.key] for state, new in zip(self.states, self.nexts, strict=True)}
        return rows


def closed(roots: Sequence[Node], inputs: Sequence[Node]) -> tuple[list[Node], list[Node], dict[Node, Node]]:
    """`roots` as a function that stands alone, in inputs that are named by their position.

    Returns those inputs, the roots, and a further input for each part that `inputs` do not change, with that part.
    """
    names = {node.detail for node in inputs}

    def is_outer(node: Node) -> bool:
        return node.inputs.isdisjoint(names)

    outer = [node for node in graph.walk(roots, is_outer) if is_outer(node) and not node.known]
    fresh = [graph.variable(("argument", k), node.shape, value_range(node)) for k, node in enumerate([*inputs, *outer])]
    renamed = substitute(roots, dict(zip([*inputs, *outer], fresh, strict=True)))
    return fresh[: len(inputs)], renamed, dict(zip(fresh[len(inputs) :], outer, strict=True))


def scan(
    length: int, states: Sequence[Node], items: Sequence[Node], nexts: Sequence[Node], args: Sequence[Node]
) -> list[Node]:
    """Each state after every step. `states` and `items` are inputs; `args` are the first states and the sequences."""
    if not length or not all(state.size for state in states):
        return [graph.constant(np.zeros((length, *state.shape))) for state in states]
    nexts = [broadcast(new, state.shape) for new, state in zip(nexts, states, strict=True)]
    inputs, nexts, shared = closed(nexts, [*states, *items])
    body = Body(length, inputs[: len(states)], inputs[len(states) :], list(shared), nexts)
    firsts = [broadcast(first, state.shape) for first, state in zip(args, states, strict=False)]
    node = graph.scan(body, [*firsts, *args[len(states) :], *shared.values()], (length + 1, body.starts[-1]))
    rows = np.arange(1, length + 1)[:, None] * body.starts[-1]
    return [
        graph.take(node, (rows + start + np.arange(state.size)).reshape(length, *state.shape))
        for state, start in zip(states, body.starts, strict=False)
    ]
