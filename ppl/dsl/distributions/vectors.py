"""Vectors whose elements are tied together by their order or by their sum."""

import math
from typing import Any

import numpy as np

from ppl.dsl.axes import PLAIN, Axes
from ppl.dsl.distributions.base import Distribution, Noise
from ppl.dsl.distributions.compound import Compound
from ppl.dsl.expression import Expr, as_expr
from ppl.dsl.math import concatenate, exp, log, logsumexp, where
from ppl.dsl.special import HALF_LOG_TWO_PI
from ppl.dsl.supports import POSITIVE, Mapped, Structured, Support
from ppl.errors import ModelError
from ppl.ir.graph import Node, Shape
from ppl.ir.ranges import value_range


def _plain(node: Node) -> Expr:
    return Expr("free", node, (PLAIN,) * len(node.shape))


class Increasing(Structured):
    """Each element is above the one before it. The free coordinates are the logarithms of the gaps."""

    name = "increasing vectors"

    def conditions(self, x: Expr) -> list[tuple[Expr, str, Any]]:
        if not x.ndim:
            return super().conditions(x)
        before = concatenate([np.full((*x.shape[:-1], 1), -np.inf), x[..., :-1]], -1)
        return [*super().conditions(x), (x > before, "increasing", None)]

    def mapped(self, free: Node, lower: Node | None, upper: Node | None) -> Mapped:
        u, edge = _plain(free), np.zeros((*free.shape[:-1], 1))
        low, high = (
            None if b is None or value_range(b) == (end, end) else (_plain(b) + np.zeros(free.shape))[..., :1]
            for b, end in ((lower, -math.inf), (upper, math.inf))
        )
        gaps = u[..., 1:] - u[..., :-1]
        if low is not None and high is not None:
            logs = u - logsumexp(padded := concatenate([u, edge], -1), -1, keepdims=True)
            value = low + (high - low) * exp(logs).cumsum(-1)
            slope = (logs + log(high - low)).sum() - logsumexp(padded, -1).sum()
            inverse = log(concatenate([u[..., :1] - low, gaps], -1)) - log(high - u[..., -1:])
        elif low is not None:
            value, slope, inverse = low + exp(u).cumsum(-1), u, log(concatenate([u[..., :1] - low, gaps], -1))
        elif high is not None:
            value = high - exp(u)[..., ::-1].cumsum(-1)[..., ::-1]
            slope, inverse = u, log(concatenate([gaps, high - u[..., -1:]], -1))
        else:
            value = concatenate([u[..., :1], exp(u[..., 1:])], -1).cumsum(-1)
            slope, inverse = u[..., 1:], concatenate([u[..., :1], log(gaps)], -1)
        return Mapped(value.node, slope.node, inverse.node)


class Ordered(Compound):
    """`dist`, kept to values that increase along the last axis.

    If its elements are alike, this is the distribution of their sorted values. If not, it is not normalised.
    """

    event_rank, inner_rank, any_length = 1, 1, True

    def __init__(self, dist: Distribution) -> None:
        super().__init__([dist])
        if dist.event_rank or dist.support.whole:
            raise ModelError(f"Ordered takes a family of single real numbers, not {type(dist).__name__}.")
        self.proper = dist.proper and self._alike

    @property
    def _alike(self) -> bool:
        return self.event()[0] == (1,)

    def event(self) -> tuple[Shape, Axes]:
        shape, axes = self.parts[0].batch()
        return shape[-1:] or (1,), axes[-1:] or (PLAIN,)

    @property
    def support(self) -> Support:
        inner = self.parts[0].support
        for bound in (as_expr(x) for x in (inner.lower, inner.upper) if x is not None):
            if bound.shape[-1:] not in ((), (1,)) and not (bound.node.known and np.ptp(value_range(bound.node)) == 0):
                raise ModelError("the elements of an Ordered vector must have the same bounds")
        return Increasing(inner.lower, inner.upper, inner.open)

    def formula(self, x: Expr) -> Expr:
        each = self.parts[0].formula(x)
        total = each.sum(-1) if each.shape[-1:] == x.shape[-1:] else (each + np.zeros(x.shape[-1])).sum(-1)
        return total + math.lgamma(x.shape[-1] + 1) * self._alike

    def draw(self, noise: Noise) -> Expr:
        if not self._alike:
            raise ModelError("An Ordered vector whose elements have different distributions cannot be drawn from.")
        x, places = self.parts[0].draw(noise), np.arange(noise.shape[-1])
        mine, others = x[..., :, None], x[..., None, :]
        ranks = where(places < places[:, None], others <= mine, others < mine).sum(-1)
        return where(ranks[..., None, :] == places[:, None], others, 0).sum(-1)

    def centre(self) -> Any:
        return self.parts[0].centre()


class _SumsToZero(Structured):
    name = "vectors that sum to 0"

    def conditions(self, x: Expr) -> list[tuple[Expr, str, Any]]:
        gap = abs(x.sum(-1, keepdims=True)) - 1e-9 * abs(x).sum(-1, keepdims=True)
        return [(gap + np.zeros(x.shape) <= 1e-6, "part of a row that sums to", 0.0)]

    def mapped(self, free: Node, lower: Node | None, upper: Node | None) -> Mapped:
        u = _plain(free)
        mean = u.mean(-1, keepdims=True)
        density = -0.5 * u.shape[-1] * mean**2 - HALF_LOG_TWO_PI
        return Mapped((u - mean).node, density.node, free, (mean + np.zeros(u.shape)).node)


class ZeroSumNormal(Distribution):
    """Independent Normal(0, sd) values, less their mean along the last axis.

    Its density is over the plane in which they lie, as measured by length within that plane.
    """

    domains, ranks = {"sd": POSITIVE}, {"sd": 1}
    event_rank, any_length = 1, True
    support = _SumsToZero()

    def __init__(self, sd: Any = 1.0) -> None:
        super().__init__(sd=sd)

    def event(self) -> tuple[Shape, Axes]:
        if self["sd"].shape[-1:] not in ((), (1,)):
            raise ModelError(
                "the sd of ZeroSumNormal is the same along the last axis. For one in each row, use sd[:, None]"
            )
        return (1,), (PLAIN,)

    def formula(self, x: Expr) -> Expr:
        sd = self["sd"][..., 0] if self["sd"].ndim else self["sd"]
        return (-0.5 * (x / self["sd"]) ** 2).sum(-1) - (x.shape[-1] - 1) * (log(sd) + HALF_LOG_TWO_PI)

    def draw(self, noise: Noise) -> Expr:
        z = noise.normal()
        return self["sd"] * (z - z.mean(-1, keepdims=True))
