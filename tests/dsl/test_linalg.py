"""Linear algebra against NumPy, at sizes that reach the written-out forms, the plain loops and LAPACK."""

import tracemalloc

import numpy as np
import pytest
from scipy import linalg, special, stats

import ppl
from ppl.ir.interpret import evaluate

SIZES = [1, 2, 3, 7, 75]


def spd(n, seed=0, batch=()):
    a = np.random.default_rng(seed).normal(size=(*batch, n, n + 2))
    return a @ a.swapaxes(-1, -2) / n + 0.5 * np.eye(n)


def results(lib, triangular, a, b):
    """`a` is a stack of matrices that are not symmetric, and `b` is one matrix."""
    covariance = a @ np.swapaxes(a, -1, -2)
    return [
        lib.cholesky(covariance),
        lib.solve(a, b),
        lib.solve(a[0], b[:, 0]),
        lib.inv(a[1]),
        lib.slogdet(a)[1] * lib.slogdet(a)[0],
        lib.det(a[0] / 1.5),
        triangular(a[0], b, lower=True),
        triangular(a[1], b, lower=False),
        np.diag(a[0]) @ np.diag(b[:, 1]) + np.trace(np.triu(a[1], -1)),
        a @ a[0],
    ]


@pytest.mark.parametrize("n", SIZES)
def test_values_and_gradients(n):
    rng = np.random.default_rng(n)
    point = {"a": spd(n, 1, (2,)) + rng.normal(size=(2, n, n)) / (4 * n), "b": rng.normal(size=(n, 3))}
    point["a"][1, 0] *= -1
    expected = results(np.linalg, linalg.solve_triangular, **point)
    weights = [rng.normal(size=np.shape(value)) for value in expected]

    def total(values):
        return sum((weight * value).sum() for weight, value in zip(weights, values, strict=True))

    m = ppl.Model()
    unknowns = {name: m.prior(name, ppl.Flat(), shape=value.shape) for name, value in point.items()}
    found = results(np.linalg, ppl.linalg.solve_triangular, **unknowns)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(evaluate(ours.node, point), theirs, rtol=1e-9, atol=1e-11)
    m.potential("total", total(found))
    assert m.log_density(point) == pytest.approx(total(expected), rel=1e-9)
    gradient = m.gradient(point)
    for name, value in point.items():
        way = 1e-6 * rng.normal(size=value.shape)
        up, down = (
            total(results(np.linalg, linalg.solve_triangular, **point | {name: value + s * way})) for s in (1, -1)
        )
        assert (gradient[name] * way).sum() == pytest.approx((up - down) / 2, rel=1e-5)


@pytest.mark.parametrize("n", [2, 7, 20])
def test_a_matrix_that_is_not_positive_definite_rejects_the_point(n):
    m = ppl.Model()
    last = m.prior("last", ppl.Normal(0, 1))
    m.potential("first", ppl.linalg.cholesky(ppl.linalg.diag(ppl.concatenate([np.ones(n - 1), last[None]])))[0, 0])
    assert np.isfinite(m.log_density({"last": 1.0}))
    assert m.log_density({"last": -1.0}) == m.log_density({"last": 0.0}) == -np.inf


@pytest.mark.parametrize(
    ("function", "matrix", "message"),
    [
        (ppl.linalg.cholesky, [[1, 2], [2, 1]], "positive definite"),
        (ppl.linalg.cholesky, [[1, 0.5], [0.2, 1]], "symmetric"),
        (ppl.linalg.cholesky, np.ones((2, 3)), "square"),
        (ppl.linalg.inv, np.ones((3, 3)), "singular"),
        (lambda a: ppl.linalg.solve(a, np.ones(3)), np.eye(2), "do not fit"),
    ],
)
def test_bad_data_are_named(function, matrix, message):
    with pytest.raises(ppl.ModelError, match=f"'K'.*{message}"):
        function(ppl.Model().data("K", matrix))


