"""Simulation-based calibration (Talts et al. 2018) of default fits. `make calibrate` runs it at length.

Each model draws its unknowns and its data with NumPy, and is then declared in ppl. If the fits are right, the truth is
uniformly ranked among the draws. The log likelihood is ranked too, which catches a fit that ignores the data.
"""

import sys

import numpy as np
from scipy import special, stats

import ppl
from tests.backend.kernels.scores import LIMIT

GROUP, X = np.repeat(np.arange(6), [1, 2, 3, 5, 8, 11]), np.linspace(-1.5, 1.5, 30)
RANKED = 99


def multilevel(rng, m):
    """A Gaussian block is integrated out."""
    truth = {"mean": rng.normal(), "spread": abs(rng.normal()), "noise": rng.lognormal(0, 0.5)}
    truth["effect"] = rng.normal(truth["mean"], truth["spread"], 6)
    y = rng.normal(truth["effect"][GROUP], truth["noise"])
    effect = m.prior(
        "effect", ppl.Normal(m.prior("mean", ppl.Normal(0, 1)), m.prior("spread", ppl.HalfNormal(1))), shape=6
    )
    m.observe("y", ppl.Normal(effect[GROUP], m.prior("noise", ppl.LogNormal(0, 0.5))), y)
    return truth, lambda p: stats.norm.logpdf(y, p["effect"][GROUP], p["noise"]).sum()


def logistic(rng, m):
    """Independent proposals."""
    truth = {"beta": rng.normal(0, 1.5, 2)}
    y = rng.random(30) < special.expit(truth["beta"][0] + truth["beta"][1] * X)
    beta = m.prior("beta", ppl.Normal(0, 1.5), shape=2)
    m.observe("y", ppl.Bernoulli(logit=beta[0] + beta[1] * X), y)
    return truth, lambda p: special.log_expit((2 * y - 1) * (p["beta"][0] + p["beta"][1] * X)).sum()


def counts(rng, m):
    """Centred effects are standardised, under HMC."""
    truth = {"mean": rng.normal(1, 0.7), "spread": abs(rng.normal(0, 0.7))}
    truth["effect"] = rng.normal(truth["mean"], truth["spread"], 6)
    y = rng.poisson(np.exp(truth["effect"][GROUP]))
    prior = ppl.Normal(m.prior("mean", ppl.Normal(1, 0.7)), m.prior("spread", ppl.HalfNormal(0.7)))
    m.observe("y", ppl.Poisson(ppl.exp(m.prior("effect", prior, shape=6)[GROUP])), y)
    return truth, lambda p: stats.poisson.logpmf(y, np.exp(p["effect"][GROUP])).sum()


def mixture(rng, m):
    """Labels are summed out, and drawn afterwards."""
    truth = {"share": rng.beta(3, 3), "means": rng.normal([-1.5, 1.5], 0.7)}
    truth["label"] = (rng.random(30) < truth["share"]).astype(int)
    y = rng.normal(truth["means"][truth["label"]])
    label = m.prior("label", ppl.Bernoulli(p=m.prior("share", ppl.Beta(3, 3))), shape=30)
    m.observe("y", ppl.Normal(m.prior("means", ppl.Normal(np.array([-1.5, 1.5]), 0.7))[label], 1), y)
    return truth, lambda p: stats.norm.logpdf(y, p["means"][p["label"]]).sum()


def survival(rng, m):
    """Censored rows."""
    truth = {"shape": rng.lognormal(0.3, 0.3), "beta": rng.normal(0, 0.5, 2)}
    time = np.minimum(np.exp(truth["beta"][0] + truth["beta"][1] * X) * rng.weibull(truth["shape"], 30), 1.5)
    beta, shape = m.prior("beta", ppl.Normal(0, 0.5), shape=2), m.prior("shape", ppl.LogNormal(0.3, 0.3))
    lifetime = ppl.Weibull(shape, scale=ppl.exp(beta[0] + beta[1] * X))
    m.observe("y", lifetime, ppl.between(time, np.where(time < 1.5, time, np.inf)))

    def likelihood(p):
        given = time, p["shape"], 0, np.exp(p["beta"][0] + p["beta"][1] * X)
        return np.where(time < 1.5, stats.weibull_min.logpdf(*given), stats.weibull_min.logsf(*given)).sum()

    return truth, likelihood


def series(rng, m):
    """A random walk under counts, written as scaled steps."""
    truth = {"step": abs(rng.normal(0, 0.3)), "z": rng.normal(size=20)}
    y = rng.poisson(4 * np.exp(np.cumsum(truth["step"] * truth["z"])))
    steps = m.prior("step", ppl.HalfNormal(0.3)) * m.prior("z", ppl.Normal(0, 1), shape=20)
    m.observe("y", ppl.Poisson(4 * ppl.exp(ppl.cumsum(steps))), y)
    return truth, lambda p: stats.poisson.logpmf(y, 4 * np.exp(np.cumsum(p["step"] * p["z"]))).sum()


MODELS = multilevel, logistic, counts, mixture, survival, series


def ranks(model, fits, method="auto"):
    """(fit, quantity), uniform on (0, 1). Those are each unknown's first and last element, and the likelihood."""
    found = []
    for seed in range(fits):
        rng, m = np.random.default_rng([seed, 1]), ppl.Model()
        truth, likelihood = model(rng, m)
        fit = m.fit(300, method=method, seed=seed, cores=1, check=False)
        draws = {
            name: fit[name].values.reshape(-1, *np.shape(x))[:: 1200 // RANKED][:RANKED] for name, x in truth.items()
        }
        points = [truth, *({name: x[k] for name, x in draws.items()} for k in range(RANKED))]
        values = np.array(
            [[*np.concatenate([np.ravel(x)[[0, -1]] for x in p.values()]), likelihood(p)] for p in points]
        )
        below, ties = (values[1:] < values[0]).sum(axis=0), (values[1:] == values[0]).sum(axis=0)
        found.append((below + rng.random(len(below)) * (ties + 1)) / (RANKED + 1))
    return np.array(found)


def worst(uniforms):
    """The largest |z| for the ranks' centre or their spread."""
    scores = stats.norm.ppf(uniforms)
    spread = stats.norm.ppf(stats.chi2.cdf(np.square(scores).sum(axis=0), len(scores)))
    return np.abs([scores.sum(axis=0) / np.sqrt(len(scores)), spread]).max()


if __name__ == "__main__":
    results = []
    for model in MODELS:
        results.append(worst(ranks(model, int(sys.argv[1]))))
        print(f"{model.__name__:12} largest |z| {results[-1]:.2f}", flush=True)
    sys.exit(int(max(results) >= LIMIT))
