"""A model with every family and every operation. `python tests/storage/everything.py STEM` stores fits.

The fits in `fixtures` were made so, one for each format version. Never make one again, or change what it declares.
"""

import itertools
import sys

import numpy as np
import pandas as pd

import ppl
from ppl import linalg

ROWS = pd.DataFrame(
    {
        "site": ["north", "south/east", "north", "<west>", "south/east", "<west>"],
        "day": pd.to_datetime(["2026-01-02", "2026-01-01"] * 3),
        "height": [1.0, 2.0, 1.0, 4.0, 2.0, 4.0],
        "x": [0.5, -1.0, 2.0, 0.0, 1.5, -0.5],
        "dose": [0.2, np.nan, 0.7, 0.1, 0.9, 0.4],
        "treated": [True, False, True, True, False, False],
        "y": [1.2, 0.3, np.nan, 1.9, 2.2, 0.1],
        "unused": list("abcdef"),
    }
)


class Rayleigh(ppl.Distribution):
    domains = {"scale": ppl.Support(0, open=True)}
    support = ppl.Support(0, open=True)

    def __init__(self, scale):
        super().__init__(scale=scale)

    def formula(self, x):
        return ppl.log(x / self["scale"] ** 2) - 0.5 * (x / self["scale"]) ** 2

    def log_survival_formula(self, x):
        return -0.5 * (x / self["scale"]) ** 2

    def draw(self, noise):
        return self["scale"] * ppl.sqrt(2 * ppl.exp(noise.log_gamma(self["scale"] * 0 + 1)))


def families(a, s):
    """Each with a value that it can take."""
    p, pair, eye = ppl.sigmoid(a), ppl.stack([a, a + s]), np.eye(2)
    halves = [ppl.Normal(a, 1), ppl.Laplace(0, s)]
    return [
        *((family(a, s), 0.3) for family in (ppl.Cauchy, ppl.Laplace, ppl.Logistic, ppl.Gumbel, ppl.VonMises)),
        *((family(s), 0.7) for family in (ppl.HalfNormal, ppl.HalfCauchy, Rayleigh)),
        *((family(3, scale=s), 9.0) for family in (ppl.Gamma, ppl.InverseGamma, ppl.Weibull, ppl.Pareto)),
        *((family(4, s * eye), eye) for family in (ppl.Wishart, ppl.InverseWishart)),
        *((ppl.Normal(a, **{name: s}), 0.1) for name in ("sd", "variance", "precision")),
        *((ppl.MvNormal(pair, **{name: s * eye}), [0.1, 0.2]) for name in ("cov", "chol", "precision")),
        (ppl.StudentT(4, a, s), 0.2),
        (ppl.SkewNormal(a, s, alpha=2), 0.5),
        (ppl.HalfStudentT(4, s), 0.4),
        (ppl.LogNormal(a, s), 1.1),
        (ppl.Exponential(rate=s), 0.6),
        (ppl.Uniform(-1, 1 + s), 0.5),
        (ppl.LogUniform(0.1, 1 + s), 0.5),
        (ppl.Beta(s, 2), 0.3),
        (ppl.Bernoulli(logit=a), 1),
        (ppl.Binomial(5, p=p), 2),
        (ppl.Poisson(s), 1),
        (ppl.NegativeBinomial(mean=s, dispersion=2), 3),
        (ppl.BetaBinomial(5, s, 1), 2),
        (ppl.Geometric(p), 2),
        (ppl.Categorical(logit=pair), 1),
        (ppl.DiscreteUniform(0, 3), 2),
        (ppl.OrderedLogistic(a, [-1, 1]), 1),
        (ppl.MvStudentT(4, pair, scale=eye), [0.1, 0.2]),
        (ppl.Dirichlet(ppl.exp(pair)), [0.4, 0.6]),
        (ppl.Multinomial(3, p=ppl.softmax(pair)), [1, 2]),
        (ppl.LKJCholesky(2, eta=1 + s), [[1, 0], [0.6, 0.8]]),
        (ppl.ZeroSumNormal(s), [0.5, -0.5]),
        (ppl.GaussianRandomWalk(s, drift=a, initial=ppl.Normal(0, 2)), [0.1, 0.4, 0.2]),
        (ppl.AutoRegressive([0.5], s, mean=a), [0.1, 0.4, 0.2]),
        (ppl.Truncated(ppl.Normal(a, s), lower=0), 0.5),
        (ppl.Ordered(ppl.Normal(a, s)), [0.1, 0.9]),
        (ppl.Mixture([0.3, 0.7], halves), 0.2),
        (ppl.Mixture([0.3, 0.7], ppl.Normal(pair, 1)), 0.2),
        (ppl.ZeroInflated(p, ppl.Poisson(s)), 0),
        (ppl.HiddenMarkov([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], halves), [0.1, 0.5, -0.2]),
        (Rayleigh(s), ppl.between([0.5, 1.0], [0.5, np.inf])),
    ]


