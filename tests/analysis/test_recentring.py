"""A model that the user wrote non-centred is planned as the centred one, and keeps its own variables."""

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl.analysis.relax import relaxed
from ppl.backend.assemble import planned
from ppl.backend.samplers import read_method
from ppl.dsl.model import statements
from tests.backend.checks import assert_moments

GROUP, COUNTS = np.array([0, 0, 1, 2, 2, 2]), np.array([3, 5, 0, 9, 7, 12])
SAME = {
    "shifted": lambda mu, s, z: (mu + s * z)[GROUP],
    "indexed first": lambda mu, s, z: mu + z[GROUP] * s,
    "shifted last": lambda mu, s, z: (z * s)[GROUP] + mu,
    "twice": lambda mu, s, z: 0.5 * (mu + s * z)[GROUP] + 0.5 * (s * z)[GROUP] + 0.5 * mu,
}
OTHERS = {
    "read bare too": lambda mu, s, z: (s * z + z)[GROUP],
    "two scales": lambda mu, s, z: (s * z + s**2 * z)[GROUP],
    "a scale of either sign": lambda mu, s, z: (mu * z + s)[GROUP],
    "a scale that may vanish": lambda mu, s, z: (ppl.maximum(mu, 0) * z + s)[GROUP],
}


def declare(form):
    m = ppl.Model()
    mu, s = m.prior("mu", ppl.Normal(1, 1)), m.prior("s", ppl.HalfNormal(1))
    m.observe("y", ppl.Poisson(ppl.exp(form(mu, s, m.prior("z", ppl.Normal(0.5, 2), shape=3)))), COUNTS)
    return m


@pytest.fixture(scope="module")
def exact():
    """The moments of mu, s and z, and the log evidence, on a grid."""
    axes = np.linspace(-4, 6, 120), (np.arange(120) + 0.5) / 24, np.linspace(-11, 12, 500)
    mu, s, z = np.ix_(*axes)
    each = [
        stats.norm.logpdf(z, 0.5, 2) + sum(stats.poisson.logpmf(y, np.exp(mu + s * z)) for y in COUNTS[g == GROUP])
        for g in range(3)
    ]
    totals = [special.logsumexp(own, 2, keepdims=True) for own in each]
    joint = stats.norm.logpdf(mu, 1) + stats.halfnorm.logpdf(s) + sum(totals)
    weights, steps = special.softmax(joint), [axis[1] - axis[0] for axis in axes]

    def moments(x, w):
        return (w * x).sum(), np.sqrt((w * x * x).sum() - (w * x).sum() ** 2)

    scores = np.array([moments(z, weights * np.exp(own - total)) for own, total in zip(each, totals, strict=True)])
    found = {"mu": moments(mu, weights), "s": moments(s, weights), "z": scores.T}
    return found, special.logsumexp(joint) + np.log(steps) @ [1, 1, 3]


@pytest.mark.parametrize("name", SAME)
def test_it_has_the_posterior_and_the_evidence_of_what_was_written(name, exact):
    m = declare(SAME[name])
    assert "z" in relaxed(statements(m), {"mu", "s", "z"}).declared
    fit = m.fit(seed=1, check=False)
    for variable, (mean, sd) in exact[0].items():
        assert_moments(fit[variable], mean, sd)
    assert abs(fit.evidence().log - exact[1]) < 4.5 * fit.evidence().error


@pytest.mark.parametrize("name", OTHERS)
def test_a_near_miss_stays_as_written(name):
    assert not relaxed(statements(declare(OTHERS[name])), {"mu", "s", "z"}).declared


def test_it_stays_as_written_if_the_user_chose_a_sampler_for_the_scale():
    assert not relaxed(statements(declare(SAME["shifted"])), {"mu", "z"}).declared


@pytest.mark.parametrize("centre", [-30, -3])
def test_a_scale_that_may_be_minute_keeps_its_posterior(centre):
    m = ppl.Model()
    scale = ppl.exp(m.prior("log", ppl.Normal(centre, 15)) - 100)
    mean = m.prior("mu", ppl.Normal(0, 1)) + scale * m.prior("z", ppl.Normal(0, 1), shape=3)
    m.observe("y", ppl.Normal(mean, 1), [1, 2, 3])
    fit = m.fit(seed=1)
    for name, (mean, sd) in {"log": (centre, 15), "z": (0, 1), "mu": (1.5, 0.5)}.items():
        assert_moments(fit[name], mean, sd)


@pytest.mark.parametrize(
    ("prior", "power", "is_centred"),
    [
        (ppl.HalfCauchy(5), 1, True),
        (ppl.Uniform(0, 100), 1, True),
        (ppl.Gamma(1e-3, rate=1e-3), -0.5, True),
        (ppl.Gamma(1e-3, rate=1e-3), 0.5, False),
        (ppl.LogNormal(0, 10), 1, False),
        (ppl.Normal(1, 0.2), 1, False),
    ],
)
def test_the_prior_of_the_scale_decides(prior, power, is_centred):
    m = ppl.Model()
    m.observe("y", ppl.Normal(m.prior("s", prior) ** power * m.prior("z", ppl.Normal(0, 1), shape=3), 1), [1, 2, 3])
    assert bool(relaxed(statements(m), {"s", "z"}).declared) == is_centred


def test_a_start_is_taken_as_declared():
    compiler = declare(SAME["shifted"])._compiler()
    start = planned(compiler, read_method("auto", compiler.priors)).start
    point = {"mu": np.array(2.0), "s": np.array(0.5), "z": np.array([1.0, 0, -2])}
    np.testing.assert_allclose(start(point)["z"], [2.5, 2, 1])
    assert start({"mu": point["mu"], "z": point["z"]}).keys() == {"mu"}


@pytest.mark.parametrize("groups", [6, 40])
def test_a_centred_scale_under_a_vague_prior_on_its_logarithm(groups):
    rng, m = np.random.default_rng(0), ppl.Model()
    group, y = np.repeat(np.arange(groups), 3), rng.normal(3, 1, 3 * groups)
    prior = ppl.Normal(m.prior("mu", ppl.Normal(0, 5)), ppl.exp(m.prior("log", ppl.Normal(0, 10))))
    m.observe("y", ppl.Normal(m.prior("effect", prior, shape=groups)[group], 1), y)
    logs, means = np.linspace(-60, 5, 600), y.reshape(-1, 3).mean(axis=1)
    marginal = [
        stats.multivariate_normal.logpdf(means, cov=25 + (np.exp(2 * x) + 1 / 3) * np.eye(groups)) for x in logs
    ]
    weights = special.softmax(marginal + stats.norm.logpdf(logs, 0, 10))
    mean = weights @ logs
    assert_moments(m.fit(2000, seed=1, check=False)["log"], mean, np.sqrt(weights @ (logs - mean) ** 2))
