"""The posteriors in NumPyro. Products are written `beta @ x.T`, the layout that XLA runs faster."""

from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jax.nn import softplus
from numpyro import deterministic, factor, sample

from . import inputs
from .inputs import Data, Effects


def tiny(d: Data) -> None:
    mean = d.x @ _normal("slope", 0, 1, 2) + _normal("effect", 0, 1, inputs.TINY_GROUPS)[d.group]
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
    mean = _normal("alpha", d.pmualpha, d.psalpha) + _normal("beta", d.pmubeta, d.psbeta) * d.x
    sample("y", dist.Normal(mean, _half_flat("sigma")), obs=d.y)


def diamonds(d: Data) -> None:
    x = inputs.diamonds_design(d)
    mean = sample("intercept", dist.StudentT(3, 8, 10)) + _normal("b", 0, 1, x.shape[1]) @ x.T
    sigma = sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    sample("y", dist.Normal(mean, sigma), obs=d.Y)


def autoregression(d: Data) -> None:
    mean = _normal("alpha", 0, 10) + _normal("beta", 0, 10, d.K) @ inputs.autoregression_design(d).T
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfCauchy(2.5))), obs=d.y[d.K :])


def wells(d: Data) -> None:
    logit = _flat("alpha") + _flat("beta", 6) @ inputs.wells_design(d).T
    sample("y", dist.Bernoulli(logits=logit), obs=d.switched)


def dugongs(d: Data) -> None:
    mean = _normal("alpha", 0, 1000) - _normal("beta", 0, 1000) * sample("lambda", dist.Uniform(0.5, 1)) ** d.x
    sample("y", dist.Normal(mean, sample("tau", dist.Gamma(1e-4, 1e-4)) ** -0.5), obs=d.Y)


def rats(d: Data, effects: Effects) -> None:
    age, weight = inputs.rats_panel(d)
    alpha, beta = (
        effects(name, _normal(f"mu_{name}", 0, 100), _half_flat(f"sigma_{name}"), d.N) for name in ("alpha", "beta")
    )
    sample("y", dist.Normal(alpha + beta * age, _half_flat("sigma_y")), obs=weight)


def schools(d: Data, effects: Effects) -> None:
    theta = effects("theta", _normal("mu", 0, 5), sample("tau", dist.HalfCauchy(5)), d.J)
    sample("y", dist.Normal(theta, d.sigma), obs=d.y)


def radon(d: Data, effects: Effects) -> None:
    alpha, beta = (
        effects(name, _normal(f"mu_{name}", 0, 10), sample(f"sigma_{name}", dist.HalfNormal(1)), d.J)[d.county_idx - 1]
        for name in ("alpha", "beta")
    )
    sample("y", dist.Normal(alpha + beta * d.floor_measure, sample("sigma_y", dist.HalfNormal(1))), obs=d.log_radon)


def seeds(d: Data, effects: Effects) -> None:
    sigma = deterministic("sigma", sample("tau", dist.Gamma(1e-3, 1e-3)) ** -0.5)
    logit = _normal("alpha", 0, 1000, 4) @ inputs.seeds_design(d).T + effects("b", 0, sigma, d.I)
    sample("y", dist.Binomial(d.N, logits=logit), obs=d.n)


def surgical(d: Data, effects: Effects) -> None:
    sigma = deterministic("sigma", sample("precision", dist.Gamma(1e-3, 1e-3)) ** -0.5)
    sample("y", dist.Binomial(d.n, logits=effects("b", _normal("mu", 0, 1000), sigma, d.N)), obs=d.r)


def peregrines(d: Data, effects: Effects) -> None:
    # The coefficients' bounds are over a hundred posterior sds away, and would only make for wild starts.
    trend = _flat("alpha") + _flat("beta", 3) @ inputs.peregrines_design(d).T
    sample("y", dist.Poisson(jnp.exp(trend + effects("eps", 0, _uniform("sigma", 5), d.n))), obs=d.C)


def irt(d: Data, effects: Effects) -> None:
    theta = effects("theta", 0, sample("sigma_theta", dist.HalfCauchy(2)), d.J)
    a = jnp.exp(effects("log_a", 0, sample("sigma_a", dist.HalfCauchy(2)), d.I))
    b = effects("b", _normal("mu_b", 0, 5), sample("sigma_b", dist.HalfCauchy(2)), d.I)
    sample("y", dist.Bernoulli(logits=a[:, None] * (theta - b[:, None])), obs=d.y)


def election(d: Data, effects: Effects) -> None:
    logit = _normal("beta", 0, 100, 5) @ inputs.election_design(d).T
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


def centred(name: str, mean: Any, sd: Any, size: int) -> Any:
    return _normal(name, mean, sd, size)


def noncentred(name: str, mean: Any, sd: Any, size: int) -> Any:
    return deterministic(name, mean + sd * _normal(f"{name}_z", 0, 1, size))


def _uniform(name: str, upper: float) -> Any:
    return sample(name, dist.Uniform(0, upper))


def _normal(name: str, mean: Any, sd: Any, *shape: int) -> Any:
    return sample(name, dist.Normal(mean, sd).expand(shape))


def _flat(name: str, *shape: int) -> Any:
    return sample(name, dist.ImproperUniform(dist.constraints.real, (), shape))


def _half_flat(name: str) -> Any:
    return sample(name, dist.ImproperUniform(dist.constraints.positive, (), ()))
