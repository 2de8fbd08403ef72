"""Group effects without a funnel.

With prior N(m, s) and a likelihood near a Gaussian of curvature I and linear term h, an effect is about
N((m / s^2 + h) / P, 1 / sqrt(P)), where P = 1 / s^2 + I. The sampler moves the standard score under that. It is
a valid change of variables for any fixed I >= 0 and h: non-centred at I = 0, centred as I grows.
"""

from dataclasses import dataclass
from functools import cached_property

from ppl.dsl.distributions.positive import LogNormal
from ppl.dsl.distributions.real import LocationScale
from ppl.dsl.expression import Expr
from ppl.dsl.model import Statement
from ppl.ir.graph import Node, variable
from ppl.ir.rewrite import apply


def location_and_scale(prior: Statement) -> tuple[Expr, Expr] | None:
    """Those of the prior on the unknown's free scale, if it has them and the scale is itself unknown."""
    dist = prior.dist
    if not isinstance(dist, LocationScale | LogNormal):
        return None
    pair = dist.location_and_scale() if isinstance(dist, LocationScale) else (dist["mu"], dist["sigma"])
    return None if pair[1].node.known else pair


@dataclass(frozen=True)
class Effect:
    """`score` is the sampler's coordinate. I and h are inputs, which warm-up sets."""

    score: Node
    location: Node
    scale: Node

    @property
    def curvature(self) -> Node:
        return variable(("curvature", self.score.detail), self.score.shape)

    @property
    def pull(self) -> Node:
        return variable(("pull", self.score.detail), self.score.shape)

    @cached_property
    def sd(self) -> Node:
        """1 / sqrt(P)"""
        excess = apply("multiply", self.curvature, apply("square", self.scale))
        return apply("multiply", self.scale, apply("divide", 1.0, apply("sqrt", apply("add", excess, 1.0))))

    @cached_property
    def _shift(self) -> Node:
        """The mean, less the prior's location."""
        slope = apply("subtract", self.pull, apply("multiply", self.curvature, self.location))
        return apply("multiply", slope, apply("square", self.sd))

    @cached_property
    def value(self) -> Node:
        return apply("add", self.location, apply("add", self._shift, apply("multiply", self.sd, self.score)))

    @property
    def log_jacobian(self) -> Node:
        return apply("log", self.sd)

    def standardised(self, value: Node) -> Node:
        return apply("divide", apply("subtract", apply("subtract", value, self.location), self._shift), self.sd)
