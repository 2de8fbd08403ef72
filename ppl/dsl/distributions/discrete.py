"""Families on whole numbers."""

from typing import Any

from ppl.dsl.distributions.base import Distribution, Noise
from ppl.dsl.expression import Expr, as_expr, call
from ppl.dsl.math import exp, log, logit, maximum, sigmoid, softplus, where, xlogy
from ppl.dsl.special import (
    log_complement,
    log_gamma,
    log_lower_beta,
    log_lower_gamma,
    log_rising_excess,
    log_upper_beta,
    log_upper_gamma,
    refined,
)
from ppl.dsl.supports import BOUND, COUNT, NON_NEGATIVE, POSITIVE, PROBABILITY, Support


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

    def log_cdf_formula(self, x: Expr) -> Expr:
        return log(1 - self.p)

    def log_survival_formula(self, x: Expr) -> Expr:
        return log(self.p)


class Binomial(_Trials):
    """The number of successes in `n` trials, with the chance given as `p=` or `logit=`."""

    def __init__(self, n: Any, *, p: Any = None, logit: Any = None) -> None:
        super().__init__(n=n, **self.one_of(p=p, logit=logit))

    def formula(self, x: Expr) -> Expr:
        return super().formula(x) + _log_choose(self["n"], x)

    def log_cdf_formula(self, x: Expr) -> Expr:
        return log_upper_beta(x + 1, self["n"] - x, logit(self.p))

    def log_survival_formula(self, x: Expr) -> Expr:
        return log_lower_beta(x + 1, self["n"] - x, logit(self.p))


def _log_choose(n: Expr, x: Expr) -> Expr:
    return log_gamma(n + 1) - log_gamma(x + 1) - log_gamma(n - x + 1)


class BetaBinomial(Distribution):
    """The number of successes in `n` trials that share one chance, drawn from Beta(a, b)."""

    domains = {"n": COUNT, "a": POSITIVE, "b": POSITIVE}

    def __init__(self, n: Any, a: Any, b: Any) -> None:
        super().__init__(n=n, a=a, b=b)

    @property
    def support(self) -> Support:
        return Support(0.0, self["n"], whole=True)

    def formula(self, x: Expr) -> Expr:
        n, a, b = self["n"], self["a"], self["b"]
        excess = log_rising_excess(a, x) + log_rising_excess(b, n - x) - log_rising_excess(a + b, n)
        return x * log(a) + (n - x) * log(b) - n * log(a + b) + excess + _log_choose(n, x)

    def draw(self, noise: Noise) -> Expr:
        return noise.binomial(self["n"], sigmoid(noise.log_gamma(self["a"]) - noise.log_gamma(self["b"])))

    def centre(self) -> Expr:
        return self["n"] * self["a"] / (self["a"] + self["b"])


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

    def log_cdf_formula(self, x: Expr) -> Expr:
        return log_upper_gamma(x + 1, self["mean"])

    def log_survival_formula(self, x: Expr) -> Expr:
        return log_lower_gamma(x + 1, self["mean"])


class NegativeBinomial(Distribution):
    """Counts with the variance mean + mean^2 / dispersion. It tends to the Poisson as `dispersion` grows."""

    domains = {"mean": NON_NEGATIVE, "dispersion": POSITIVE}
    support = COUNT

    def __init__(self, *, mean: Any, dispersion: Any) -> None:
        super().__init__(mean=mean, dispersion=dispersion)

    def _logit(self) -> Expr:
        return log(self["mean"]) - log(self["dispersion"])

    def formula(self, x: Expr) -> Expr:
        size = self["dispersion"]
        varying = xlogy(x, self["mean"]) - (x + size) * softplus(self._logit())
        return varying + log_rising_excess(size, x) - log_gamma(x + 1)

    def draw(self, noise: Noise) -> Expr:
        return noise.poisson(exp(noise.log_gamma(self["dispersion"]) + self._logit()))

    def centre(self) -> Expr:
        return self["mean"]

    def log_cdf_formula(self, x: Expr) -> Expr:
        return log_upper_beta(x + 1, self["dispersion"], self._logit())

    def log_survival_formula(self, x: Expr) -> Expr:
        return log_lower_beta(x + 1, self["dispersion"], self._logit())


class _Chance(Support):
    """Above 0 and at most 1."""

    def conditions(self, x: Expr) -> list[tuple[Expr, str, Any]]:
        return POSITIVE.conditions(x) + Support(None, 1.0).conditions(x)


class Geometric(Distribution):
    """The number of trials up to and including the first success: 1, 2, 3 and so on."""

    domains = {"p": _Chance(0.0, 1.0)}
    support = Support(1.0, whole=True)
    simple_survival = True

    def __init__(self, p: Any) -> None:
        super().__init__(p=p)

    def formula(self, x: Expr) -> Expr:
        return log(self["p"]) + xlogy(x - 1, 1 - self["p"])

    def draw(self, noise: Noise) -> Expr:
        return 1 + call("floor", log(noise.uniform()) / log(1 - self["p"]))

    def centre(self) -> Expr:
        return 1 / self["p"]

    def log_survival_formula(self, x: Expr) -> Expr:
        return x * log(1 - self["p"])

    def quantile(self, below: Expr, above: Expr) -> Expr:
        above = where(below < above, log_complement(below), above)
        return maximum(-call("floor", -above / log(1 - self["p"])), 1.0)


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

    def _tails(self, x: Expr) -> tuple[Expr, Expr]:
        return log(x - self["lower"] + 1) + self.formula(x), log(self["upper"] - x) + self.formula(x)

    def log_cdf_formula(self, x: Expr) -> Expr:
        return refined(*self._tails(x))

    def log_survival_formula(self, x: Expr) -> Expr:
        return refined(*self._tails(x)[::-1])