@pytest.mark.parametrize("n", [2, 5])
def test_a_kalman_filter(n):
    y, moves = np.random.default_rng(0).normal(size=(6, n)), 0.3 * spd(n)

    def exact(q):
        blocks = [[np.linalg.matrix_power(moves, t - s) if t >= s else 0 * moves for s in range(6)] for t in range(6)]
        return stats.multivariate_normal(cov=q * np.block(blocks) @ np.block(blocks).T + np.eye(6 * n)).logpdf(
            y.ravel()
        )

    m = ppl.Model()
    q = m.prior("q", ppl.Flat(lower=0))

    def step(state, seen):
        mean, cov = moves @ state[0], moves @ state[1] @ moves.T + q * np.eye(n)
        gain = ppl.linalg.solve(cov + np.eye(n), cov).T
        return mean + gain @ (seen - mean), cov - gain @ cov, ppl.MvNormal(mean, cov + np.eye(n)).log_density(seen)

    m.potential("filter", ppl.scan(step, (np.zeros(n), np.zeros((n, n)), 0.0), y)[2])
    assert m.log_density({"q": 0.7}) == pytest.approx(exact(0.7))
    assert m.gradient({"q": 0.7})["q"] == pytest.approx((exact(0.70001) - exact(0.69999)) / 2e-5, rel=1e-6)


def test_a_large_product_takes_square_memory():
    a, x = spd(400), ppl.Model().prior("x", ppl.Flat(), shape=(400, 400))
    tracemalloc.start()
    found = evaluate((x @ a @ x).node, {"x": a})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(found, a @ a @ a, atol=1e-10)
    assert peak < 30 * a.nbytes


def test_covariance_functions():
    rng = np.random.default_rng(0)
    x, other, length = rng.normal(size=(5, 2)), rng.normal(size=(3, 2)), np.array([0.7, 2.0])
    gaps = x[:, None] - other
    r, given = np.linalg.norm(gaps / length, axis=-1), {"amplitude": 3, "length": length}
    pairs = [
        (ppl.gp.squared_exponential(x, other, **given), np.exp(-(r**2) / 2)),
        (ppl.gp.rational_quadratic(x, other, alpha=1.5, **given), (1 + r**2 / 3) ** -1.5),
        (ppl.gp.periodic(x, other, period=2, **given), np.exp(-2 * (np.sin(np.pi * gaps / 2) / length) ** 2).prod(-1)),
        (ppl.gp.linear(x, other, centre=1, **given), (x - 1) / length**2 @ (other - 1).T),
    ]
    for nu in (0.5, 1.5, 2.5):
        s = np.sqrt(2 * nu) * r
        expected = 2 ** (1 - nu) / special.gamma(nu) * s**nu * special.kv(nu, s)
        pairs.append((ppl.gp.matern(x, other, nu=nu, **given), expected))
        pairs.append((ppl.gp.matern(x / length, other / length, nu=nu, amplitude=3), expected))
    for ours, theirs in pairs:
        np.testing.assert_allclose(np.asarray(ours), 9 * theirs, rtol=1e-12)


def test_predictions_follow_new_points():
    x, y, new = np.arange(6.0), np.cos(np.arange(6)), np.array([0.5, 2.2, 9.0])
    m = ppl.Model()
    length, at = m.prior("length", ppl.Gamma(20, rate=10), shape=1), m.data("at", [1.0])
    cov = ppl.linalg.add_diagonal(ppl.gp.matern(x, nu=1.5, length=length), 0.1)
    cross = ppl.gp.matern(x, at, nu=1.5, length=length)
    m.observe("y", ppl.MvNormal(0, cov), y)
    m.derive("mean", ppl.gp.conditional_mean(cov, cross, y))
    m.derive("variance", ppl.gp.conditional_variance(cov, cross, 1))
    fit = m.fit(20, chains=1, seed=1, data={"at": new}, check=False)
    whole = np.asarray(ppl.gp.matern(np.append(x, new), nu=1.5, length=fit["length"].values[0, -1]))
    precision = np.linalg.inv(whole + np.diag([0.1] * 6 + [0] * 3))
    np.testing.assert_allclose(fit["mean"][0, -1], -np.linalg.solve(precision[6:, 6:], precision[6:, :6] @ y))
    np.testing.assert_allclose(fit["variance"][0, -1], np.linalg.inv(precision[6:, 6:]).diagonal())
