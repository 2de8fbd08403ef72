"""Hidden Markov models, by the forward algorithm."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.dsl import axes as labelled
from ppl.dsl.axes import PLAIN, Axes
from ppl.dsl.distributions.base import Distribution, Noise
from ppl.dsl.distributions.categories import chances_domain
from ppl.dsl.distributions.mixtures import Components, Hidden, chosen
from ppl.dsl.expression import Expr, as_expr, make
from ppl.dsl.math import concatenate, exp, log, logsumexp, softmax, where
from ppl.dsl.operations import Result, operation
from ppl.dsl.recurrence import moved_axis, scan
from ppl.dsl.supports import REAL, Support
from ppl.errors import ModelError
from ppl.ir import graph
from ppl.ir.graph import Array, Shape
from ppl.ir.interpret import evaluate

# With no smaller chance of a transition, a state whose own chance underflows can never matter later.
_LEAST_CHANCE = 1e-100


@operation("peak")
def _peak(x: Expr) -> Result:
    """The largest along the last axis. No gradient flows through it."""
    return graph.reduce("max", x.node, [x.ndim - 1]), x.axes[:-1]


class HiddenMarkov(Hidden):
    """A series whose value at each time is from the `emission` of a hidden state, which follows a Markov chain.

    `initial` has the chances of the first state, and row i of `transition` those of the state after state i.
    `emission` is a list of distributions, or one whose last axis runs over the states; the axis before is time.
    Time is the last axis of the values, or the one before an emission's own. Axes before that hold separate series.
    """

    ranks = {"initial": 1, "transition": 2, "seen": 1}

    part_name = "emission"

    def __init__(self, initial: Any, transition: Any, emission: Components) -> None:
        super().__init__(emission, initial=initial, transition=transition)
        self.event_rank, self.inner_rank, self.any_length = self.event_rank + 1, self.inner_rank + 1, True

    def own_domain(self, name: str) -> Support:
        return REAL if name == "seen" else chances_domain(self[name])

    @property
    def count(self) -> int:
        first, matrix = self["initial"].shape, self["transition"].shape
        if not first or not first[-1] or matrix[-2:] != 2 * first[-1:]:
            raise ModelError(
                f"initial needs a chance for each of K states, and transition K by K, not {first} and {matrix}"
            )
        return first[-1]

    def event(self) -> tuple[Shape, Axes]:
        shape, axes = super().event()
        time = slice(-2, -1) if self._joined else slice(-1, None)
        along = labelled.broadcast(
            [((1,), (PLAIN,)), *((s[time], a[time]) for s, a in (p.batch() for p in self.parts))]
        )
        return along[0] + shape, along[1] + axes

    def skipping(self, absent: Array) -> Distribution | None:
        unseen = absent.reshape(*self.label_shape(absent.shape), -1)
        if (unseen.any(axis=-1) != unseen.all(axis=-1)).any():
            return None
        return self.with_parameters(self.parameters | {"seen": as_expr(~unseen[..., 0])})

    def _forward(self, x: Expr) -> tuple[Expr, Expr]:
        """The states' log odds given the values so far, with time first; and the log density."""
        logs, matrix = self._stacked_densities(x), self["transition"]
        logs = moved_axis(where(self["seen"][..., None], logs, 0) if "seen" in self.parameters else logs, -2, 0)
        logs = concatenate([(logs[0] + log(self["initial"]))[None], logs[1:]])
        first = np.zeros(logs.shape[1:])
        if not _is_dense(matrix):
            ahead = scan(lambda a, own: logsumexp((a + own)[..., None] + log(matrix), -2), first, logs[:-1])
            joint = concatenate([first[None], ahead]) + logs
            return joint, logsumexp(joint[-1], -1)

        def step(ahead: Expr, own: Expr) -> Expr:
            joint = ahead * own
            return (joint[..., None] * matrix).sum(-2) / joint.sum(-1, keepdims=True)

        peaks = make("peak", logs)
        shares = exp(logs - peaks[..., None])
        joint = concatenate([first[None] + 1, scan(step, first + 1, shares[:-1])]) * shares
        return log(joint), (log(joint.sum(-1)) + peaks).sum(0)

    def formula(self, x: Expr) -> Expr:
        return self._forward(x)[1] if self.label_shape(x.shape)[-1] else as_expr(0.0)

    def _backward(self, x: Expr, settle: Callable[..., Expr], *extra: Expr) -> Expr:
        """The chances of each state given all the values, from the last time back, each passed through `settle`."""
        filtered = self._forward(x)[0]

        def step(later: Expr, own: Expr, *items: Expr) -> Expr:
            back = softmax(own[..., None] + log(self["transition"]), -2)
            return settle(where(later[..., None, :] > 0, later[..., None, :] * back, 0).sum(-1), *items)

        last = settle(softmax(filtered[-1]), *(each[-1] for each in extra))
        earlier = scan(step, last, *(each[-2::-1] for each in (filtered, *extra)))
        result = moved_axis(concatenate([last[None], earlier])[::-1], 0, -2)
        return result + 0 * x[..., *[0] * self._event_rank, None]  # which brings the labels of time

    def probabilities(self, x: Any) -> Expr:
        return self._backward(as_expr(x), lambda chances: chances)

    def _one_of(self, chances: Expr, uniform: Expr) -> Expr:
        return chosen(chances, uniform)[..., None] == np.arange(self.count)

    def labels(self, x: Expr, uniform: Expr) -> Expr:
        return self._backward(x, self._one_of, moved_axis(uniform, -1, 0)) @ np.arange(self.count)

    def draw(self, noise: Noise) -> Expr:
        uniform = moved_axis(noise.over(self.label_shape(noise.shape)).uniform(), -1, 0)
        first = self._one_of(self["initial"], uniform[0])
        rest = scan(
            lambda state, u: self._one_of((state[..., None] * self["transition"]).sum(-2), u), first, uniform[1:]
        )
        return self._draw_given(moved_axis(concatenate([first[None], rest]) @ np.arange(self.count), 0, -1), noise)


def _is_dense(matrix: Expr) -> bool:
    """Whether every transition can happen, at an arbitrary value of the unknowns."""
    inputs = [node for node in graph.walk([matrix.node], lambda node: node.known) if node.op == "input"]
    if any(node.whole_range for node in inputs) or any(node.op == "extern" for node in graph.walk([matrix.node])):
        return False
    return bool(
        (evaluate(matrix.node, {node.detail: np.full(node.shape, 0.3) for node in inputs}) > _LEAST_CHANCE).all()
    )
