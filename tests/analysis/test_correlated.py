"""The planner's rules for vectors and matrices are exact, and their fits match independent answers."""

import numpy as np
import pytest
from scipy import special, stats
from threadpoolctl import threadpool_info, threadpool_limits

import ppl
from ppl.analysis import vector_effects
from ppl.analysis.lower import Layout
from ppl.analysis.unconstrain import transforms
from ppl.backend import build
from ppl.backend.blas import single_threaded
from ppl.backend.dispatch import dispatch
from ppl.backend.samplers import read_method
from ppl.dsl.model import statements
from ppl.ir.graph import walk
from ppl.ir.interpret import evaluate
from tests.analysis.test_gaussian import Case, check_identities
from tests.backend.checks import assert_moments


def spd(n, seed=0):
    a = np.random.default_rng(seed).normal(size=(n, n + 2))
    return a @ a.T / n + 0.5 * np.eye(n)


def planned(m, method="auto"):
    return dispatch(statements(m), read_method(method, statements(m, "prior")))


def total(nodes, point):
    return sum(evaluate(node, point).sum() for node in nodes)


def kernel(m, n, name="length"):
    length = m.prior(name, ppl.Gamma(4, rate=2))
    return ppl.linalg.add_diagonal(ppl.gp.matern(np.arange(n), nu=1.5, length=length), 1e-6)


def slopes(k, n, spelling):
    matrix = ppl.linalg.add_diagonal(spd(n), k.t)
    effects = k.declare("effects", ppl.MvNormal(k.normal("mean", shape=n), **{spelling: matrix}), (k.levels, n))
    k.see((effects[k.g] * k.rng.normal(size=(k.n, n))).sum(1))


def rows(k, n, count=50):
    k.m.observe(
        "y",
        ppl.MvNormal(k.normal("mean", shape=n), ppl.linalg.add_diagonal(spd(n), k.t)),
        k.rng.normal(size=(count, n)),
    )


@pytest.mark.parametrize(
    "declare",
    [
        lambda k: slopes(k, 2, "cov"),
        lambda k: slopes(k, 5, "precision"),
        lambda k: rows(k, 3),
        lambda k: k.see(k.X @ k.declare("b", ppl.MvNormal(1, k.s**2 * spd(3)), 3)),
        lambda k: k.m.observe("y", ppl.MvNormal(k.X @ k.c, k.s * spd(k.n)), k.y),
    ],
)
def test_the_gaussian_block(declare):
    declare(case := Case())
    check_identities(case)


def test_correlated_effects_cost_in_proportion_to_the_groups():
    operations = []
    for levels in (200, 2000):
        k = Case(5 * levels, levels)
        chol = k.m.prior("tau", ppl.HalfNormal(1), shape=2)[:, None] * k.m.prior("L", ppl.LKJCholesky(2))
        effects = k.declare("effects", ppl.MvNormal(0, chol=chol), (levels, 2))
        k.see(k.a + effects[k.g, 0] + (k.b + effects[k.g, 1]) * k.x)
        scheme = planned(k.m)
        assert set(scheme.recovery[0].names) == {"a", "b", "effects"}
        operations.append(sum(node.size for node in walk(scheme.remaining)))
    assert operations[1] < 11 * operations[0]


def centred(m, n, at, x):
    return m.prior("f", ppl.MvNormal(0.5, kernel(m, n)))[at]


def whitened(m, n, at, x):
    z = m.prior("f", ppl.Normal(0, 1), shape=n)
    return (m.prior("size", ppl.HalfNormal(1)) * ppl.linalg.cholesky(kernel(m, n)) @ z)[at]


def additive(m, n, at, x):
    other = m.prior("g", ppl.MvNormal(0, chol=ppl.linalg.cholesky(kernel(m, 5, "other"))))
    return centred(m, n, at, x) + m.prior("size", ppl.HalfNormal(1)) * other[at % 5] * x


@pytest.mark.parametrize("n", [7, 20])
@pytest.mark.parametrize("mean", [centred, whitened, additive])
def test_a_latent_process_is_integrated_out(mean, n):
    rng, m = np.random.default_rng(0), ppl.Model()
    at, x = rng.integers(n - 1, size=30), rng.normal(size=30)
    sd = m.prior("sd", ppl.HalfNormal(1))
    m.observe("y", ppl.Normal(mean(m, n, at, x) + sd * x, sd * rng.uniform(1, 2, 30)), rng.normal(size=30))
    scheme = planned(m)
    assert "Gaussian process" in str(scheme.plan)
    check_conditional(m, scheme, rng)


@pytest.mark.parametrize("n", [3, 6, 14])
def test_many_rows_cost_no_more_than_few(n):
    sizes = []
    for count in (100, 1000):
        rows(case := Case(), n, count)
        scheme = planned(case.m)
        sizes.append(sum(node.size for node in walk(build.optimised(scheme.remaining))))
    assert sizes[1] < 1.1 * sizes[0]
    check_conditional(case.m, scheme, case.rng)


