"""Families on the positive reals."""

import math
from typing import Any

from ppl.dsl.distributions.base import Distribution, Noise
from ppl.dsl.distributions.real import Cauchy, Normal, StudentT, log_gamma
from ppl.dsl.expression import Expr
from ppl.dsl.math import exp, log
from ppl.dsl.supports import NON_NEGATIVE, POSITIVE


class _Half(Distribution):
    """The absolute value of a family that is symmetric about 0."""

    domains = {"df": POSITIVE, "scale": POSITIVE}
    support = NON_NEGATIVE

    def __init__(self, scale: Any = 1.0) -> None:
        super().__init__(scale=scale)

    def whole(self) -> Distribution:
        raise NotImplementedError

    def formula(self, x: Expr) -> Expr:
        return self.whole().formula(x) + math.log(2)

    def draw(self, noise: Noise) -> Expr:
        return abs(self.whole().draw(noise))

    def centre(self) -> Expr:
        return self["scale"]


class HalfNormal(_Half):
    """The absolute value of Normal(0, scale)."""

    def whole(self) -> Distribution:
        return Normal(0.0, self["scale"])


class HalfCauchy(_Half):
    """The absolute value of Cauchy(0, scale)."""

    def whole(self) -> Distribution:
        return Cauchy(0.0, self["scale"])


class HalfStudentT(_Half):
    """The absolute value of StudentT(df, 0, scale)."""

    def __init__(self, df: Any, scale: Any = 1.0) -> None:
        Distribution.__init__(self, df=df, scale=scale)

    def whole(self) -> Distribution:
        return StudentT(self["df"], 0.0, self["scale"])


class LogNormal(Distribution):
    """The exponential of Normal(mu, sigma)."""

    domains = {"sigma": POSITIVE}
    support = POSITIVE

    def __init__(self, mu: Any, sigma: Any) -> None:
        super().__init__(mu=mu, sigma=sigma)

    def formula(self, x: Expr) -> Expr:
        return Normal(self["mu"], self["sigma"]).formula(log(x)) - log(x)

    def draw(self, noise: Noise) -> Expr:
        return exp(Normal(self["mu"], self["sigma"]).draw(noise))

    def centre(self) -> Expr:
        return exp(self["mu"])


class _Rated(Distribution):
    """A family whose spread is given as `rate=` or as `scale=`, its reciprocal."""

    domains = dict.fromkeys(("shape", "rate", "scale"), POSITIVE)

    @property
    def rate(self) -> Expr:
        return self["rate"] if "rate" in self.parameters else 1 / self["scale"]


class Exponential(_Rated):
    """The exponential distribution, with `rate=` or `scale=` (its mean)."""

    support = NON_NEGATIVE

    def __init__(self, *, rate: Any = None, scale: Any = None) -> None:
        super().__init__(**self.one_of(rate=rate, scale=scale))

    def formula(self, x: Expr) -> Expr:
        return log(self.rate) - self.rate * x

    def draw(self, noise: Noise) -> Expr:
        return -log(noise.uniform()) / self.rate

    def centre(self) -> Expr:
        return 1 / self.rate


class Gamma(_Rated):
    """The gamma distribution, with `rate=` or `scale=`. Its mean is shape / rate."""

    support = POSITIVE

    def __init__(self, shape: Any, *, rate: Any = None, scale: Any = None) -> None:
        super().__init__(shape=shape, **self.one_of(rate=rate, scale=scale))

    def formula(self, x: Expr) -> Expr:
        shape = self["shape"]
        return shape * log(self.rate) - log_gamma(shape) + (shape - 1) * log(x) - self.rate * x

    def draw(self, noise: Noise) -> Expr:
        return exp(noise.log_gamma(self["shape"])) / self.rate

    def centre(self) -> Expr:
        return self["shape"] / self.rate


class InverseGamma(Distribution):
    """The reciprocal of Gamma(shape, rate=scale)."""

    domains = {"shape": POSITIVE, "scale": POSITIVE}
    support = POSITIVE

    def __init__(self, shape: Any, *, scale: Any) -> None:
        super().__init__(shape=shape, scale=scale)

    def formula(self, x: Expr) -> Expr:
        shape, scale = self["shape"], self["scale"]
        return shape * log(scale) - log_gamma(shape) - (shape + 1) * log(x) - scale / x

    def draw(self, noise: Noise) -> Expr:
        return self["scale"] * exp(-noise.log_gamma(self["shape"]))

    def centre(self) -> Expr:
        return self["scale"] / self["shape"]
