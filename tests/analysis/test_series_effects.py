"""Standardised random walks and autoregressions, and zero-sum vectors that the planner sets free."""

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl.analysis.series_effects import SeriesEffect, series_of
from ppl.dsl.model import statements
from ppl.ir.graph import constant
from ppl.ir.interpret import evaluate
from tests.backend.checks import assert_moments
from tests.backend.kernels.scores import LIMIT

pytestmark = pytest.mark.filterwarnings("error::ppl.ConvergenceWarning")

PRIORS = {
    "walk": ppl.GaussianRandomWalk(np.linspace(0.5, 2, 7), drift=0.3),
    "walk from a start": ppl.GaussianRandomWalk(precision=[[4], [1]], initial=ppl.Normal([[1], [-2]], 3)),
    "second order": ppl.AutoRegressive([2, -1], 0.1, initial=ppl.Normal([0, 1], 2)),
    "third order": ppl.AutoRegressive([[0.5, -0.3, 0.2], [1, 0, 0.1]], 0.7, mean=np.arange(7), constant=0.4),
}


@pytest.mark.parametrize("name", PRIORS)
def test_under_the_likelihood_that_they_assume_the_scores_are_standard_normal(name):
    m, rng = ppl.Model(), np.random.default_rng(0)
    x = m.prior("x", PRIORS[name], shape=(2, 7))
    offset, pull, curvature = rng.normal(size=(2, 7)), rng.normal(size=(2, 7)), rng.exponential(size=(2, 7))
    effect = SeriesEffect(x.node, series_of(statements(m)["x"]), constant(offset))
    settings, excesses = {effect.pull.detail: pull, effect.curvature.detail: curvature}, []
    for z in rng.normal(size=(4, 2, 7)):
        value = evaluate(effect.value, settings | {"x": z})
        likelihood = pull * (value + offset) - 0.5 * curvature * (value + offset) ** 2
        excesses.append(PRIORS[name].log_density(value).sum() + likelihood.sum() + 0.5 * (z * z).sum())
        np.testing.assert_allclose(evaluate(effect.standardised(constant(value)), settings), z, atol=1e-9)
    assert np.ptp(excesses) < 1e-8
    steps = [evaluate(effect.value, settings | {"x": z + step.reshape(2, 7)}) - value for step in np.eye(14)]
    assert evaluate(effect.log_jacobian, settings).sum() == pytest.approx(
        np.linalg.slogdet(np.reshape(steps, (14, 14)))[1]
    )


@pytest.mark.parametrize("level", [0.5, 4.0], ids=["weak data", "strong data"])
def test_counts_over_a_walk_have_no_funnel(level):
    """The forward algorithm on a grid gives the exact posterior of the step size, and the evidence."""
    y = np.random.default_rng(0).poisson(np.exp(level + 0.2 * np.sin(np.arange(40) / 5)))
    m = ppl.Model()
    walk = ppl.GaussianRandomWalk(m.prior("sd", ppl.HalfNormal(0.2)), initial=ppl.Normal(level, 0.3))
    m.observe("y", ppl.Poisson(ppl.exp(m.prior("x", walk, shape=40))), y)

    grid, sds, logs = level + np.linspace(-2, 2, 512), np.linspace(0, 0.8, 161)[1::2], []
    width = grid[1] - grid[0]
    for sd in sds:
        chances, total = stats.norm.pdf(grid, level, 0.3) * width, stats.halfnorm.logpdf(sd, scale=0.2)
        blur = np.exp(-0.5 * (2 * np.pi * np.fft.rfftfreq(512, width) * sd) ** 2)
        for seen in stats.poisson.pmf(y[:, None], np.exp(grid)):
            total += np.log(chances @ seen)
            chances = np.fft.irfft(np.fft.rfft(chances * seen / (chances @ seen)) * blur)
        logs.append(total)
    weights, fit = special.softmax(logs), m.fit(seed=1)
    assert fit.summary("sd")["ess_tail"].item() > 1000
    assert_moments(fit["sd"], weights @ sds, np.sqrt(weights @ sds**2 - (weights @ sds) ** 2))
    found = fit.evidence()
    assert abs(found.log - special.logsumexp(logs) - np.log(0.01)) < LIMIT * found.error < 0.2


