"""Families on the positive reals."""

import math
from typing import Any

from ppl.dsl.distributions.base import Distribution, Noise
from ppl.dsl.distributions.real import Cauchy, Normal, StudentT, log_hazard
from ppl.dsl.expression import Expr
from ppl.dsl.math import arctan2, erf, exp, log, log1p, normal_cdf, tan, where
from ppl.dsl.special import (
    LOG_HALF,
    log_gamma,
    log_hazard_cdf,
    log_lower_beta,
    log_lower_gamma,
    log_upper_beta,
    log_upper_gamma,
    refined,
)
from ppl.dsl.supports import NON_NEGATIVE, POSITIVE, Support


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

    def log_cdf_formula(self, x: Expr) -> Expr:
        z = x / self["scale"]
        return where(z < 1, log(erf(z * math.sqrt(0.5))), log1p(-2 * normal_cdf(-z)))

    def log_survival_formula(self, x: Expr) -> Expr:
        z = x / self["scale"]
        return where(z < 1, log1p(-erf(z * math.sqrt(0.5))), log(normal_cdf(-z)) - LOG_HALF)

    def quantile(self, below: Expr, above: Expr) -> Expr:
        near_zero = self["scale"] * math.sqrt(math.pi / 2) * exp(below)
        return where(below < -12, near_zero, self.whole().quantile(0 * above, above + LOG_HALF))


class HalfCauchy(_Half):
    """The absolute value of Cauchy(0, scale)."""

    def whole(self) -> Distribution:
        return Cauchy(0.0, self["scale"])

    def log_cdf_formula(self, x: Expr) -> Expr:
        return refined(*self._tails(x))

    def log_survival_formula(self, x: Expr) -> Expr:
        return refined(*self._tails(x)[::-1])

    def quantile(self, below: Expr, above: Expr) -> Expr:
        return self["scale"] * where(
            below < above, tan(exp(below) * (math.pi / 2)), 1 / tan(exp(above) * (math.pi / 2))
        )

    def _tails(self, x: Expr) -> tuple[Expr, Expr]:
        return log(arctan2(x, self["scale"]) * (2 / math.pi)), log(arctan2(self["scale"], x) * (2 / math.pi))


class HalfStudentT(_Half):
    """The absolute value of StudentT(df, 0, scale)."""

    def __init__(self, df: Any, scale: Any = 1.0) -> None:
        Distribution.__init__(self, df=df, scale=scale)

    def whole(self) -> Distribution:
        return StudentT(self["df"], 0.0, self["scale"])

    def log_cdf_formula(self, x: Expr) -> Expr:
        return log_lower_beta(0.5, 0.5 * self["df"], 2 * log(x / self["scale"]) - log(self["df"]))

    def log_survival_formula(self, x: Expr) -> Expr:
        return log_upper_beta(0.5, 0.5 * self["df"], 2 * log(x / self["scale"]) - log(self["df"]))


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

    def log_cdf_formula(self, x: Expr) -> Expr:
        return Normal(self["mu"], self["sigma"]).log_cdf_formula(log(x))

    def log_survival_formula(self, x: Expr) -> Expr:
        return Normal(self["mu"], self["sigma"]).log_survival_formula(log(x))

    def quantile(self, below: Expr, above: Expr) -> Expr:
        return exp(Normal(self["mu"], self["sigma"]).quantile(below, above))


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

    def log_cdf_formula(self, x: Expr) -> Expr:
        return log_hazard_cdf(log(self.rate) + log(x))

    def log_survival_formula(self, x: Expr) -> Expr:
        return -self.rate * x

    def quantile(self, below: Expr, above: Expr) -> Expr:
        return exp(log_hazard(below, above)) / self.rate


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

    def log_cdf_formula(self, x: Expr) -> Expr:
        return log_lower_gamma(self["shape"], self.rate * x)

    def log_survival_formula(self, x: Expr) -> Expr:
        return log_upper_gamma(self["shape"], self.rate * x)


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

    def log_cdf_formula(self, x: Expr) -> Expr:
        return log_upper_gamma(self["shape"], self["scale"] / x)

    def log_survival_formula(self, x: Expr) -> Expr:
        return log_lower_gamma(self["shape"], self["scale"] / x)


class Weibull(Distribution):
    """The Weibull distribution, whose survival function is exp(-(x / scale)^shape)."""

    domains = {"shape": POSITIVE, "scale": POSITIVE}
    support = POSITIVE

    def __init__(self, shape: Any, *, scale: Any) -> None:
        super().__init__(shape=shape, scale=scale)

    def _log_hazard(self, x: Expr) -> Expr:
        return self["shape"] * (log(x) - log(self["scale"]))

    def formula(self, x: Expr) -> Expr:
        return self._log_hazard(x) - exp(self._log_hazard(x)) + log(self["shape"]) - log(x)

    def draw(self, noise: Noise) -> Expr:
        return self["scale"] * exp(log(-log(noise.uniform())) / self["shape"])

    def centre(self) -> Expr:
        return self["scale"]

    def log_cdf_formula(self, x: Expr) -> Expr:
        return log_hazard_cdf(self._log_hazard(x))

    def log_survival_formula(self, x: Expr) -> Expr:
        return -exp(self._log_hazard(x))

    def quantile(self, below: Expr, above: Expr) -> Expr:
        return self["scale"] * exp(log_hazard(below, above) / self["shape"])


class Pareto(Distribution):
    """The Pareto distribution, whose values are at least `scale` and whose survival function is (scale / x)^shape."""

    domains = {"shape": POSITIVE, "scale": POSITIVE}

    def __init__(self, shape: Any, *, scale: Any) -> None:
        super().__init__(shape=shape, scale=scale)

    @property
    def support(self) -> Support:
        return Support(self["scale"])

    def formula(self, x: Expr) -> Expr:
        return log(self["shape"]) - log(x) - self["shape"] * (log(x) - log(self["scale"]))

    def draw(self, noise: Noise) -> Expr:
        return self["scale"] * exp(-log(noise.uniform()) / self["shape"])

    def centre(self) -> Expr:
        return self["scale"] * (1 + 1 / self["shape"])

    def log_survival_formula(self, x: Expr) -> Expr:
        return -self["shape"] * log1p((x - self["scale"]) / self["scale"])

    def quantile(self, below: Expr, above: Expr) -> Expr:
        return self["scale"] * exp(exp(log_hazard(below, above)) / self["shape"])
