"""Families on the whole real line."""

import math
from typing import Any

import numpy as np

from ppl.dsl.distributions import tails
from ppl.dsl.distributions.base import Distribution, Noise
from ppl.dsl.expression import Expr
from ppl.dsl.math import arctan2, exp, log, log1p, logit, logsumexp, minimum, normal_cdf, softplus, sqrt, tan, where
from ppl.dsl.special import (
    HALF_LOG_TWO_PI,
    LOG_HALF,
    log_complement,
    log_gamma,
    log_hazard_cdf,
    log_upper_beta,
    normal_quantile,
)
from ppl.dsl.supports import POSITIVE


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

    def standardised(self, x: Expr) -> Expr:
        loc, scale = self.location_and_scale()
        return (x - loc) / scale


class Symmetric(LocationScale):
    """One whose upper tail mirrors its lower one."""

    def standard_log_cdf(self, z: Expr) -> Expr:
        raise NotImplementedError

    def log_cdf_formula(self, x: Expr) -> Expr:
        return self.standard_log_cdf(self.standardised(x))

    def log_survival_formula(self, x: Expr) -> Expr:
        return self.standard_log_cdf(-self.standardised(x))

    def interval_formula(self, lower: Expr, upper: Expr) -> Expr:
        a, b = self.standardised(lower), self.standardised(upper)
        mirrored = a + b > 0
        near, far = self.standard_log_cdf(where(mirrored, -a, b)), self.standard_log_cdf(where(mirrored, -b, a))
        # Across a very short interval the tails cancel, and the density is flat.
        width = (upper - lower) / self.location_and_scale()[1]
        short = width * (1 + abs(a)) < 1e-5
        return where(short, self.standard_formula(0.5 * (a + b)) + log(width), tails.log_difference(near, far))


class _Invertible(Symmetric):
    def standard_quantile(self, log_p: Expr) -> Expr:
        """For a probability of at most a half."""
        raise NotImplementedError

    def quantile(self, below: Expr, above: Expr) -> Expr:
        loc, scale = self.location_and_scale()
        return loc + scale * where(below < above, 1.0, -1.0) * self.standard_quantile(minimum(below, above))


class Normal(_Invertible):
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

    def standard_log_cdf(self, z: Expr) -> Expr:
        return log(normal_cdf(z))

    def standard_quantile(self, log_p: Expr) -> Expr:
        return normal_quantile(log_p)


class StudentT(Symmetric):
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

    def standard_log_cdf(self, z: Expr) -> Expr:
        df = self["df"]
        outer = log_upper_beta(0.5, 0.5 * df, 2 * log(abs(z)) - log(df)) + LOG_HALF
        # The logarithm of |z| has no slope at 0.
        central = log1p(2 * z * exp(self.standard_formula(0 * df))) + LOG_HALF
        return where(abs(z) < 1e-9, central, where(z < 0, outer, log_complement(outer)))


class Cauchy(_Invertible):
    """The Cauchy distribution."""

    def standard_formula(self, z: Expr) -> Expr:
        return -log1p(z**2) - math.log(math.pi)

    def standard_draw(self, noise: Noise) -> Expr:
        return tan(math.pi * (noise.uniform() - 0.5))

    def standard_log_cdf(self, z: Expr) -> Expr:
        outer = arctan2(1, where(z < 0, -z, z)) / math.pi
        return where(z < 0, log(outer), log1p(-outer))

    def standard_quantile(self, log_p: Expr) -> Expr:
        return -1 / tan(math.pi * exp(log_p))


class Laplace(_Invertible):
    """The double exponential distribution."""

    def standard_formula(self, z: Expr) -> Expr:
        return -abs(z) - math.log(2)

    def standard_draw(self, noise: Noise) -> Expr:
        return log(noise.uniform()) - log(noise.uniform())

    def standard_log_cdf(self, z: Expr) -> Expr:
        return where(z < 0, z + LOG_HALF, log1p(-0.5 * exp(-z)))

    def standard_quantile(self, log_p: Expr) -> Expr:
        return log_p - LOG_HALF


class Logistic(_Invertible):
    """The logistic distribution."""

    def standard_formula(self, z: Expr) -> Expr:
        return -softplus(z) - softplus(-z)

    def standard_draw(self, noise: Noise) -> Expr:
        return logit(noise.uniform())

    def standard_log_cdf(self, z: Expr) -> Expr:
        return -softplus(-z)

    def standard_quantile(self, log_p: Expr) -> Expr:
        return log_p - log_complement(log_p)


class Gumbel(LocationScale):
    """The distribution of maxima, whose long tail is on the right."""

    def standard_formula(self, z: Expr) -> Expr:
        return -z - exp(-z)

    def standard_draw(self, noise: Noise) -> Expr:
        return -log(-log(noise.uniform()))

    def log_cdf_formula(self, x: Expr) -> Expr:
        return -exp(-self.standardised(x))

    def log_survival_formula(self, x: Expr) -> Expr:
        return log_hazard_cdf(-self.standardised(x))

    def quantile(self, below: Expr, above: Expr) -> Expr:
        return self["loc"] - self["scale"] * log_hazard(above, below)


def log_hazard(below: Expr, above: Expr) -> Expr:
    """log(-above), from whichever of two complementary log probabilities is exact."""
    return where(below < -37, below, log(-where(below < above, log_complement(below), above)))


# A double exponential rule for an integrand that falls from 0 at a rate of about 1.
_STEPS = np.arange(-22, 27) / 6.25
_DISTANCES = np.exp(_STEPS - np.exp(-_STEPS))
_LOG_WEIGHTS = np.log(_DISTANCES * (1 + np.exp(-_STEPS)) / 6.25)


class SkewNormal(LocationScale):
    """Azzalini's skew normal distribution. A positive `alpha=` leans it to the right, and 0 gives the normal."""

    def __init__(self, loc: Any = 0.0, scale: Any = 1.0, *, alpha: Any) -> None:
        Distribution.__init__(self, loc=loc, scale=scale, alpha=alpha)

    def standard_formula(self, z: Expr) -> Expr:
        return _skewed(z, self["alpha"])

    def standard_draw(self, noise: Noise) -> Expr:
        return (self["alpha"] * abs(noise.normal()) + noise.normal()) / sqrt(1 + self["alpha"] ** 2)

    def log_cdf_formula(self, x: Expr) -> Expr:
        z = self.standardised(x)
        return where(z < 0, self._outer(z), log_complement(self._outer(z)))

    def log_survival_formula(self, x: Expr) -> Expr:
        z = self.standardised(x)
        return where(z < 0, log_complement(self._outer(z)), self._outer(z))

    def _outer(self, z: Expr) -> Expr:
        """The tail beyond z, away from 0. The thin tail is integrated, and the two add up to twice the normal's."""
        side = where(z < 0, 1.0, -1.0)
        z, alpha = side * z, side * self["alpha"]
        size = where(alpha < 0, -alpha, alpha)
        length = 1 / (2 * sqrt(1 + size**2) - z * (1 + size**2))
        nodes = (-1, *[1] * length.ndim)
        terms = _skewed(z - length * _DISTANCES.reshape(nodes), size) + _LOG_WEIGHTS.reshape(nodes)
        thin = logsumexp(terms, 0) + log(length)
        return where(alpha < 0, tails.log_difference(log(normal_cdf(z)) - LOG_HALF, thin), thin)


def _skewed(z: Expr, alpha: Expr) -> Expr:
    return -0.5 * z**2 + log(normal_cdf(alpha * z)) - (HALF_LOG_TWO_PI + LOG_HALF)
