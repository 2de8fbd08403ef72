"""The further models in PyMC."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ..adapters.inputs import Data, Effects
from . import inputs


def breeding(d: Data) -> None:
    logit = pm.math.dot(inputs.breeding(d), pm.Normal("beta", 0, 100, shape=3))
    pm.Potential("y", (d.C * logit - d.N * pt.softplus(logit)).sum())


def rasch(d: Data, effects: Effects) -> None:
    logit = (
        effects("ability", 0, pm.HalfNormal("spread", 10), d.N) - pm.Normal("difficulty", 0, 100, shape=d.T)[:, None]
    )
    pm.Potential("y", -pt.softplus((1 - 2 * inputs.answers(d)) * logit).sum())


def shrubs(d: Data) -> None:
    mean = pm.math.dot(inputs.shrubs(d), pm.Normal("beta", 0, 10, shape=7))
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=np.log(d.weight))


def party(d: Data) -> None:
    cuts = pm.Normal("cuts", 0, 5, shape=6, transform=pm.distributions.transforms.ordered)
    eta = pm.math.dot(inputs.voters(d), pm.Normal("beta", 0, 2, shape=8))
    edges, y = pt.concatenate([[-50.0], cuts, [50.0]]), d.partyid7 - 1
    pm.Potential("y", pt.log(pt.sigmoid(edges[y + 1] - eta) - pt.sigmoid(edges[y] - eta)).sum())


def leaning(d: Data) -> None:
    eta = pm.Normal("alpha", 0, 5, shape=2) + pm.math.dot(inputs.voters(d), pm.Normal("beta", 0, 2, shape=(8, 2)))
    chosen = inputs.leanings(d)[:, None] == [1, 2]
    pm.Potential("y", (chosen * eta).sum() - pt.log(1 + pt.exp(eta).sum(axis=1)).sum())


def robust_radon(d: Data, effects: Effects) -> None:
    county = effects("county", pm.Normal("mu", 0, 10), pm.HalfNormal("spread", 1), d.J)
    beta, freedom = pm.Normal("beta", 0, 10, shape=2), pm.Gamma("freedom", alpha=2, beta=0.1)
    mean = county[d.county_idx - 1] + beta[0] * d.floor_measure + beta[1] * d.log_uppm
    pm.StudentT("y", nu=freedom, mu=mean, sigma=pm.HalfNormal("sigma", 1), observed=d.log_radon)


def overdispersed(d: Data) -> None:
    beta, r = pm.Normal("beta", 0, 5, shape=2), pm.Exponential("dispersion", 1)
    eta, (values, counts) = beta[0] + beta[1] * np.log(d.E), np.unique(d.y, return_counts=True)
    shared = (counts * pt.gammaln(values + r)).sum() + d.N * (r * pt.log(r) - pt.gammaln(r))
    pm.Potential("y", shared + (d.y * eta - (d.y + r) * pt.log(r + pt.exp(eta))).sum())


def top_coded(d: Data) -> None:
    (x, y), shape = inputs.earners(d), pm.HalfNormal("shape", 3)
    z = shape * (np.log(np.minimum(y, inputs.TOP_CODE)) - pm.math.dot(x, pm.Normal("beta", 0, 5, shape=3)))
    pm.Potential("y", ((y < inputs.TOP_CODE) * (pt.log(shape) + z) - pt.exp(z)).sum())


def hospitals(d: Data) -> None:
    mean, weight = pm.Beta("mean", 1, 1), pm.LogNormal("weight", 4, 1)
    pm.Binomial("y", d.n, p=pm.Beta("rate", mean * weight, (1 - mean) * weight, shape=d.N), observed=d.r)
