"""On random multilevel regressions, the planner's samplers agree with plain NUTS."""

import numpy as np
import pytest

import ppl
from ppl.analysis import gaussian
from ppl.backend import dispatch


def random_model(seed):
    """Scale priors keep away from zero and have light tails, so that plain NUTS is a sound reference."""
    rng, m = np.random.default_rng(seed), ppl.Model()

    def pick(*options):
        return options[rng.integers(len(options))]

    family = pick("normal", "normal", "normal", "normal", "log normal", "student", "logit", "poisson")
    unit = pick(1.0, 1.0, 1e-3, 1e3) if family in ("normal", "student") else 1.0
    n = pick(10, 40, 150)

    def scale(name, shape=()):
        prior, spelling = pick(
            (ppl.LogNormal(np.log(0.7 * unit), 0.3), "sd"),
            (ppl.Gamma(8, rate=10 / unit), "sd"),
            (ppl.Uniform(0.4 * unit, 1.5 * unit), "sd"),
            (ppl.InverseGamma(8, scale=5 * unit**2), "variance"),
            (ppl.Gamma(8, rate=5 * unit**2), "precision"),
            (ppl.Normal(np.log(0.7 * unit), 0.3), "log"),
        )
        x = m.prior(name, prior, shape=shape)
        return ppl.exp(x) if spelling == "log" else x ** {"sd": 1, "variance": 0.5, "precision": -0.5}[spelling]

    def normal(mean, sd):
        return ppl.Normal(mean, **pick({"sd": sd}, {"variance": sd**2}, {"precision": 1 / sd**2}))

    def coefficient(name, shape=()):
        priors = [normal(0.3 * unit, unit), normal(0, 2 * unit), ppl.Logistic(0, unit)]
        return m.prior(name, pick(*priors, *[ppl.Flat()] * (family == "normal" and n > 10)), shape=shape)

    x = rng.normal(pick(0, 1), 1, (n, pick(1, 3)))
    b = coefficient("b", x.shape[1])
    eta = pick(x @ b, (x * b).sum(1), sum(x[:, j] * b[j] for j in range(x.shape[1])))
    intercept, truth = coefficient("a"), 0.3 * x[:, 0]
    for k in range(pick(0, 1, 1, 2, 2)):
        levels, tau = pick(3, 7, 20), scale(f"tau{k}")
        g, slope = rng.integers(levels, size=n), pick(1.0, x[:, 0]) if k else 1.0
        mean, intercept = pick((intercept, 0.0), (0.0, intercept)) if not k else (0.0, intercept)
        if pick(True, True, False):
            u = m.prior(f"u{k}", normal(mean, tau), shape=levels)
        else:
            u = mean + tau * m.prior(f"u{k}", ppl.Normal(0, 1), shape=levels)
        eta = eta + slope * pick(u[g], u[g], np.eye(levels)[g] @ u, ppl.where(g > 0, u[g], mean))
        truth = truth + slope * rng.normal(0, 0.6, levels)[g]
    eta, y = eta + intercept, unit * (truth + rng.normal(0, 0.7, n))

    if family == "logit":
        m.observe("y", ppl.Bernoulli(logit=eta), y > 0)
    elif family == "poisson":
        m.observe("y", ppl.Poisson(ppl.exp(eta)), rng.poisson(np.exp(truth)))
    else:
        sd = scale("sigma") if pick(True, True, False) else scale("sigma", 2)[np.arange(n) % 2]
        sd = sd * pick(1.0, rng.uniform(0.7, 1.4, n))
        if family == "log normal":
            m.observe("y", ppl.LogNormal(eta, sd), np.exp(y))
        else:
            m.observe("y", normal(eta, sd) if family == "normal" else ppl.StudentT(5, eta, sd), y)
    return m


def largest_z(fit, reference):
    """Over the means and the standard deviations of every element."""
    a, b = fit.summary(), reference.summary()
    return max((abs(a[k] - b[k]) / np.hypot(a[f"mcse_{k}"], b[f"mcse_{k}"])).max(skipna=False) for k in ("mean", "sd"))


def fitted(model, method="auto", draws=2000):
    return model.fit(draws, seed=1, method=method, cores=1, check=False)


@pytest.mark.parametrize("seed", range(10))
def test_every_method_gives_the_same_posterior(seed):
    model = random_model(seed)
    # The error of a skewed variance's sd is itself poorly estimated from a short run.
    reference = fitted(model, "nuts", 10_000)
    for method in ("auto", "gibbs"):
        assert largest_z(fitted(model, method, 10_000), reference) < 4.5, model.plan(method)


def crossed(sizes):
    rng, m, n = np.random.default_rng(0), ppl.Model(), 600
    x = rng.normal(size=n)
    mean, y = m.prior("a", ppl.Normal(0, 3)) + m.prior("b", ppl.Flat()) * x, 1 + x + rng.normal(size=n)
    for k, size in enumerate(sizes):
        g, centre = rng.integers(size, size=n), m.prior(f"mean{k}", ppl.Normal(0, 1)) if k == 1 else 0
        mean = mean + m.prior(f"u{k}", ppl.Normal(centre, m.prior(f"tau{k}", ppl.HalfNormal(1))), shape=size)[g]
        y += rng.normal(size=size)[g] / (k + 1)
    m.observe("y", ppl.Normal(mean, m.prior("sigma", ppl.HalfNormal(1))), y)
    return m


@pytest.mark.parametrize("sizes", [(90, 70), (60, 50, 40)])
def test_crossed_factors_drawn_in_turn_agree_with_the_collapsed_answer(sizes, monkeypatch):
    in_turn = fitted(crossed(sizes))
    monkeypatch.setattr(dispatch, "_EFFORT_WHEN_FEW", 1e6)
    collapsed = fitted(crossed(sizes))
    assert "crossed" in str(in_turn.plan)
    assert "crossed" not in str(collapsed.plan)
    assert largest_z(in_turn, collapsed) < 4.5
    assert in_turn.summary()["ess_bulk"].min() > 1000


def test_a_planted_loss_of_the_determinant_is_caught(monkeypatch):
    def without_integral(*arguments, exact=gaussian.by_elimination):
        step, (_eliminated, *squares) = exact(*arguments)
        return step, squares

    reference = fitted(crossed((20,)), "nuts")
    assert largest_z(fitted(crossed((20,))), reference) < 4.5
    monkeypatch.setattr(gaussian, "by_elimination", without_integral)
    assert largest_z(fitted(crossed((20,))), reference) > 4.5
