"""The vector and matrix families against SciPy and closed forms."""

import pickle

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.analysis.unconstrain import transforms
from ppl.dsl.model import statements
from ppl.ir.interpret import evaluate

SPELLINGS = {"cov": lambda a: a, "chol": np.linalg.cholesky, "precision": np.linalg.inv}


def spd(n, seed=0, batch=()):
    a = np.random.default_rng(seed).normal(size=(*batch, n, n + 2))
    return a @ a.swapaxes(-1, -2) / n + 0.5 * np.eye(n)


def assert_mean(draws, expected):
    error = draws.std(axis=0) / np.sqrt(len(draws))
    assert (np.abs(draws.mean(axis=0) - expected) <= 4.5 * error + 1e-12).all()


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(("n", "rows"), [(1, 3), (3, 40), (6, 1), (18, 2), (14, 30)])
def test_vectors(spelling, n, rows):
    rng = np.random.default_rng(n)
    y, mean, cov = rng.normal(size=(rows, 2, n)), rng.normal(size=n), spd(n, batch=(2,))

    def exact(shift, nugget):
        return sum(
            stats.multivariate_normal(mean + shift, cov[k] + nugget * np.eye(n)).logpdf(y[:, k]).sum()
            + stats.multivariate_t(mean, cov[k] + nugget * np.eye(n), 4.5).logpdf(y[:, k]).sum()
            for k in range(2)
        )

    known = {spelling: SPELLINGS[spelling](cov)}
    assert (
        ppl.MvNormal(mean, **known).log_density(y) + ppl.MvStudentT(4.5, mean, **known).log_density(y)
    ).sum() == pytest.approx(exact(0, 0))
    m = ppl.Model()
    shift, nugget = m.prior("shift", ppl.Flat()), m.prior("nugget", ppl.Flat())
    matrix = {spelling: SPELLINGS[spelling](cov + nugget * np.eye(n))}
    m.observe("normal", ppl.MvNormal(mean + shift, **matrix), y)
    m.observe("t", ppl.MvStudentT(4.5, mean, **matrix), y)
    point = {"shift": 0.3, "nugget": 0.2}
    assert m.log_density(point) == pytest.approx(exact(**point))
    for name, slope in m.gradient(point).items():
        up, down = (exact(**point | {name: point[name] + step}) for step in (1e-5, -1e-5))
        assert slope == pytest.approx((up - down) / 2e-5, rel=1e-5)
    assert m.log_density({"shift": 0, "nugget": -3}) == -np.inf


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_scalar_times_data_and_a_matrix_for_each_group(spelling):
    y, group, cov = np.random.default_rng(0).normal(size=(9, 5)), np.arange(9) % 2, spd(5, batch=(2,))
    m = ppl.Model()
    s, given = m.prior("s", ppl.Flat(lower=0)), SPELLINGS[spelling](cov)
    m.observe("scaled", ppl.MvNormal(0, **{spelling: given[0] / s}), y)
    m.observe("grouped", ppl.MvNormal(0, **{spelling: (given / s)[group]}), y)
    variance = {"cov": 0.5, "chol": 0.25, "precision": 2}[spelling]
    rows = [
        stats.multivariate_normal(cov=variance * cov[k]).logpdf(row)
        for row, g in zip(y, group, strict=True)
        for k in (0, g)
    ]
    assert pickle.loads(pickle.dumps(m)).log_density({"s": 2}) == pytest.approx(sum(rows))


def test_students_t_tends_to_the_normal():
    x, cov = np.array([0.3, -2.0, 1.0]), spd(3)
    assert ppl.MvStudentT(2e4, 0, cov).log_density(x) == pytest.approx(
        stats.multivariate_t(None, cov, 2e4).logpdf(x), abs=1e-9
    )
    assert ppl.MvStudentT(1e15, 0, cov).log_density(x) == pytest.approx(ppl.MvNormal(0, cov).log_density(x), abs=1e-9)


@pytest.mark.parametrize("n", [1, 3, 6])
@pytest.mark.parametrize(("family", "theirs"), [(ppl.Wishart, stats.wishart), (ppl.InverseWishart, stats.invwishart)])
def test_covariance_families(family, theirs, n):
    ours, exact, x = family(n + 8.5, scale=spd(n)), theirs(n + 8.5, spd(n)), spd(n, 1, (2,))
    np.testing.assert_allclose(ours.log_density(x), [exact.logpdf(each) for each in x])
    assert ours.log_density(-x[0]) == -np.inf
    draws = ours.sample((8000, n, n), seed=1)
    assert_mean(draws, exact.mean())
    assert_mean((draws - exact.mean()) ** 2, exact.var())


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("n", [2, 6])
def test_draws_of_vectors(spelling, n):
    matrix = {spelling: SPELLINGS[spelling](spd(n))}
    for dist, variance in ((ppl.MvNormal(3, **matrix), 1), (ppl.MvStudentT(10, 3, **matrix), 1.25)):
        draws = dist.sample((20_000, n), seed=1) - 3
        assert_mean(draws[:, None] * draws[:, :, None], variance * spd(n))


