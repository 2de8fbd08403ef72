"""The posteriors in NumPyro. Products are written `beta @ x.T`, the layout that XLA runs faster."""

from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import checkpoint
from jax.lax import scan
from jax.nn import softplus
from numpyro import deterministic, factor, sample

from . import inputs
from .inputs import Data, Effects


def tiny(d: Data) -> None:
    mean = d.x @ normal("slope", 0, 1, 2) + normal("effect", 0, 1, inputs.TINY_GROUPS)[d.group]
    sample("y", dist.StudentT(4, mean, sample("scale", dist.HalfNormal(1))), obs=d.y)


def schools_noncentred(d: Data) -> None:
    schools(d, noncentred)


def kidiq(d: Data) -> None:
    mean = _flat("beta", 4) @ inputs.kidiq_design(d).T
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfCauchy(2.5))), obs=d.kid_score)


def earnings(d: Data) -> None:
    beta = _flat("beta", 2)
    sample("y", dist.Normal(beta[0] + beta[1] * d.height, _half_flat("sigma")), obs=d.earn)


def kilpisjarvi(d: Data) -> None:
    mean = normal("alpha", d.pmualpha, d.psalpha) + normal("beta", d.pmubeta, d.psbeta) * d.x
    sample("y", dist.Normal(mean, _half_flat("sigma")), obs=d.y)


def diamonds(d: Data) -> None:
    x = inputs.diamonds_design(d)
    mean = sample("intercept", dist.StudentT(3, 8, 10)) + normal("b", 0, 1, x.shape[1]) @ x.T
    sigma = sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    sample("y", dist.Normal(mean, sigma), obs=d.Y)


def autoregression(d: Data) -> None:
    mean = normal("alpha", 0, 10) + normal("beta", 0, 10, d.K) @ inputs.autoregression_design(d).T
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfCauchy(2.5))), obs=d.y[d.K :])


def wells(d: Data) -> None:
    logit = _flat("alpha") + _flat("beta", 6) @ inputs.wells_design(d).T
    sample("y", dist.Bernoulli(logits=logit), obs=d.switched)


def dugongs(d: Data) -> None:
    mean = normal("alpha", 0, 1000) - normal("beta", 0, 1000) * sample("lambda", dist.Uniform(0.5, 1)) ** d.x
    sample("y", dist.Normal(mean, sample("tau", dist.Gamma(1e-4, 1e-4)) ** -0.5), obs=d.Y)


def rats(d: Data, effects: Effects) -> None:
    age, weight = inputs.rats_panel(d)
    alpha, beta = (
        effects(name, normal(f"mu_{name}", 0, 100), _half_flat(f"sigma_{name}"), d.N) for name in ("alpha", "beta")
    )
    sample("y", dist.Normal(alpha + beta * age, _half_flat("sigma_y")), obs=weight)


def schools(d: Data, effects: Effects) -> None:
    theta = effects("theta", normal("mu", 0, 5), sample("tau", dist.HalfCauchy(5)), d.J)
    sample("y", dist.Normal(theta, d.sigma), obs=d.y)


def radon(d: Data, effects: Effects) -> None:
    alpha, beta = (
        effects(name, normal(f"mu_{name}", 0, 10), sample(f"sigma_{name}", dist.HalfNormal(1)), d.J)[d.county_idx - 1]
        for name in ("alpha", "beta")
    )
    sample("y", dist.Normal(alpha + beta * d.floor_measure, sample("sigma_y", dist.HalfNormal(1))), obs=d.log_radon)


def seeds(d: Data, effects: Effects) -> None:
    sigma = deterministic("sigma", sample("tau", dist.Gamma(1e-3, 1e-3)) ** -0.5)
    logit = normal("alpha", 0, 1000, 4) @ inputs.seeds_design(d).T + effects("b", 0, sigma, d.I)
    sample("y", dist.Binomial(d.N, logits=logit), obs=d.n)


def surgical(d: Data, effects: Effects) -> None:
    sigma = deterministic("sigma", sample("precision", dist.Gamma(1e-3, 1e-3)) ** -0.5)
    sample("y", dist.Binomial(d.n, logits=effects("b", normal("mu", 0, 1000), sigma, d.N)), obs=d.r)


