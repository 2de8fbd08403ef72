"""Observations of which only an interval is known."""

import math
from dataclasses import dataclass
from typing import Any

from ppl.dsl.checks import DataChecks, check_support
from ppl.dsl.distributions import tails
from ppl.dsl.distributions.base import Distribution, Indirect, Noise
from ppl.dsl.distributions.compound import Compound
from ppl.dsl.expression import Expr, as_expr, mention
from ppl.dsl.math import maximum, minimum, where
from ppl.dsl.special import ceil
from ppl.dsl.supports import BOUND, Support
from ppl.errors import ModelError
from ppl.ir.interpret import evaluate


@dataclass(frozen=True, eq=False)
class _Reached(Support):
    """An exact row must lie in the `inner` support, and any other must overlap it."""

    inner: Any = None
    least: Any = None
    most: Any = None

    def conditions(self, x: Expr) -> list[tuple[Expr, str, Any]]:
        inner, exact = self.inner, self.least == self.most

        def overlapping(*, strictly: bool) -> list[tuple[Expr, str, Any]]:
            ends = Support(inner.lower, open=strictly), Support(None, inner.upper, open=strictly)
            return ends[0].conditions(self.most) + ends[1].conditions(self.least)

        finer = [(where(exact, test, 1.0), words, bound) for test, words, bound in inner.conditions(x)]
        if not inner.whole:
            finer += [(where(exact, 1.0, test), words, bound) for test, words, bound in overlapping(strictly=True)]
        # A bound that is unknown gets a plain comparison, from which the sampler can find a start.
        return overlapping(strictly=False) + [each for each in finer if each[0].node.known]


class Censored(Compound):
    """The likelihood of values of `dist` that lie from `lower` to `upper`: a density where those are equal."""

    def __init__(self, dist: Distribution, lower: Expr, upper: Expr) -> None:
        super().__init__([dist], lower=lower, upper=upper)
        if dist.event_rank or not dist.proper:
            raise ModelError(f"ppl.between takes a normalised distribution of single numbers, but got {dist}")

    def unseen(self) -> Distribution:
        return self.parts[0].unseen()

    @property
    def support(self) -> Support:
        inner = self.parts[0].support
        return _Reached(
            inner.lower, inner.upper, whole=inner.whole, inner=inner, least=self["lower"], most=self["upper"]
        )

    def own_domain(self, name: str) -> Support:
        return BOUND

    def check(self, data: DataChecks) -> None:
        super().check(data)
        lower, upper = self["lower"], self["upper"]
        check_support(upper, Support(lower, infinite=True), "the upper bound of ppl.between")
        if self.support.whole:
            least = where(lower == upper, lower, ceil(lower))
            check_support(
                upper, Support(least, infinite=True), "to hold a whole number, the upper bound of ppl.between"
            )

    def formula(self, x: Expr) -> Expr:
        def term(exact: int, dist: Distribution, x: Expr, lower: Expr, upper: Expr) -> Expr:
            return dist.formula(x) if exact else dist.log_mass(lower, upper)

        exact = evaluate((self["lower"] == self["upper"]).node)
        return tails.by_kind(self.parts[0], exact, term, x, self["lower"], self["upper"])

    def draw(self, noise: Noise) -> Expr:
        return self.parts[0].draw(noise)


@dataclass(frozen=True, eq=False)
class Between(Indirect):
    lower: Expr
    upper: Expr

    def observation(self, dist: Distribution) -> tuple[Distribution, Expr]:
        """The value of a censored row is its lower bound if that is finite, else its upper one, else 0."""
        lower, upper = self.lower, self.upper
        if not (lower.node.known and upper.node.known):
            raise ModelError(
                f"the bounds of ppl.between must be data, but they depend on an unknown, through "
                f"{mention(lower, upper)}. To score them anyway, use m.potential(name, dist.log_mass(lower, upper))"
            )
        point = where(lower > -math.inf, lower, where(upper < math.inf, upper, 0.0))
        # This changes no valid row, and carries a NaN in either bound into the value.
        value = maximum(minimum(point, upper), lower)
        absent = value != value
        return Censored(dist, where(absent, value, lower), where(absent, value, upper)), value


def between(lower: Any = None, upper: Any = None) -> Between:
    """For `observe`, in the place of values: each one lies from `lower` to `upper`, both included.

    Equal bounds are an exact value. An infinite bound, or None, leaves that side open.
    """
    return Between(
        as_expr(-math.inf if lower is None else lower, "The lower bound of ppl.between"),
        as_expr(math.inf if upper is None else upper, "The upper bound of ppl.between"),
    )