def check_conditional(m, scheme, rng):
    """The joint density is the marginal times that of the draw, which is linear in its noises."""
    (draw,) = scheme.recovery
    point = {name: rng.uniform(0.5, 2) for name in scheme.sweep[0].names}
    ends = np.cumsum([noise.node.size for noise in draw.noises])

    inputs = Layout.of({name: scheme.unknowns[name] for name in point} | {n.node.detail: n.node for n in draw.noises})
    outputs, function = Layout.of(draw.values), build.compiled(build.values_program(inputs, [*draw.values.values()]))[0]

    def drawn(z):
        values = function.caller()(np.append([*point.values()], z))[1]
        return {name: values[outputs.part(name)].copy() for name in draw.values}

    centre, *moved = (np.concatenate(list(drawn(z).values())) for z in np.eye(ends[-1] + 1, ends[-1], -1))
    conditional = stats.multivariate_normal(centre, (moved - centre).T @ (moved - centre))
    marginal = build.compiled(build.gradient_program(inputs, scheme.remaining))[0].caller()
    for z in rng.normal(size=(3, ends[-1])):
        expected = marginal(np.append([*point.values()], z))[0] + conditional.logpdf(
            np.concatenate(list(drawn(z).values()))
        )
        assert m.log_density(point | drawn(z)) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("n", [2, 6])
@pytest.mark.parametrize(
    ("family", "theirs", "spread"),
    [
        (ppl.InverseWishart, stats.invwishart, lambda w: {"cov": w * 2}),
        (ppl.InverseWishart, stats.invwishart, lambda w: {"chol": 2**0.5 * ppl.linalg.cholesky(w)}),
        (ppl.Wishart, stats.wishart, lambda w: {"precision": w / 2}),
        (ppl.Wishart, stats.wishart, lambda w: {"cov": 2 * ppl.linalg.inv(w)}),
    ],
)
def test_a_conjugate_matrix(family, theirs, spread, n):
    y, m = np.random.default_rng(0).normal(size=(20, n)), ppl.Model()
    m.observe("y", ppl.MvNormal(0.5, **spread(m.prior("W", family(n + 1, spd(n))))), y)
    turn = np.linalg.inv if family is ppl.Wishart else np.asarray
    exact, scheme = theirs(n + 21, turn(turn(spd(n)) + (y - 0.5).T @ (y - 0.5) / 2)), planned(m)
    assert not scheme.sweep
    assert m.log_density({"W": spd(n, 1)}) == pytest.approx(total(scheme.remaining, {}) + exact.logpdf(spd(n, 1)))
    if "chol" not in spread(np.eye(n)):
        assert_moments(m.fit(seed=1)["W"], exact.mean(), exact.var() ** 0.5)


def test_a_matrix_for_each_group():
    y, group, m = np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) % 3, ppl.Model()
    m.observe("y", ppl.MvNormal(0, m.prior("W", ppl.InverseWishart(9, np.eye(2)), shape=(3, 2, 2))[group]), y)
    exact = [stats.invwishart(19, np.eye(2) + y[k::3].T @ y[k::3]) for k in range(3)]
    assert m.plan().method_of("W") == "gibbs"
    assert_moments(m.fit(seed=1)["W"], np.array([e.mean() for e in exact]), np.sqrt([e.var() for e in exact]))


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_the_normal_inverse_wishart_model(method):
    y, m = np.random.default_rng(0).normal(1, 2, size=(15, 3)), ppl.Model()
    cov = m.prior("cov", ppl.InverseWishart(6, spd(3)))
    m.observe("y", ppl.MvNormal(m.prior("mean", ppl.MvNormal(0, cov / 2)), cov), y)
    scale = spd(3) + y.T @ y - np.outer(y.sum(0), y.sum(0)) / 17
    exact, fit = stats.invwishart(21, scale), m.fit(seed=1, method=method, init={"cov": np.eye(3)})
    assert method == "nuts" or {step.method for step in fit.plan.steps} == {"gibbs"}
    assert_moments(fit["cov"], exact.mean(), exact.var() ** 0.5)
    assert_moments(fit["mean"], y.sum(0) / 17, np.sqrt(exact.mean().diagonal() / 17))
    expected = special.multigammaln(10.5, 3) - special.multigammaln(3, 3) - 22.5 * np.log(np.pi) + 1.5 * np.log(2 / 17)
    expected += 3 * np.linalg.slogdet(spd(3))[1] - 10.5 * np.linalg.slogdet(scale)[1]
    assert abs(fit.evidence().log - expected) < 4.5 * fit.evidence().error


def grouped(m, n, groups, family=ppl.MvNormal):
    chol = m.prior("tau", ppl.HalfNormal(1), shape=n)[:, None] * m.prior("L", ppl.LKJCholesky(n, eta=2))
    return m.prior("f", family(m.prior("mean", ppl.Normal(0, 1), shape=n), chol=chol), shape=(groups, n))


EFFECTS = {
    "tiny": lambda m: grouped(m, 2, 3),
    "pooled": lambda m: grouped(m, 5, 3),
    "unpooled": lambda m: grouped(m, 5, 3),
    "student": lambda m: grouped(m, 2, 3, lambda mean, chol: ppl.MvStudentT(4, mean, chol=chol)),
    "centred": lambda m: centred(m, 6, ..., None),
    "whitened": lambda m: whitened(m, 6, ..., None),
    "fixed axes": lambda m: m.prior("f", ppl.MvNormal(1, m.prior("size", ppl.HalfNormal(1)) * spd(6))),
}