def peregrines(d: Data, effects: Effects) -> None:
    # The coefficients' bounds are over a hundred posterior sds away, and would only make for wild starts.
    trend = _flat("alpha") + _flat("beta", 3) @ inputs.peregrines_design(d).T
    sample("y", dist.Poisson(jnp.exp(trend + effects("eps", 0, _uniform("sigma", 5), d.n))), obs=d.C)


def irt(d: Data, effects: Effects) -> None:
    theta = effects("theta", 0, sample("sigma_theta", dist.HalfCauchy(2)), d.J)
    a = jnp.exp(effects("log_a", 0, sample("sigma_a", dist.HalfCauchy(2)), d.I))
    b = effects("b", normal("mu_b", 0, 5), sample("sigma_b", dist.HalfCauchy(2)), d.I)
    sample("y", dist.Bernoulli(logits=a[:, None] * (theta - b[:, None])), obs=d.y)


def election(d: Data, effects: Effects) -> None:
    logit = normal("beta", 0, 100, 5) @ inputs.election_design(d).T
    for name in inputs.ELECTION_FACTORS:
        logit += effects(name, 0, _uniform(f"sigma_{name}", 100), getattr(d, f"n_{name}"))[getattr(d, name) - 1]
    sample("y", dist.Bernoulli(logits=logit), obs=d.y)


def capture(d: Data, effects: Effects) -> None:
    omega, mean_p = _uniform("omega", 1), _uniform("mean_p", 1)
    eps = effects("eps", jnp.log(mean_p / (1 - mean_p)), _uniform("sigma", 5), d.M)
    alive = jnp.log(omega) + d.y * eps - d.T * softplus(eps)
    either = jnp.where(d.y > 0, alive, jnp.logaddexp(alive, jnp.log1p(-omega)))
    factor("y", either.sum())
    deterministic("p_alive", jnp.exp(alive - either))


def mixture(d: Data) -> None:
    mu, sigma = _ordered("mu", dist.constraints.ordered_vector, 0, 2), sample("sigma", dist.HalfNormal(2).expand([2]))
    theta = sample("theta", dist.Beta(5, 5))
    # From the given start no density underflows, and adding them is faster than logaddexp.
    first, second = (
        weight / sigma[k] * jnp.exp(-0.5 / sigma[k] ** 2 * (d.y - mu[k]) ** 2)
        for k, weight in enumerate((theta, 1 - theta))
    )
    factor("y", jnp.log(first + second).sum())


def garch(d: Data) -> None:
    mu, alpha0, alpha1 = _flat("mu"), _half_flat("alpha0"), _uniform("alpha1", 1)
    beta1 = deterministic("beta1", (1 - alpha1) * _uniform("share", 1))
    factor("jacobian", jnp.log1p(-alpha1))
    squares = (d.y - mu) ** 2
    variance = filtered(beta1, d.sigma1**2, alpha0 + alpha1 * squares[:-1])
    factor("y", -0.5 * (jnp.log(variance) + squares / variance).sum())


def arma(d: Data) -> None:
    mu, phi, theta = normal("mu", 0, 10), normal("phi", 0, 2), normal("theta", 0, 2)
    errors = filtered(-theta, d.y[0] - mu - phi * mu, d.y[1:] - mu - phi * d.y[:-1])
    sample("y", dist.Normal(0, sample("sigma", dist.HalfCauchy(2.5))), obs=errors)


def hmm(d: Data) -> None:
    stay = sample("stay", dist.Uniform(0, 1).expand([2]))
    deterministic("transition", jnp.array([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]]))
    mu = _ordered("mu", dist.constraints.positive_ordered_vector, jnp.array([3, 10]), 1)
    first, second = (-0.5 * (d.y - mu[k]) ** 2 for k in range(2))
    ratio = jnp.exp(first - second)

    # With two states the forward algorithm carries one number: the first state's probability, before each row.
    def step(p: Any, ratio: Any) -> tuple[Any, Any]:
        return (stay[0] * p * ratio + (1 - stay[1]) * (1 - p)) / (p * ratio + (1 - p)), p

    # Recomputing in the reverse pass keeps the loop small enough for XLA to compile it whole.
    _, p = scan(checkpoint(step, prevent_cse=False), 0.5, ratio)
    factor("y", (second + jnp.log(p * ratio + (1 - p))).sum())


