"""Ten more models in ppl, written as a user would. `moments` has their references."""

from typing import Any

import numpy as np

import ppl

from ..adapters.inputs import Data
from . import inputs


def breeding(m: Any, d: Data) -> None:
    beta = m.prior("beta", ppl.Normal(0, 100), shape=3)
    m.observe("broods", ppl.Binomial(d.N, logit=inputs.breeding(d) @ beta), d.C)


def rasch(m: Any, d: Data) -> None:
    difficulty = m.prior("difficulty", ppl.Normal(0, 100), shape=d.T)
    ability = m.prior("ability", ppl.Normal(0, m.prior("spread", ppl.HalfNormal(10))), shape=d.N)
    m.observe("correct", ppl.Bernoulli(logit=ability - difficulty[:, None]), inputs.answers(d))


def shrubs(m: Any, d: Data) -> None:
    mean = inputs.shrubs(d) @ m.prior("beta", ppl.Normal(0, 10), shape=7)
    m.observe("weight", ppl.LogNormal(mean, m.prior("sigma", ppl.HalfNormal(2))), d.weight)


def party(m: Any, d: Data) -> None:
    cuts = m.prior("cuts", ppl.Ordered(ppl.Normal(0, 5)), shape=6)
    eta = inputs.voters(d) @ m.prior("beta", ppl.Normal(0, 2), shape=8)
    m.observe("party", ppl.OrderedLogistic(eta, cuts), d.partyid7 - 1)


def leaning(m: Any, d: Data) -> None:
    eta = m.prior("alpha", ppl.Normal(0, 5), shape=2) + inputs.voters(d) @ m.prior(
        "beta", ppl.Normal(0, 2), shape=(8, 2)
    )
    m.observe("leaning", ppl.Categorical(logit=ppl.concatenate([np.zeros((d.N, 1)), eta], 1)), inputs.leanings(d))


def robust_radon(m: Any, d: Data) -> None:
    mu, spread = m.prior("mu", ppl.Normal(0, 10)), m.prior("spread", ppl.HalfNormal(1))
    county, beta = m.prior("county", ppl.Normal(mu, spread), shape=d.J), m.prior("beta", ppl.Normal(0, 10), shape=2)
    mean = county[d.county_idx - 1] + beta[0] * d.floor_measure + beta[1] * d.log_uppm
    noise = ppl.StudentT(m.prior("freedom", ppl.Gamma(2, rate=0.1)), mean, m.prior("sigma", ppl.HalfNormal(1)))
    m.observe("log_radon", noise, d.log_radon)


def overdispersed(m: Any, d: Data) -> None:
    beta, dispersion = m.prior("beta", ppl.Normal(0, 5), shape=2), m.prior("dispersion", ppl.Exponential(rate=1))
    mean = ppl.exp(beta[0] + beta[1] * np.log(d.E))
    m.observe("accidents", ppl.NegativeBinomial(mean=mean, dispersion=dispersion), d.y)


def volatility(m: Any, d: Data) -> None:
    level, step = m.prior("level", ppl.Normal(0, 2)), m.prior("step", ppl.HalfNormal(1))
    memory = m.prior("memory", ppl.Uniform(-1, 1))
    series = ppl.AutoRegressive([memory], step, mean=level, initial=ppl.Normal(level, step / ppl.sqrt(1 - memory**2)))
    m.observe("y", ppl.Normal(m.prior("mu", ppl.Normal(0, 10)), ppl.exp(m.prior("h", series, shape=d.T) / 2)), d.y)


def top_coded(m: Any, d: Data) -> None:
    x, y = inputs.earners(d)
    scale = ppl.exp(x @ m.prior("beta", ppl.Normal(0, 5), shape=3))
    known = ppl.between(np.minimum(y, inputs.TOP_CODE), np.where(y < inputs.TOP_CODE, y, np.inf))
    m.observe("earnings", ppl.Weibull(m.prior("shape", ppl.HalfNormal(3)), scale=scale), known)


def hospitals(m: Any, d: Data) -> None:
    mean, weight = m.prior("mean", ppl.Beta(1, 1)), m.prior("weight", ppl.LogNormal(4, 1))
    rate = m.prior("rate", ppl.Beta(mean * weight, (1 - mean) * weight), shape=d.N)
    m.observe("deaths", ppl.Binomial(d.n, p=rate), d.r)
