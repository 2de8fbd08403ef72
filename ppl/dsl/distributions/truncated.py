"""A family cut down to an interval."""

import math
from dataclasses import dataclass
from typing import Any

from ppl.dsl.checks import DataChecks, check_support
from ppl.dsl.distributions import quadrature, tails
from ppl.dsl.distributions.base import Distribution, Noise
from ppl.dsl.distributions.compound import Compound
from ppl.dsl.expression import Expr, as_expr, call
from ppl.dsl.math import log, log1p, maximum, minimum, where
from ppl.dsl.special import LOG_HALF, ceil, log_add
from ppl.dsl.supports import Support
from ppl.errors import ModelError


@dataclass(frozen=True, eq=False)
class _Cut(Support):
    """An interval that includes its bounds, except for those that it keeps from an open one."""

    uncut: Support = Support()  # noqa: RUF009

    def conditions(self, x: Expr) -> list[tuple[Expr, str, Any]]:
        return super().conditions(x) + self.uncut.conditions(x)


class Truncated(Compound):
    """`dist`, given that its value lies from `lower` to `upper`, both included.

    Either bound may be absent, infinite, an array or an unknown.
    """

    def __init__(self, dist: Distribution, lower: Any = None, upper: Any = None) -> None:
        bounds = {name: bound for name, bound in (("lower", lower), ("upper", upper)) if bound is not None}
        super().__init__([dist], **bounds)
        if dist.event_rank:
            raise ModelError(f"Truncated takes a distribution of single numbers, but got {type(dist).__name__}.")

    @property
    def uncut(self) -> Distribution:
        return self.parts[0]

    @property
    def bounds(self) -> tuple[Expr | None, Expr | None]:
        return self.parameters.get("lower"), self.parameters.get("upper")

    @property
    def support(self) -> Support:
        inner, (lower, upper) = self.uncut.support, self.bounds
        if inner.whole:
            lower = None if lower is None else ceil(lower)
            upper = None if upper is None else call("floor", upper)
        ends = _tighter(maximum, inner.lower, lower), _tighter(minimum, inner.upper, upper)
        if inner.open or isinstance(inner, _Cut):
            return _Cut(*ends, whole=inner.whole, uncut=inner)
        return Support(*ends, whole=inner.whole)

    @property
    def drawable(self) -> bool:
        return self.proper

    def own_domain(self, name: str) -> Support:
        """The interval must hold some of the uncut support. An infinite bound stands for none, on its own side."""
        inner, (first, last) = self.uncut.support, tails.ends(self.uncut)
        if name == "lower":
            return Support(None, last, open=not inner.whole or inner.upper is None, infinite=True)
        least = self.support.lower
        return Support(first if least is None else least, open=not inner.whole or least is None, infinite=True)

    def check(self, data: DataChecks) -> None:
        super().check(data)
        if self.support.whole and self.proper and all(x.node.known for x in self.parameters.values()):
            chance = Support(-math.inf, open=True, infinite=True)
            check_support(self.log_normaliser(), chance, "the log probability between the bounds of Truncated")

    def log_normaliser(self) -> Expr:
        return self.uncut.log_mass(*self.bounds) if self.proper else as_expr(0.0)

    def formula(self, x: Expr) -> Expr:
        return self.uncut.formula(x) - self.log_normaliser()

    def mass_formula(self, lower: Expr, upper: Expr) -> Expr:
        least, most = self.bounds
        lower = lower if least is None else where(lower > least, lower, least)
        upper = upper if most is None else where(upper < most, upper, most)
        return self.uncut.log_mass(lower, upper) - self.log_normaliser()

    def quantile(self, below: Expr, above: Expr) -> Expr:
        uncut, kept, support = self.uncut, self.log_normaliser(), self.support
        below, above = below + kept, above + kept
        if "lower" in self.parameters:
            below = log_add(below, uncut.log_mass(None, support.lower - 1 if support.whole else self["lower"]))
        if "upper" in self.parameters:
            above = log_add(above, uncut.log_mass(support.upper + 1 if support.whole else self["upper"], None))
        first, last = tails.ends(self)
        return minimum(maximum(tails.quantile(uncut, below, above), first), last)

    def draw(self, noise: Noise) -> Expr:
        if not self.proper:
            return super().draw(noise)
        share = noise.uniform()
        if tails.is_integrated(self.uncut):
            return quadrature.quantile(self.uncut.formula, *tails.ends(self), self.batch()[0], share)
        return self.quantile(log(share), log1p(-share))

    def centre(self) -> Any:
        if self.proper and tails.is_own(self.uncut, "quantile"):
            return self.quantile(as_expr(LOG_HALF), as_expr(LOG_HALF))
        inner, (first, last) = self.uncut.centre(), tails.ends(self)
        if inner is None:
            return None
        if self.support.whole:
            return minimum(maximum(inner, first), last)
        inward = minimum(0.5 * (last - first), 1.0)
        return where(inner <= first, first + inward, where(inner >= last, last - inward, inner))


def _tighter(choose: Any, inner: Any, bound: Expr | None) -> Any:
    return inner if bound is None else bound if inner is None else choose(inner, bound)
