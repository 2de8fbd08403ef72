"""Group effects without a funnel.

With prior N(m, s) and a likelihood near a Gaussian of curvature I and linear term h, an effect is about
N((m / s^2 + h) / P, 1 / sqrt(P)), where P = 1 / s^2 + I. The sampler moves the standard score under that. It is
a valid change of variables for any fixed I >= 0 and h: non-centred at I = 0, centred as I grows.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppl.analysis.compress import grand_total
from ppl.dsl.distributions.positive import LogNormal
from ppl.dsl.distributions.real import LocationScale
from ppl.dsl.distributions.truncated import Truncated
from ppl.dsl.expression import Expr
from ppl.dsl.math import log, sqrt, where
from ppl.dsl.model import Statement
from ppl.ir.graph import Node, constant, variable
from ppl.ir.interpret import evaluate
from ppl.ir.matrices import times, transposed
from ppl.ir.ranges import value_range
from ppl.ir.rewrite import ZERO, apply, broadcast
from ppl.ir.whitening import Spread


def location_and_scale(prior: Statement) -> tuple[Expr, Expr] | None:
    """Those of the prior on the unknown's free scale, if it has them and the scale is itself unknown."""
    dist = prior.dist
    if isinstance(dist, Truncated) and isinstance(dist.uncut, LocationScale) and dist.bounds[1] is None:
        return _above(dist.bounds[0], *dist.uncut.location_and_scale())
    if not isinstance(dist, LocationScale | LogNormal):
        return None
    pair = dist.location_and_scale() if isinstance(dist, LocationScale) else (dist["mu"], dist["sigma"])
    return None if pair[1].node.known else pair


def _above(lower: Expr | None, location: Expr, scale: Expr) -> tuple[Expr, Expr] | None:
    """Roughly, for the logarithm of the distance above a bound: right far from it, and of the right order near it."""
    if lower is None or scale.node.known or not np.isfinite(value_range(lower.node)).all():
        return None
    gap = location - lower
    reach = sqrt(gap**2 + 2.5 * scale**2) + abs(gap)
    typical = where(gap > 0, 0.5 * reach, 1.25 * scale**2 / reach)
    return log(typical), scale / sqrt(typical**2 + scale**2)


@dataclass(frozen=True)
class Scored:
    """`score` is the sampler's coordinate. I and h are inputs, which warm-up sets."""

    score: Node

    @property
    def curvature(self) -> Node:
        return variable(("curvature", self.score.detail), self.score.shape)

    @property
    def pull(self) -> Node:
        return variable(("pull", self.score.detail), self.score.shape)


@dataclass(frozen=True)
class Effect(Scored):
    """If the likelihood cannot see the elements' mean, the effect is `absorbed`, and that mean stays non-centred.

    The likelihood is that of the effect plus its `offset`.
    """

    location: Node
    scale: Node
    absorbed: bool = False
    offset: Node = ZERO
    basis: Node | None = None

    def rotated(self, node: Node) -> Node:
        """Into the `basis` in which the prior is independent. All else here is in that basis."""
        return node if self.basis is None else times(transposed(self.basis), broadcast(node, self.score.shape))

    def unrotated(self, node: Node) -> Node:
        return node if self.basis is None else times(self.basis, node)

    @staticmethod
    def along_axes(score: Node, location: Node, variance: Node, known: Spread, offset: Node) -> "Effect":
        """For vectors whose spread is a scalar `variance` times a `known` one."""
        basis, lengths, _ = np.linalg.svd(evaluate(known.root()))
        scale = apply("multiply", apply("sqrt", variance), constant(lengths))
        effect = Effect(score, location, scale, basis=constant(basis))
        return replace(effect, location=effect.rotated(location), offset=effect.rotated(offset))

    @cached_property
    def sd(self) -> Node:
        """1 / sqrt(P)"""
        excess = apply("multiply", self.curvature, apply("square", self.scale))
        return apply("multiply", self.scale, apply("divide", 1.0, apply("sqrt", apply("add", excess, 1.0))))

    @cached_property
    def _shift(self) -> Node:
        """The mean, less the prior's location."""
        seen = apply("add", self.location, self.offset)
        slope = apply("subtract", self.pull, apply("multiply", self.curvature, seen))
        return apply("multiply", slope, apply("square", self.sd))

    def _mean(self, node: Node) -> Node:
        return apply("divide", grand_total([broadcast(node, self.score.shape)]), self.score.size)

    @cached_property
    def _widening(self) -> Node:
        """How much further the mean score moves every element, to give their mean its prior spread."""
        return apply("subtract", self.scale, self._mean(self.sd)) if self.absorbed else ZERO

    @cached_property
    def _gain(self) -> Node:
        """The determinant of that widening, less 1."""
        return apply("multiply", self._widening, self._mean(apply("divide", 1.0, self.sd)))

    @cached_property
    def value(self) -> Node:
        spread = apply("multiply", self.sd, self.score)
        if self.absorbed:
            spread = apply("add", spread, apply("multiply", self._widening, self._mean(self.score)))
        return apply("add", self.location, apply("add", self._shift, spread))

    @property
    def log_jacobian(self) -> Node:
        shared = apply("divide", apply("log1p", self._gain), self.score.size) if self.absorbed else ZERO
        return apply("add", apply("log", self.sd), shared)

    def standardised(self, value: Node) -> Node:
        spread = apply("subtract", apply("subtract", value, self.location), self._shift)
        if self.absorbed:
            mean = apply("divide", self._mean(apply("divide", spread, self.sd)), apply("add", self._gain, 1.0))
            spread = apply("subtract", spread, apply("multiply", self._widening, mean))
        return apply("divide", spread, self.sd)
