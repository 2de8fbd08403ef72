"""Families on an interval."""

import math
from typing import Any

from ppl.dsl.distributions.base import Distribution, Noise
from ppl.dsl.distributions.real import log_gamma
from ppl.dsl.expression import Expr, as_expr
from ppl.dsl.math import log, sigmoid
from ppl.dsl.supports import POSITIVE, Support


class _Interval(Distribution):
    """A family whose parameters `lower` and `upper` are the ends of its support."""

    @property
    def support(self) -> Support:
        return Support(self.parameters.get("lower"), self.parameters.get("upper"))

    def domain(self, name: str) -> Support:
        lower = self.parameters.get("lower") if name == "upper" else None
        if self.proper or lower is not None:
            return Support(lower, open=True, infinite=not self.proper)
        # An infinite bound stands for none, but only on its own side.
        lowest, highest = (None, math.inf) if name == "lower" else (-math.inf, None)
        return Support(lowest, highest, open=True, infinite=True)


class Flat(_Interval):
    """Density 1 between the bounds, either of which may be absent. It is never normalised."""

    proper = False

    def __init__(self, *, lower: Any = None, upper: Any = None) -> None:
        super().__init__(**{name: bound for name, bound in (("lower", lower), ("upper", upper)) if bound is not None})

    def formula(self, x: Expr) -> Expr:
        return as_expr(0.0)


class Unnormalised(Flat):
    """The prior of `ppl.sample`. The user's density is all there is, so its integral has a meaning."""


class Uniform(_Interval):
    """The uniform distribution between finite bounds."""

    def __init__(self, lower: Any, upper: Any) -> None:
        super().__init__(lower=lower, upper=upper)

    def formula(self, x: Expr) -> Expr:
        return -log(self["upper"] - self["lower"])

    def draw(self, noise: Noise) -> Expr:
        return self["lower"] + (self["upper"] - self["lower"]) * noise.uniform()


class Beta(Distribution):
    """The beta distribution, with mean a / (a + b)."""

    domains = {"a": POSITIVE, "b": POSITIVE}
    support = Support(0.0, 1.0, open=True)

    def __init__(self, a: Any, b: Any) -> None:
        super().__init__(a=a, b=b)

    def formula(self, x: Expr) -> Expr:
        a, b = self["a"], self["b"]
        return (a - 1) * log(x) + (b - 1) * log(1 - x) + (log_gamma(a + b) - log_gamma(a) - log_gamma(b))

    def draw(self, noise: Noise) -> Expr:
        return sigmoid(noise.log_gamma(self["a"]) - noise.log_gamma(self["b"]))

    def centre(self) -> Expr:
        return self["a"] / (self["a"] + self["b"])
