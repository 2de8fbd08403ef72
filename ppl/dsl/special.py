"""Special functions that the families need, each written over the primitives and shown by its name."""

import math
from collections.abc import Callable
from functools import reduce, wraps
from typing import Any

import numpy as np

from ppl.dsl.expression import Expr, as_expr, call, make
from ppl.dsl.math import cos, exp, expm1, log, log1p, maximum, minimum, normal_cdf, softplus, sqrt, where, xlogy
from ppl.dsl.operations import Result, operation

LOG_HALF, HALF_LOG_TWO_PI = -math.log(2), 0.5 * math.log(2 * math.pi)
_DEFINITIONS: dict[str, Callable[..., Expr]] = {}


@operation("special")
def _special(*args: Expr, function: str) -> Result:
    value = _DEFINITIONS[function](*args)
    return value.node, value.axes


def _smooth(definition: Callable[..., Expr]) -> Callable[..., Expr]:
    """One step of an expression as written, so that its branches are neither displayed nor taken for jumps."""
    _DEFINITIONS[definition.__name__] = definition
    return wraps(definition)(lambda *args: make("special", *map(as_expr, args), function=definition.__name__))


def _polynomial(x: Expr, *coefficients: float) -> Expr:
    """Lowest power first."""
    return reduce(lambda total, c: total * x + c, coefficients[-2::-1], as_expr(coefficients[-1]))


def log_gamma(x: Any) -> Expr:
    """gammaln of an argument that the support keeps positive."""
    return call("log_gamma", x)


def ceil(x: Expr) -> Expr:
    return -call("floor", -x)


def log_add(a: Any, b: Any) -> Expr:
    return call("logaddexp", a, b)


@_smooth
def log_complement(x: Expr) -> Expr:
    """log(1 - exp(x)), and -inf where rounding has carried x past 0."""
    # Behind abs and the clamp, no rewrite turns either branch into the other.
    x = where(x > 0, 0.0, x)
    return where(x > LOG_HALF, log(abs(expm1(x))), log1p(-abs(exp(x))))


@_smooth
def refined(tail: Expr, other: Expr) -> Expr:
    """A log probability, taken from its complement where that is the smaller and so the more exact."""
    return where(other < tail, log_complement(other), tail)


@_smooth
def shown_as(exact: Expr, plain: Expr) -> Expr:
    """Of two forms of one quantity, the first is computed and the second displayed."""
    return exact


@_smooth
def log_hazard_cdf(log_hazard: Expr) -> Expr:
    """log(1 - exp(-exp(x))): the log CDF, from the logarithm of the cumulative hazard."""
    return where(log_hazard < -37, log_hazard, log_complement(-exp(log_hazard)))


@_smooth
def log_rising_excess(a: Expr, n: Expr) -> Expr:
    """log(gamma(a + n) / (gamma(a) a^n)), which tends to 0 as `a` grows while each gamma function is huge."""

    def stirling(z: Expr) -> Expr:
        return _polynomial((1 / z) ** 2, 1 / 12, -1 / 360, 1 / 1260, -1 / 1680) * (1 / z)

    series = (a + n - 0.5) * log1p(n / a) - n + (stirling(a + n) - stirling(a))
    return where(a < 30, log_gamma(a + n) - log_gamma(a) - n * log(a), series)


@_smooth
def log_beta(a: Expr, b: Expr) -> Expr:
    """The logarithm of the beta function, exact when one argument dwarfs the other."""
    small, large = where(a < b, a, b), where(a < b, b, a)
    return log_gamma(small) - small * log(large) - log_rising_excess(large, small)


def _gamma_tail(a: Expr, x: Expr) -> tuple[Expr, Expr]:
    """Whether the continued fraction is that of the upper tail, and the logarithm of its tail."""
    upper = x > a + 2
    return upper, xlogy(a, x) - x - log_gamma(a) - call("gamma_fraction", a, x, upper)


@_smooth
def log_lower_gamma(a: Expr, x: Expr) -> Expr:
    """The logarithm of the regularised lower incomplete gamma function."""
    upper, tail = _gamma_tail(a, x)
    return where(upper, log_complement(tail), tail)


@_smooth
def log_upper_gamma(a: Expr, x: Expr) -> Expr:
    """The logarithm of the regularised upper incomplete gamma function."""
    upper, tail = _gamma_tail(a, x)
    return where(upper, tail, log_complement(tail))


def _beta_tail(a: Expr, b: Expr, logit: Expr) -> tuple[Expr, Expr]:
    """As `_gamma_tail`. The point is given by its logit, which resolves both ends of the interval."""
    upper = exp(logit) * (b + 1) > a + 1
    fraction = call("beta_fraction", where(upper, b, a), where(upper, a, b), where(upper, -1.0, 1.0) * logit)
    return upper, -a * softplus(-logit) - b * softplus(logit) - log_beta(a, b) - fraction


@_smooth
def log_lower_beta(a: Expr, b: Expr, logit: Expr) -> Expr:
    """The logarithm of the regularised incomplete beta function at sigmoid(logit)."""
    upper, tail = _beta_tail(a, b, logit)
    return where(upper, log_complement(tail), tail)


@_smooth
def log_upper_beta(a: Expr, b: Expr, logit: Expr) -> Expr:
    """The logarithm of one minus that function."""
    upper, tail = _beta_tail(a, b, logit)
    return where(upper, tail, log_complement(tail))


@_smooth
def log_scaled_bessel(x: Expr) -> Expr:
    """log(I0(x) exp(-x)): the midpoint rule on its periodic integral, and past 50 its asymptotic series."""
    angles = (np.arange(32) + 0.5).reshape(-1, *[1] * x.ndim) * (math.pi / 32)
    terms = np.cumprod([1.0, *((2 * k - 1) ** 2 / (8 * k) for k in range(1, 11))]).tolist()
    series = log(_polynomial(1 / x, *terms)) - 0.5 * log(x) - HALF_LOG_TWO_PI
    return where(x < 50, log(exp(x * (cos(angles) - 1)).mean(0)), series)


@_smooth
def normal_quantile(log_p: Expr) -> Expr:
    """The standard normal value that has a probability of exp(log_p), at most a half, below it."""
    # Abramowitz and Stegun's 26.2.23 is right to 5e-4, and each step of Newton's method squares the error.
    t = sqrt(-2 * log_p)
    z = _polynomial(t, 2.515517, 0.802853, 0.010328) / _polynomial(t, 1.0, 1.432788, 0.189269, 0.001308) - t
    for _ in range(2):
        below = log(normal_cdf(z))
        # These bounds on the slope take over where the two squares cancel.
        slope = minimum(maximum(exp(-0.5 * z**2 - HALF_LOG_TWO_PI - below), -z), 0.8 - z)
        z = z - (below - log_p) / slope
    return z