@pytest.mark.parametrize("name", EFFECTS)
def test_standardising_is_a_change_of_variables(name, monkeypatch):
    if name == "pooled":
        monkeypatch.setattr(vector_effects, "_MOST_UNPOOLED", 0)
    rng, m = np.random.default_rng(0), ppl.Model()
    f = EFFECTS[name](m) + m.prior("shift", ppl.Normal(0, 1))
    m.observe("y", ppl.Poisson(ppl.exp(f)), rng.poisson(3, f.shape))
    scheme = planned(m)
    assert scheme.effects == {"f"}
    found = transforms(statements(m, "prior").values(), effects=scheme.effects, couplings=scheme.couplings)
    t, free = found["f"], {name: 0.5 * rng.normal(size=node.shape) for name, node in scheme.unknowns.items()}
    curvature = t.effect.curvature
    free[curvature.detail] = (
        np.broadcast_to(spd(f.shape[-1]), curvature.shape) if f.ndim == 2 else rng.uniform(1, 3, curvature.shape)
    )
    free[t.effect.pull.detail] = rng.normal(size=f.shape)
    point = {name: evaluate(each.value, free) for name, each in found.items()}
    np.testing.assert_allclose(evaluate(t.inverse, free | {"f": point["f"]}), free["f"], atol=1e-9)
    columns = [evaluate(t.value, free | {"f": free["f"] + h.reshape(f.shape)}) - point["f"] for h in np.eye(f.size)]
    expected = m.log_density(point) + np.linalg.slogdet(np.reshape(columns, (f.size, -1)))[1]
    assert total(scheme.remaining, point) + total([t.log_jacobian], free) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["tiny", "centred", "fixed axes"])
def test_standardised_effects_against_importance_sampling(name):
    rng, m = np.random.default_rng(0), ppl.Model()
    f, count = EFFECTS[name](m), 100_000
    m.observe("y", ppl.Poisson(ppl.exp(f)), y := rng.poisson(2, f.shape))
    z, size = rng.normal(size=(count, *f.shape)), np.abs(rng.normal(size=(count, 1, 2)))
    if name == "tiny":
        rho = 2 * rng.beta(2, 2, (count, 1)) - 1
        z[..., 1] = rho * z[..., 0] + np.sqrt(1 - rho**2) * z[..., 1]
        draws = rng.normal(size=(count, 1, 2)) + size * z
    elif name == "centred":
        s = 3**0.5 * np.abs(np.subtract.outer(np.arange(6), np.arange(6))) / rng.gamma(4, 0.5, (count, 1, 1))
        draws = 0.5 + (np.linalg.cholesky((1 + s) * np.exp(-s) + 1e-6 * np.eye(6)) @ z[..., None])[..., 0]
    else:
        draws = 1 + np.sqrt(size[..., 0]) * z @ np.linalg.cholesky(spd(6)).T
    weights = stats.poisson.pmf(y, np.exp(draws)).reshape(count, -1).prod(axis=1)
    mean, fit = np.average(draws, 0, weights), m.fit(seed=1)
    assert not fit.warnings
    error = np.sqrt(np.average((draws - mean) ** 2, 0, weights**2) * (weights**2).sum()) / weights.sum()
    ours = fit.summary(names=["f"])
    assert (np.abs(ours["mean"] - mean.ravel()) < 4.5 * np.hypot(ours["mcse_mean"], error.ravel())).all()
    evidence = fit.evidence()
    error = np.hypot(evidence.error, weights.std() / weights.mean() / count**0.5)
    assert abs(evidence.log - np.log(weights.mean())) < 4.5 * error


@pytest.mark.parametrize("gaussian", [True, False])
def test_a_process_that_is_singular_through_rounding(gaussian):
    """Whatever its length is, data that say nothing leave it as its prior has it."""
    m = ppl.Model()
    f = m.prior(
        "f", ppl.MvNormal(0, ppl.gp.squared_exponential(np.arange(16), length=m.prior("l", ppl.Uniform(1, 30))))
    )
    m.observe("y", (ppl.Normal if gaussian else ppl.Logistic)(f, 1e4), np.zeros(16))
    fit = m.fit(500, seed=1)
    assert_moments(fit["l"], 15.5, 29 / 12**0.5)
    assert_moments(fit["f"], 0, 1)


def test_a_regression_with_known_correlated_errors_costs_nothing_per_row():
    k = Case(300)
    k.m.observe("y", ppl.MvNormal(k.a + k.X @ k.c + k.u[k.g], k.s**2 * spd(k.n)), k.y)
    check_identities(k)
    assert max(node.size for node in walk(build.optimised(planned(k.m).remaining), lambda n: n.known)) < k.n


def test_blas_keeps_to_one_thread_while_chains_run():
    def threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before = threads()
        with single_threaded():
            with single_threaded():
                pass
            assert threads() <= {1}
        assert threads() == before
