"""Families on an interval."""

import math
from dataclasses import dataclass
from typing import Any

from ppl.dsl.axes import PLAIN
from ppl.dsl.distributions import tails
from ppl.dsl.distributions.base import Distribution, Noise
from ppl.dsl.expression import Expr, as_expr, call
from ppl.dsl.math import (
    arctan2,
    cos,
    exp,
    log,
    log1p,
    logit,
    maximum,
    minimum,
    sigmoid,
    sin,
    softplus,
    sqrt,
    tanh,
    where,
)
from ppl.dsl.special import log_add, log_gamma, log_lower_beta, log_scaled_bessel, log_upper_beta, refined
from ppl.dsl.supports import NON_NEGATIVE, POSITIVE, Mapped, Structured, Support
from ppl.ir.graph import Node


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


class _Even(_Interval):
    """A family that is uniform on some scale."""

    def __init__(self, lower: Any, upper: Any) -> None:
        super().__init__(lower=lower, upper=upper)

    def distance(self, low: Expr, high: Expr) -> Expr:
        raise NotImplementedError

    def _tails(self, x: Expr) -> tuple[Expr, Expr]:
        whole = log(self.distance(self["lower"], self["upper"]))
        return log(self.distance(self["lower"], x)) - whole, log(self.distance(x, self["upper"])) - whole

    def log_cdf_formula(self, x: Expr) -> Expr:
        return refined(*self._tails(x))

    def log_survival_formula(self, x: Expr) -> Expr:
        return refined(*self._tails(x)[::-1])


class Uniform(_Even):
    """The uniform distribution between finite bounds."""

    def distance(self, low: Expr, high: Expr) -> Expr:
        return high - low

    def formula(self, x: Expr) -> Expr:
        return -log(self["upper"] - self["lower"])

    def draw(self, noise: Noise) -> Expr:
        return self["lower"] + (self["upper"] - self["lower"]) * noise.uniform()

    def quantile(self, below: Expr, above: Expr) -> Expr:
        width = self["upper"] - self["lower"]
        return where(below < above, self["lower"] + width * exp(below), self["upper"] - width * exp(above))


class LogUniform(_Even):
    """The distribution between positive bounds whose logarithm is uniform."""

    def domain(self, name: str) -> Support:
        return POSITIVE if name == "lower" else super().domain(name)

    def distance(self, low: Expr, high: Expr) -> Expr:
        return where(high < 2 * low, log1p((high - low) / low), log(high) - log(low))

    def formula(self, x: Expr) -> Expr:
        return -log(x) - log(log(self["upper"]) - log(self["lower"]))

    def _of_logarithm(self) -> Uniform:
        return Uniform(log(self["lower"]), log(self["upper"]))

    def draw(self, noise: Noise) -> Expr:
        return minimum(maximum(exp(self._of_logarithm().draw(noise)), self["lower"]), self["upper"])

    def centre(self) -> Expr:
        return sqrt(self["lower"]) * sqrt(self["upper"])

    def quantile(self, below: Expr, above: Expr) -> Expr:
        return exp(self._of_logarithm().quantile(below, above))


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

    def log_cdf_formula(self, x: Expr) -> Expr:
        return log_lower_beta(self["a"], self["b"], logit(x))

    def log_survival_formula(self, x: Expr) -> Expr:
        return log_upper_beta(self["a"], self["b"], logit(x))


def _wrapped(angle: Expr) -> Expr:
    return angle - 2 * math.pi * call("floor", angle / (2 * math.pi) + 0.5)


@dataclass(frozen=True, eq=False)
class _Circle(Structured):
    """The angles from -pi to pi, cut open opposite `direction`, so that a peak at pi is not sampled as two."""

    name = "the circle"
    direction: Any = 0.0

    @property
    def is_interval(self) -> bool:
        return True

    def mapped(self, free: Node, lower: Node | None, upper: Node | None) -> Mapped:
        x, direction = (Expr("angle", node, (PLAIN,) * len(node.shape)) for node in (free, self.direction.node))
        value = _wrapped(direction + math.pi * tanh(0.5 * x))
        slope = math.log(2 * math.pi) - softplus(x) - softplus(-x)
        return Mapped(value.node, slope.node, logit(_wrapped(x - direction) / (2 * math.pi) + 0.5).node)


class VonMises(Distribution):
    """The von Mises distribution of an angle from -pi to pi, with mean direction `loc` and concentration `kappa`."""

    domains = {"kappa": NON_NEGATIVE}
    # Each proposal is accepted with a chance of at least 0.65.
    _PROPOSALS = 32

    def __init__(self, loc: Any, kappa: Any) -> None:
        super().__init__(loc=loc, kappa=kappa)

    @property
    def support(self) -> Support:
        known = self["loc"].node.known
        return _Circle(-math.pi, math.pi, direction=self["loc"]) if known else Support(-math.pi, math.pi)

    def formula(self, x: Expr) -> Expr:
        kappa = self["kappa"]
        return -2 * kappa * sin(0.5 * (x - self["loc"])) ** 2 - (log_scaled_bessel(kappa) + math.log(2 * math.pi))

    def centre(self) -> Expr:
        return _wrapped(self["loc"]) * (1.0 if self["loc"].node.known else 0.999)

    def integral(self, lower: Expr, upper: Expr) -> Expr:
        """On each side of its lowest point, the density has a single peak."""
        trough = _wrapped(self["loc"] + math.pi)
        inside = (lower < trough) & (trough < upper)
        first = tails.numerical(self, lower, where(inside, trough, upper))
        return where(inside, log_add(first, tails.numerical(self, trough, upper)), first)

    def draw(self, noise: Noise) -> Expr:
        """The first accepted proposal of Best and Fisher's wrapped Cauchy, in forms that hold at any concentration."""
        kappa, many = maximum(self["kappa"], 1e-100), noise.over((self._PROPOSALS, *noise.shape))
        # Their r is 1 + excess, and a proposal's cosine is 1 - drop.
        excess = 1 / (2 * kappa) + 1 / (2 * kappa * (sqrt(1 + 4 * kappa**2) + 2 * kappa))
        half = (many.uniform() - 0.5) * math.pi
        sine, cosine = sqrt(excess) * sin(half), sqrt(excess + 2) * cos(half)
        drop = 2 * sine**2 / (sine**2 + cosine**2)
        c = kappa * (excess + drop)
        accepted = log(many.uniform()) <= log(c) + 1 - c
        chosen = where(accepted & (accepted.cumsum(0) == 1), 2 * arctan2(sine, cosine), 0.0)
        return _wrapped(self["loc"] + chosen.sum(0))