def gp_regression(d: Data) -> None:
    cov = _squared_exponential(d) + sample("sigma", dist.HalfNormal(1)) * jnp.eye(d.N)
    sample("y", dist.MultivariateNormal(0, cov), obs=d.y)


def gp_counts(d: Data) -> None:
    root = jnp.linalg.cholesky(_squared_exponential(d) + 1e-10 * jnp.eye(d.N))
    f = deterministic("f", root @ normal("z", 0, 1, d.N))
    factor("k", (d.k * f - jnp.exp(f)).sum())


def correlated_items(d: Data) -> None:
    mu, tau = normal("mu", 0, jnp.array([1, 5]), 2), sample("tau", dist.Exponential(0.1).expand([2]))
    r = deterministic("correlation", 2 * sample("unit_correlation", dist.Beta(4, 4)) - 1)  # LKJ(4) in two dimensions.
    log_a = normal("log_a", mu[0], tau[0], d.I)
    b = normal("b", mu[1] + r * tau[1] / tau[0] * (log_a - mu[0]), tau[1] * jnp.sqrt(1 - r**2), d.I)
    deterministic("item", jnp.stack([log_a, b], axis=1))
    logit = jnp.exp(log_a)[:, None] * (normal("ability", 0, 1, d.J) - b[:, None])
    factor("y", -jnp.log(1 + jnp.exp((1 - 2 * inputs.answers(d)) * logit)).sum())


def spatial(d: Data, effects: Effects) -> None:
    sigma, rho = sample("sigma", dist.HalfNormal(1)), sample("rho", dist.Beta(0.5, 0.5))
    free = _flat("free", d.N)
    factor("neighbours", -0.5 * (((free[d.node1 - 1] - free[d.node2 - 1]) ** 2).sum() + free.sum() ** 2 / d.N))
    smooth = normal("beta0", 0, 1) + sigma * jnp.sqrt(rho / d.scaling_factor) * inputs.with_narrow_mean(free, d.N)
    log_rate = effects("log_rate", smooth, sigma * jnp.sqrt(1 - rho), d.N)
    factor("y", (d.y * log_rate - d.E * jnp.exp(log_rate)).sum())


def centred(name: str, mean: Any, sd: Any, size: int) -> Any:
    return normal(name, mean, sd, size)


def noncentred(name: str, mean: Any, sd: Any, size: int) -> Any:
    return deterministic(name, mean + sd * normal(f"{name}_z", 0, 1, size))


def filtered(weight: Any, first: Any, shocks: Any) -> Any:
    """The series from `first` in which each value is `weight` times the last, plus a shock."""
    _, series = scan(lambda last, shock: (weight * last + shock, last), first, jnp.append(shocks, 0))
    return series


def _squared_exponential(d: Data) -> Any:
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    return alpha**2 * jnp.exp(-0.5 / rho**2 * inputs.squared_gaps(d))


def _ordered(name: str, constraint: Any, mean: Any, sd: float) -> Any:
    pair = sample(name, dist.ImproperUniform(constraint, (), (2,)))
    factor(f"{name}_prior", dist.Normal(mean, sd).log_prob(pair).sum())
    return pair


def _uniform(name: str, upper: float) -> Any:
    return sample(name, dist.Uniform(0, upper))


def normal(name: str, mean: Any, sd: Any, *shape: int) -> Any:
    return sample(name, dist.Normal(mean, sd).expand(shape))


def _flat(name: str, *shape: int) -> Any:
    return sample(name, dist.ImproperUniform(dist.constraints.real, (), shape))


def _half_flat(name: str) -> Any:
    return sample(name, dist.ImproperUniform(dist.constraints.positive, (), ()))
