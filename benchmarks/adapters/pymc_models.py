"""The posteriors in PyMC. Each function declares its variables in the enclosing `pm.Model`."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from . import inputs
from .inputs import Data, Effects


def tiny(d: Data) -> None:
    mean = pm.math.dot(d.x, pm.Normal("slope", shape=2)) + pm.Normal("effect", shape=inputs.TINY_GROUPS)[d.group]
    pm.StudentT("y", nu=4, mu=mean, sigma=pm.HalfNormal("scale"), observed=d.y)


def schools_noncentred(d: Data) -> None:
    schools(d, noncentred)


def kidiq(d: Data) -> None:
    mean = pm.math.dot(inputs.kidiq_design(d), pm.Flat("beta", shape=4))
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=d.kid_score)


def earnings(d: Data) -> None:
    beta = pm.Flat("beta", shape=2)
    pm.Normal("y", beta[0] + beta[1] * d.height, pm.HalfFlat("sigma"), observed=d.earn)


def kilpisjarvi(d: Data) -> None:
    mean = pm.Normal("alpha", d.pmualpha, d.psalpha) + pm.Normal("beta", d.pmubeta, d.psbeta) * d.x
    pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=d.y)


def diamonds(d: Data) -> None:
    x = inputs.diamonds_design(d)
    mean = pm.StudentT("intercept", nu=3, mu=8, sigma=10) + pm.math.dot(x, pm.Normal("b", shape=x.shape[1]))
    pm.Normal("y", mean, pm.HalfStudentT("sigma", nu=3, sigma=10), observed=d.Y)


def autoregression(d: Data) -> None:
    beta = pm.Normal("beta", 0, 10, shape=d.K)
    mean = pm.Normal("alpha", 0, 10) + pm.math.dot(inputs.autoregression_design(d), beta)
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=d.y[d.K :])


def wells(d: Data) -> None:
    logit = pm.Flat("alpha") + pm.math.dot(inputs.wells_design(d), pm.Flat("beta", shape=6))
    pm.Bernoulli("y", logit_p=logit, observed=d.switched)


def dugongs(d: Data) -> None:
    mean = pm.Normal("alpha", 0, 1000) - pm.Normal("beta", 0, 1000) * pm.Uniform("lambda", 0.5, 1) ** d.x
    pm.Normal("y", mean, tau=pm.Gamma("tau", alpha=1e-4, beta=1e-4), observed=d.Y)


def rats(d: Data, effects: Effects) -> None:
    age, weight = inputs.rats_panel(d)
    alpha, beta = (
        effects(name, pm.Normal(f"mu_{name}", 0, 100), pm.HalfFlat(f"sigma_{name}"), d.N) for name in ("alpha", "beta")
    )
    pm.Normal("y", alpha + beta * age, pm.HalfFlat("sigma_y"), observed=weight)


def schools(d: Data, effects: Effects) -> None:
    theta = effects("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), d.J)
    pm.Normal("y", theta, d.sigma, observed=d.y)


def radon(d: Data, effects: Effects) -> None:
    alpha, beta = (
        effects(name, pm.Normal(f"mu_{name}", 0, 10), pm.HalfNormal(f"sigma_{name}", 1), d.J)[d.county_idx - 1]
        for name in ("alpha", "beta")
    )
    pm.Normal("y", alpha + beta * d.floor_measure, pm.HalfNormal("sigma_y", 1), observed=d.log_radon)


def seeds(d: Data, effects: Effects) -> None:
    sigma = pm.Deterministic("sigma", pm.Gamma("tau", alpha=1e-3, beta=1e-3) ** -0.5)
    fixed = pm.math.dot(inputs.seeds_design(d), pm.Normal("alpha", 0, 1000, shape=4))
    pm.Binomial("y", d.N, logit_p=fixed + effects("b", 0, sigma, d.I), observed=d.n)


def surgical(d: Data, effects: Effects) -> None:
    sigma = pm.Deterministic("sigma", pm.math.sqrt(pm.InverseGamma("variance", alpha=1e-3, beta=1e-3)))
    pm.Binomial("y", d.n, logit_p=effects("b", pm.Normal("mu", 0, 1000), sigma, d.N), observed=d.r)


def peregrines(d: Data, effects: Effects) -> None:
    # The coefficients' bounds are over a hundred posterior sds away, and would only make for wild starts.
    trend = pm.Flat("alpha") + pm.math.dot(inputs.peregrines_design(d), pm.Flat("beta", shape=3))
    pm.Poisson("y", pm.math.exp(trend + effects("eps", 0, pm.Uniform("sigma", 0, 5), d.n)), observed=d.C)


def irt(d: Data, effects: Effects) -> None:
    theta = effects("theta", 0, pm.HalfCauchy("sigma_theta", 2), d.J)
    a = pm.math.exp(effects("log_a", 0, pm.HalfCauchy("sigma_a", 2), d.I))
    b = effects("b", pm.Normal("mu_b", 0, 5), pm.HalfCauchy("sigma_b", 2), d.I)
    pm.Bernoulli("y", logit_p=a[:, None] * (theta - b[:, None]), observed=d.y)


def election(d: Data, effects: Effects) -> None:
    logit = pm.math.dot(inputs.election_design(d), pm.Normal("beta", 0, 100, shape=5))
    for factor in inputs.ELECTION_FACTORS:
        effect = effects(factor, 0, pm.Uniform(f"sigma_{factor}", 0, 100), getattr(d, f"n_{factor}"))
        logit += effect[getattr(d, factor) - 1]
    pm.Bernoulli("y", logit_p=logit, observed=d.y)


def capture(d: Data, effects: Effects) -> None:
    omega = pm.Uniform("omega", 0, 1)
    eps = effects("eps", pm.math.logit(pm.Uniform("mean_p", 0, 1)), pm.Uniform("sigma", 0, 5), d.M)
    alive = pm.math.log(omega) + d.y * eps - d.T * pm.math.log1pexp(eps)
    either = pm.math.where(d.y > 0, alive, pm.math.logaddexp(alive, pm.math.log(1 - omega)))
    pm.Potential("y", either.sum())
    pm.Deterministic("p_alive", pm.math.exp(alive - either))


def mixture(d: Data) -> None:
    mu = pm.Normal("mu", 0, 2, shape=2, transform=pm.distributions.transforms.ordered)
    sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
    # From the given start no density underflows, and adding them is faster than logaddexp.
    first, second = (
        weight / sigma[k] * pt.exp(-0.5 / sigma[k] ** 2 * (d.y - mu[k]) ** 2)
        for k, weight in enumerate((theta, 1 - theta))
    )
    pm.Potential("y", pt.log(first + second).sum())


def gp_regression(d: Data) -> None:
    cov = _squared_exponential(d) + pm.HalfNormal("sigma", 1) * np.eye(d.N)
    pm.MvNormal("y", np.zeros(d.N), cov=cov, observed=d.y)


def gp_counts(d: Data) -> None:
    root = pt.linalg.cholesky(_squared_exponential(d) + 1e-10 * np.eye(d.N))
    f = pm.Deterministic("f", root @ pm.Normal("z", shape=d.N))
    pm.Potential("k", (d.k * f - pt.exp(f)).sum())


def correlated_items(d: Data) -> None:
    mu, tau = pm.Normal("mu", 0, [1, 5], shape=2), pm.Exponential("tau", 0.1, shape=2)
    r = pm.Deterministic("correlation", 2 * pm.Beta("unit_correlation", 4, 4) - 1)  # LKJ(4) in two dimensions.
    log_a = pm.Normal("log_a", mu[0], tau[0], shape=d.I)
    b = pm.Normal("b", mu[1] + r * tau[1] / tau[0] * (log_a - mu[0]), tau[1] * pt.sqrt(1 - r**2), shape=d.I)
    pm.Deterministic("item", pt.stack([log_a, b], axis=1))
    logit = pt.exp(log_a)[:, None] * (pm.Normal("ability", shape=d.J) - b[:, None])
    pm.Potential("y", -pt.softplus((1 - 2 * inputs.answers(d)) * logit).sum())


def spatial(d: Data, effects: Effects) -> None:
    sigma, rho = pm.HalfNormal("sigma", 1), pm.Beta("rho", 0.5, 0.5)
    free = pm.Flat("free", shape=d.N)
    pm.Potential("neighbours", -0.5 * (((free[d.node1 - 1] - free[d.node2 - 1]) ** 2).sum() + free.sum() ** 2 / d.N))
    smooth = pm.Normal("beta0") + sigma * pt.sqrt(rho / d.scaling_factor) * inputs.with_narrow_mean(free, d.N)
    log_rate = effects("log_rate", smooth, sigma * pt.sqrt(1 - rho), d.N)
    pm.Potential("y", (d.y * log_rate - d.E * pt.exp(log_rate)).sum())


def centred(name: str, mean: Any, sd: Any, size: int) -> Any:
    return pm.Normal(name, mean, sd, shape=size)


def noncentred(name: str, mean: Any, sd: Any, size: int) -> Any:
    return pm.Deterministic(name, mean + sd * pm.Normal(f"{name}_z", shape=size))


def _squared_exponential(d: Data) -> Any:
    rho, alpha = pm.Gamma("rho", alpha=25, beta=4), pm.HalfNormal("alpha", 2)
    return alpha**2 * pt.exp(-0.5 / rho**2 * inputs.squared_gaps(d))
