"""Families on the whole real line."""

import math
from typing import Any

from ppl.dsl.distributions.base import Distribution, Noise
from ppl.dsl.expression import Expr, call
from ppl.dsl.math import exp, log, log1p, logit, softplus, sqrt, tan, where
from ppl.dsl.supports import POSITIVE

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def log_gamma(x: Any) -> Expr:
    """gammaln of an argument that the support keeps positive."""
    return call("log_gamma", x)


class LocationScale(Distribution):
    """A family of `loc + scale * z`, defined by its standard member."""

    domains = {"scale": POSITIVE}

    def __init__(self, loc: Any = 0.0, scale: Any = 1.0) -> None:
        super().__init__(loc=loc, scale=scale)

    def location_and_scale(self) -> tuple[Expr, Expr]:
        return self["loc"], self["scale"]

    def standard_formula(self, z: Expr) -> Expr:
        raise NotImplementedError

    def standard_draw(self, noise: Noise) -> Expr:
        raise NotImplementedError

    def formula(self, x: Expr) -> Expr:
        loc, scale = self.location_and_scale()
        return self.standard_formula((x - loc) / scale) - log(scale)

    def draw(self, noise: Noise) -> Expr:
        loc, scale = self.location_and_scale()
        return loc + scale * self.standard_draw(noise)

    def centre(self) -> Expr:
        return self.location_and_scale()[0]


class Normal(LocationScale):
    """The normal distribution, with its spread given as `sd`, `variance=` or `precision=`."""

    domains = dict.fromkeys(("sd", "variance", "precision"), POSITIVE)

    def __init__(self, mean: Any, sd: Any = None, *, variance: Any = None, precision: Any = None) -> None:
        Distribution.__init__(self, mean=mean, **self.one_of(sd=sd, variance=variance, precision=precision))

    def location_and_scale(self) -> tuple[Expr, Expr]:
        if "sd" in self.parameters:
            return self["mean"], self["sd"]
        return self["mean"], sqrt(self["variance"]) if "variance" in self.parameters else 1 / sqrt(self["precision"])

    def standard_formula(self, z: Expr) -> Expr:
        return -0.5 * z**2 - HALF_LOG_TWO_PI

    def standard_draw(self, noise: Noise) -> Expr:
        return noise.normal()


class StudentT(LocationScale):
    """Student's t distribution with `df` degrees of freedom."""

    domains = {"df": POSITIVE, "scale": POSITIVE}

    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = 1.0) -> None:
        Distribution.__init__(self, df=df, loc=loc, scale=scale)

    def standard_formula(self, z: Expr) -> Expr:
        df = self["df"]
        # The two gamma functions cancel as df grows; past 1,000 the series is the more exact.
        direct = log_gamma(0.5 * (df + 1)) - log_gamma(0.5 * df) - 0.5 * log(math.pi * df)
        series = 1 / (24 * df**3) - 1 / (4 * df) - HALF_LOG_TWO_PI
        return where(df < 1000, direct, series) - 0.5 * (df + 1) * log1p(z**2 / df)

    def standard_draw(self, noise: Noise) -> Expr:
        half = 0.5 * self["df"]
        return noise.normal() * exp(0.5 * (log(half) - noise.log_gamma(half)))


class Cauchy(LocationScale):
    """The Cauchy distribution."""

    def standard_formula(self, z: Expr) -> Expr:
        return -log1p(z**2) - math.log(math.pi)

    def standard_draw(self, noise: Noise) -> Expr:
        return tan(math.pi * (noise.uniform() - 0.5))


class Laplace(LocationScale):
    """The double exponential distribution."""

    def standard_formula(self, z: Expr) -> Expr:
        return -abs(z) - math.log(2)

    def standard_draw(self, noise: Noise) -> Expr:
        return log(noise.uniform()) - log(noise.uniform())


class Logistic(LocationScale):
    """The logistic distribution."""

    def standard_formula(self, z: Expr) -> Expr:
        return -softplus(z) - softplus(-z)

    def standard_draw(self, noise: Noise) -> Expr:
        return logit(noise.uniform())
