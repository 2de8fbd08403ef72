"""The further models in NumPyro."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.nn import log_sigmoid, softplus
from jax.scipy.special import gammaln
from numpyro import deterministic, factor, sample

from ..adapters.inputs import Data, Effects
from ..adapters.numpyro_models import filtered, normal
from . import inputs


def breeding(d: Data) -> None:
    logit = normal("beta", 0, 100, 3) @ inputs.breeding(d).T
    factor("y", (d.C * logit - d.N * softplus(logit)).sum())


def rasch(d: Data, effects: Effects) -> None:
    logit = (
        effects("ability", 0, sample("spread", dist.HalfNormal(10)), d.N) - normal("difficulty", 0, 100, d.T)[:, None]
    )
    factor("y", -jnp.log(1 + jnp.exp((1 - 2 * inputs.answers(d)) * logit)).sum())


def shrubs(d: Data) -> None:
    mean = normal("beta", 0, 10, 7) @ inputs.shrubs(d).T
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(2))), obs=np.log(d.weight))


def party(d: Data) -> None:
    cuts = sample("cuts", dist.ImproperUniform(dist.constraints.ordered_vector, (), (6,)))
    eta = normal("beta", 0, 2, 8) @ inputs.voters(d).T
    edges, y = jnp.concatenate([jnp.array([-50.0]), cuts, jnp.array([50.0])]), d.partyid7 - 1
    widths = np.bincount(y) @ jnp.log(-jnp.expm1(-jnp.diff(edges)))
    factor("y", (log_sigmoid(edges[y + 1] - eta) + log_sigmoid(eta - edges[y])).sum() + widths - (cuts**2).sum() / 50)


def leaning(d: Data) -> None:
    eta = normal("alpha", 0, 5, 2)[:, None] + normal("beta", 0, 2, 8, 2).T @ inputs.voters(d).T
    chosen = inputs.leanings(d) == np.array([[1], [2]])
    factor("y", (chosen * eta).sum() - jnp.log(1 + jnp.exp(eta).sum(axis=0)).sum())


def robust_radon(d: Data, effects: Effects) -> None:
    county = effects("county", normal("mu", 0, 10), sample("spread", dist.HalfNormal(1)), d.J)
    mean = county[d.county_idx - 1] + normal("beta", 0, 10, 2) @ np.array([d.floor_measure, d.log_uppm])
    noise = dist.StudentT(sample("freedom", dist.Gamma(2, 0.1)), 0, sample("sigma", dist.HalfNormal(1)))
    factor("y", noise.log_prob(d.log_radon - mean).sum())


def overdispersed(d: Data) -> None:
    beta, r = normal("beta", 0, 5, 2), sample("dispersion", dist.Exponential(1))
    eta, (values, counts) = beta[0] + beta[1] * np.log(d.E), np.unique(d.y, return_counts=True)
    shared = counts @ gammaln(values + r) + d.N * (r * jnp.log(r) - gammaln(r))
    factor("y", shared + (d.y * eta - (d.y + r) * jnp.log(r + jnp.exp(eta))).sum())


def volatility(d: Data) -> None:
    step, memory = sample("step", dist.HalfNormal(1)), sample("memory", dist.Uniform(-1, 1))
    shocks = step * normal("z", 0, 1, d.T)
    h = deterministic("h", normal("level", 0, 2) + filtered(memory, shocks[0] / jnp.sqrt(1 - memory**2), shocks[1:]))
    factor("y", -0.5 * (h + (d.y - normal("mu", 0, 10)) ** 2 * jnp.exp(-h)).sum())


def top_coded(d: Data) -> None:
    (x, y), shape = inputs.earners(d), sample("shape", dist.HalfNormal(3))
    z = shape * (np.log(np.minimum(y, inputs.TOP_CODE)) - normal("beta", 0, 5, 3) @ x.T)
    factor("y", ((y < inputs.TOP_CODE) * (jnp.log(shape) + z) - jnp.exp(z)).sum())


def hospitals(d: Data) -> None:
    mean, weight = sample("mean", dist.Beta(1, 1)), sample("weight", dist.LogNormal(4, 1))
    sample(
        "y", dist.Binomial(d.n, sample("rate", dist.Beta(mean * weight, (1 - mean) * weight).expand([d.N]))), obs=d.r
    )