def operations(a, s, x):
    square = s * np.eye(2) + 0.1
    scalars = [ppl.exp, ppl.log, ppl.log1p, ppl.expm1, ppl.sqrt, ppl.abs, ppl.sin, ppl.cos, ppl.tan, ppl.tanh]
    return [
        *(function(s) for function in (*scalars, ppl.sigmoid, ppl.softplus, ppl.erf, ppl.gammaln, ppl.normal_cdf)),
        *(function(a, s) for function in (ppl.arctan2, ppl.minimum, ppl.maximum, ppl.xlogy, np.logaddexp)),
        *(function(a * x) for function in (ppl.sum, ppl.mean, ppl.cumsum, ppl.logsumexp, ppl.softmax)),
        *(function(square) for function in (linalg.cholesky, linalg.diag, np.linalg.inv, np.linalg.det, np.tril)),
        ppl.logit(ppl.sigmoid(a) / 2) - s**a + ppl.where((a < s) & (a != 1), -a, s // 2),
        ppl.concatenate([x[1:4:2] * a, (a * x)[[0, 2]]]).reshape(2, 2).T[..., None, 0],
        linalg.solve(square, [1.0, 2.0]) @ linalg.diag([a, s]),
        ppl.gp.matern(np.arange(3.0), nu=1.5, length=s),
        ppl.scan(lambda state, item: (0.5 * state[0] + a * item, state[1] + 1), (0.0, s), x)[0],
        ppl.ode(lambda t, y: [-s * y[0] + t], [1.0], [0.5, 1.0]),
        ppl.Gamma(2, rate=s).log_cdf(1.5) + Rayleigh(s).log_survival(1.0) + ppl.StudentT(1 + s).log_density(a),
        ppl.MvNormal(a, square).log_density([0.1, 0.2]) + ppl.Wishart(3, square).log_density(np.eye(2)),
    ]


def declare():
    m = ppl.Model()
    d = m.table(ROWS, dim="plot")
    site, day = d.group("site"), d.group("day")
    a, s = m.prior("a", ppl.Normal(0, 1)), m.prior("s", ppl.Uniform(0.5, 2))
    effect = m.prior("effect", ppl.Normal(a * site.column("height"), s), dims=site)
    shift = m.prior("shift", ppl.Normal(0, 1), dims=day)
    m.prior("../weights", ppl.Dirichlet([1, 2]), dims={"part": [10, 20]})
    m.prior("count", ppl.Poisson(3), shape=2)
    dose = m.observe("dose", ppl.Normal(0.5, 0.3), d["dose"], missing="impute")
    mean = m.derive("mean", effect[site] + shift[day] + a * ppl.standardize(d["x"]) + dose * d["treated"])
    m.observe("y", ppl.Normal(mean, s), d["y"], missing="skip")
    for k, (dist, value) in enumerate(families(a, s)):
        m.observe(f"family {k}", dist, value)
    for k, value in enumerate(operations(a, s, m.data("series", [0.3, -0.2, 0.8, 0.1]))):
        m.derive(f"operation {k}", value)
    m.derive("contrast", (effect["north"] - effect["<west>"]) * (site == "north"))
    m.potential("tilt", -0.1 * a**2)
    return m


def stop_streaming(path):
    """Leave an unfinished run of walkers, whose unknown is standard normal."""
    calls = itertools.count()

    def density(x):
        if next(calls) == 6000:
            raise KeyboardInterrupt
        return -0.5 * x @ x

    ppl.sample(density, [0.0], draws=1000, chains=2, method=ppl.Ensemble(walkers=6), seed=1, store=path, check=False)


if __name__ == "__main__":
    declare().fit(5, chains=2, seed=1, check=False).save(f"{sys.argv[1]}.zarr")
    stop_streaming(f"{sys.argv[1]}-unfinished.zarr")