def test_zero_sum_effects_on_counts_are_standardised_and_keep_their_sum():
    y, m = np.array([4, 6, 5]), ppl.Model()
    sd = m.prior("sd", ppl.HalfNormal(0.5))
    m.observe("y", ppl.Poisson(5 * ppl.exp(m.prior("effect", ppl.ZeroSumNormal(sd), shape=3))), y)
    sds, z = np.linspace(0, 3, 241)[1::2], np.linspace(-6, 6, 121)
    plane = np.stack(np.meshgrid(z, z), -1) @ np.linalg.svd(np.ones((1, 3)))[2][1:]
    chances = np.outer(stats.norm.pdf(z), stats.norm.pdf(z)) * 0.01
    masses = [(chances * stats.poisson.pmf(y, 5 * np.exp(s * plane)).prod(-1)).sum() for s in sds]
    masses = masses * stats.halfnorm.pdf(sds, scale=0.5) * 0.025
    fit, weights = m.fit(seed=1), masses / masses.sum()
    np.testing.assert_allclose(fit["effect"].values.sum(-1), 0, atol=1e-12)
    assert_moments(fit["sd"], weights @ sds, np.sqrt(weights @ sds**2 - (weights @ sds) ** 2))
    assert abs(fit.evidence().log - np.log(masses.sum())) < LIMIT * fit.evidence().error


STEPS = np.random.default_rng(0).normal(size=60)
# From the steps, a scale and a coefficient: the series.
SPELLINGS = {
    "a running sum": lambda e, t, a: ppl.cumsum(e) * t,
    "with drift and a gain": lambda e, t, a: (a - e * t / np.linspace(1, 2, 60)).cumsum(),
    "a recurrence": lambda e, t, a: ppl.scan(lambda s, e, x: a * (s - 1) + t * e + x, 2 * a, e, STEPS),
    "of scaled steps": lambda e, t, a: ppl.scan(lambda s, e: s * a - e, 0, t * e),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_steps_are_planned_as_the_series_that_they_make(spelling):
    def series(e, t):
        return np.asarray(SPELLINGS[spelling](ppl.stack(e), t, 0.8))

    y, m = series(0.1 + 2 * STEPS[::-1], 0.4) + 0.3 * STEPS, ppl.Model()
    steps = m.prior("steps", ppl.Normal(0.1, 2), shape=60)
    scale = m.prior("scale", ppl.Uniform(0.2, 0.8))
    m.observe("y", ppl.Normal(m.derive("series", SPELLINGS[spelling](steps, scale, 0.8)), 0.3), y)
    assert "A Gaussian block of size 60" in str(m.plan())

    offset, scales = series(np.zeros(60), 1.0), np.linspace(0.2, 0.8, 121)[1::2]
    unit = np.array([series(e, 1.0) - offset for e in np.eye(60)]).T
    logs = [
        stats.multivariate_normal(offset + 0.1 * t * unit.sum(1), 4 * t * t * unit @ unit.T + 0.09 * np.eye(60)).logpdf(
            y
        )
        for t in scales
    ]
    weights, fit = special.softmax(logs), m.fit(seed=1)
    assert_moments(fit["scale"], weights @ scales, np.sqrt(weights @ scales**2 - (weights @ scales) ** 2))
    assert abs(fit.evidence().log - special.logsumexp(logs) + np.log(60)) < LIMIT * fit.evidence().error
    assert np.abs(fit["series"].mean(("chain", "draw")) - y).max() < 1


def test_effects_above_a_bound_have_no_funnel():
    y, m = np.array([41, 38, 44, 40, 37, 42]), ppl.Model()
    sd = m.prior("sd", ppl.HalfNormal(1))
    m.observe("y", ppl.Poisson(20 * m.prior("rate", ppl.Truncated(ppl.Normal(2, sd), lower=0), shape=6)), y)
    sds, shares = np.linspace(0, 2, 401)[1::2, None], np.linspace(0, 1, 2001)[1::2]
    rates = stats.truncnorm.ppf(shares, -2 / sds, np.inf, 2, sds)
    weights = stats.poisson.pmf(y[:, None, None], 20 * rates).mean(-1).prod(0) * stats.halfnorm.pdf(sds[:, 0])
    mean, square = (weights @ sds[:, 0] ** k / weights.sum() for k in (1, 2))
    assert_moments(m.fit(seed=1)["sd"], mean, np.sqrt(square - mean**2))