@pytest.mark.parametrize(("n", "eta"), [(2, 1.0), (4, 0.7), (5, 3.0)])
def test_lkj(n, eta):
    dist = ppl.LKJCholesky(n, eta=eta)
    draws = dist.sample((20_000, n, n), seed=1)
    assert_mean((draws @ draws.swapaxes(1, 2)) ** 2, np.where(np.eye(n), 1, 1 / (2 * eta + n - 1)))
    # The rows lie in balls of 1 to n - 1 dimensions, whose volumes are known.
    flat, k = np.log(stats.chi(np.arange(1, n)).pdf(1)) + 0.5, np.arange(1, n)
    balls = (k / 2 * np.log(2 * np.pi) + flat - np.log(k)).sum()
    inside = np.zeros(draws.shape)
    for i in range(n):
        row = np.random.default_rng(i).normal(size=(len(draws), i + 2))
        inside[:, i, :i] = (row / np.linalg.norm(row, axis=1, keepdims=True))[:, :i]
        inside[:, i, i] = np.sqrt(1 - (inside[:, i] ** 2).sum(axis=1))
    assert_mean(np.exp(dist.log_density(inside) + balls), 1)


@pytest.mark.parametrize(("dist", "lowest"), [(ppl.LKJCholesky(4), -1), (ppl.Wishart(5, np.eye(4)), 0)])
def test_transforms(dist, lowest):
    m = ppl.Model()
    m.prior("x", dist)
    t, used = transforms(statements(m).values())["x"], np.tri(4, k=lowest, dtype=bool)
    free = np.random.default_rng(0).normal(size=(4, 4))
    value = evaluate(t.value, {"x": free})
    assert np.isfinite(dist.log_density(value))
    np.testing.assert_allclose(evaluate(t.inverse, {"x": value}) + evaluate(t.spare, {"x": free}), free)
    steps = 1e-6 * np.eye(16).reshape(4, 4, 4, 4)[used]
    slopes = [(evaluate(t.value, {"x": free + h}) - evaluate(t.value, {"x": free - h}))[used] / 2e-6 for h in steps]
    expected = np.linalg.slogdet(slopes)[1] + stats.norm.logpdf(free[~used]).sum()
    assert evaluate(t.log_jacobian, {"x": free}).sum() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda m, s: m.prior("x", ppl.MvNormal(0, [[1, 2], [2, 1]])), "positive definite"),
        (lambda m, s: m.prior("x", ppl.MvNormal(0, precision=[np.eye(2), -np.eye(2)])), "positive definite.*row 1"),
        (lambda m, s: m.prior("x", ppl.MvNormal(0, [[1, 0.1], [0.2, 1]])), "symmetric"),
        (lambda m, s: m.prior("x", ppl.MvNormal(0, s[:, None] * spd(2))), "symmetric"),
        (lambda m, s: m.prior("x", ppl.MvNormal(0, chol=s[:, None] * spd(2))), "lower triangular"),
        (lambda m, s: m.prior("x", ppl.MvNormal(0, chol=-np.eye(2))), "positive diagonal"),
        (lambda m, s: m.prior("x", ppl.MvNormal(0, s)), "square"),
        (lambda m, s: m.prior("x", ppl.MvNormal(np.zeros(3), np.eye(2))), "does not fit"),
        (lambda m, s: m.prior("x", ppl.Wishart(1, np.eye(2))), "df.*above 1"),
        (lambda m, s: m.observe("x", ppl.MvNormal(s, np.eye(2)), np.ones((2, 3))), "shape"),
        (lambda m, s: m.observe("x", ppl.Wishart(3, np.diag(s)), -np.eye(2)), "positive definite"),
        (lambda m, s: m.observe("x", ppl.LKJCholesky(2, eta=s[0]), np.tri(2)), "length 1"),
    ],
)
def test_bad_input(declare, message):
    m = ppl.Model()
    with pytest.raises(ppl.ModelError, match=f"'x'.*{message}"):
        declare(m, m.prior("s", ppl.HalfNormal(1), shape=2))
