"""Families on whole numbers."""

from typing import Any

from ppl.dsl.distributions.base import Distribution, Noise
from ppl.dsl.distributions.real import log_gamma
from ppl.dsl.expression import Expr, as_expr, call
from ppl.dsl.math import log, sigmoid, xlogy
from ppl.dsl.supports import BOUND, COUNT, NON_NEGATIVE, PROBABILITY, Support


class _Trials(Distribution):
    """Successes in trials whose chance is given as `p=` or as `logit=`."""

    domains = {"n": COUNT, "p": PROBABILITY, "logit": BOUND}

    @property
    def trials(self) -> Expr:
        return self.parameters.get("n", as_expr(1.0))

    @property
    def p(self) -> Expr:
        return self["p"] if "p" in self.parameters else sigmoid(self["logit"])

    @property
    def support(self) -> Support:
        return Support(0.0, self.trials, whole=True)

    def formula(self, x: Expr) -> Expr:
        p = self.p
        return xlogy(x, p) + xlogy(self.trials - x, 1 - p)

    def draw(self, noise: Noise) -> Expr:
        return noise.binomial(self.trials, self.p)


class Bernoulli(_Trials):
    """One trial: 1 with the chance given as `p=` or `logit=`, else 0."""

    def __init__(self, *, p: Any = None, logit: Any = None) -> None:
        super().__init__(**self.one_of(p=p, logit=logit))


class Binomial(_Trials):
    """The number of successes in `n` trials, with the chance given as `p=` or `logit=`."""

    def __init__(self, n: Any, *, p: Any = None, logit: Any = None) -> None:
        super().__init__(n=n, **self.one_of(p=p, logit=logit))

    def formula(self, x: Expr) -> Expr:
        n = self["n"]
        return super().formula(x) + (log_gamma(n + 1) - log_gamma(x + 1) - log_gamma(n - x + 1))


class Poisson(Distribution):
    """The Poisson distribution. A mean of 0 gives the count 0."""

    domains = {"mean": NON_NEGATIVE}
    support = COUNT

    def __init__(self, mean: Any) -> None:
        super().__init__(mean=mean)

    def formula(self, x: Expr) -> Expr:
        return xlogy(x, self["mean"]) - self["mean"] - log_gamma(x + 1)

    def draw(self, noise: Noise) -> Expr:
        return noise.poisson(self["mean"])

    def centre(self) -> Expr:
        return self["mean"]


class DiscreteUniform(Distribution):
    """Each whole number from `lower` to `upper`, both included, with the same chance."""

    def __init__(self, lower: Any, upper: Any) -> None:
        super().__init__(lower=lower, upper=upper)

    @property
    def support(self) -> Support:
        return Support(self["lower"], self["upper"], whole=True)

    def domain(self, name: str) -> Support:
        return Support(self["lower"] if name == "upper" else None, whole=True)

    def formula(self, x: Expr) -> Expr:
        return -log(self["upper"] - self["lower"] + 1)

    def draw(self, noise: Noise) -> Expr:
        return self["lower"] + call("floor", (self["upper"] - self["lower"] + 1) * noise.uniform())
