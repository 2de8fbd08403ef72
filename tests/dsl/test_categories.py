"""Families over categories and whole numbers against SciPy, and subscripts that are unknown."""

import numpy as np
import pytest
import sympy
from scipy import special, stats

import ppl

P, A = np.array([[0.2, 0.5, 0.3], [0.6, 0.0, 0.4]]), np.array([[1.5, 0.4, 3.0], [1.0, 2.0, 2.0]])
SHARES, COUNTS = np.array([[0.1, 0.6, 0.3], [0.5, 0.25, 0.25]]), np.array([[1, 4, 0], [3, 0, 4]])


@pytest.mark.parametrize(
    ("dist", "x", "expected"),
    [
        (ppl.Categorical(p=P[0]), [0, 2, 3, -1, 0.5], [*np.log([0.2, 0.3]), *[-np.inf] * 3]),
        (ppl.Categorical(p=P[0]), [True, False], np.log([0.5, 0.2])),
        (ppl.Categorical(p=P), [[1, 1], [2, 0]], [[np.log(0.5), -np.inf], np.log([0.3, 0.6])]),
        (ppl.Categorical(p=P), 2, np.log(P[:, 2])),
        (ppl.Categorical(logit=1000 * A), [1, 0], special.log_softmax(1000 * A, -1)[[0, 1], [1, 0]]),
        (ppl.Categorical(logit=[0, -np.inf]), [0, 1], [0, -np.inf]),
        (ppl.Multinomial([5, 7], p=P), COUNTS, stats.multinomial.logpmf(COUNTS, [5, 7], P)),
        (ppl.Multinomial(5, logit=A[0]), COUNTS, stats.multinomial.logpmf(COUNTS, 5, special.softmax(A[0]))),
        (ppl.Dirichlet(A), SHARES, list(map(stats.dirichlet.logpdf, SHARES, A))),
        (ppl.Dirichlet(A[0]), [[0.5, 0.6, -0.1], [0.5, 0.4, 0.3]], [-np.inf] * 2),
        (ppl.DiscreteUniform(-1, [2, 4]), [[-1, 4], [3, 0.5]], stats.randint.logpmf([[-1, 4], [3, 0.5]], -1, [3, 5])),
    ],
)
def test_densities(dist, x, expected):
    np.testing.assert_allclose(dist.log_density(x), expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    ("dist", "shape", "mean", "variance"),
    [
        (ppl.Categorical(p=P), (2,), P @ [0, 1, 2], P @ [0, 1, 4] - (P @ [0, 1, 2]) ** 2),
        (ppl.Multinomial(40, p=P), (2, 3), 40 * P, 40 * P * (1 - P)),
        (ppl.Dirichlet(A[0]), (2, 3), stats.dirichlet.mean(A[0]), stats.dirichlet.var(A[0])),
        (ppl.DiscreteUniform(-1, [2, 4]), (2,), *stats.randint.stats(-1, np.array([3, 5]))),
    ],
)
def test_draws_alone_and_in_a_model(dist, shape, mean, variance):
    m = ppl.Model()
    m.prior("x", dist, shape=shape)
    for x in (dist.sample((8000, *shape), seed=1), m.fit(8000, chains=1, seed=1, check=False)["x"].values[0]):
        assert np.isfinite(dist.log_density(x)).all()
        for errors in (x - mean, (x - mean) ** 2 - variance):
            assert (abs(errors.mean(0)) <= 4.5 * errors.std(0) / np.sqrt(8000)).all()


@pytest.mark.parametrize(
    ("declare", "why"),
    [
        (lambda m: m.prior("x", ppl.Categorical(p=[0.5, 0.6])), "sums to 1"),
        (lambda m: m.prior("x", ppl.Categorical(p=[1.5, -0.5])), "at least 0"),
        (lambda m: m.prior("x", ppl.Categorical(p=0.5)), "last axis"),
        (lambda m: m.prior("x", ppl.Dirichlet([1, 0])), "above 0"),
        (lambda m: m.prior("x", ppl.Dirichlet([1])), "two categories"),
        (lambda m: m.prior("x", ppl.Dirichlet(A), shape=(3, 2)), "shape"),
        (lambda m: m.prior("x", ppl.DiscreteUniform(3, 2)), "at least 3"),
        (lambda m: m.prior("x", ppl.DiscreteUniform(0, 2.5)), "whole"),
        (lambda m: m.observe("x", ppl.Categorical(p=P[0]), [1, 3]), "at most 2"),
        (lambda m: m.observe("x", ppl.Multinomial(5, p=P), COUNTS), "sums to 5"),
        (lambda m: m.observe("x", ppl.Dirichlet(A), P), "above 0"),
        (lambda m: m.data("x", A)[m.prior("z", ppl.DiscreteUniform(1, 2))], "from 1 to 2.*length 2"),
        (lambda m: m.data("x", A)[:, m.prior("z", ppl.Categorical(p=P[0])) - 1], "from -1 to 1"),
        (lambda m: m.data("x", A)[m.prior("z", ppl.Poisson(1))], "out of range"),
        (lambda m: m.data("x", A)[m.prior("z", ppl.Uniform(0, 1))], "continuous"),
        (lambda m: m.data("x", A)[m.prior("z", ppl.Bernoulli(p=0.5), shape=2).sum()], "from 0 to 2"),
    ],
)
def test_bad_input(declare, why):
    with pytest.raises(ppl.ModelError, match=why):
        declare(ppl.Model())


def assert_density(m, point, expected):
    """The compiled density, its gradient and the SymPy formula all match the function `expected` of the point."""
    assert m.log_density(point) == pytest.approx(expected(**point))
    for name, gradient in m.gradient(point).items():
        for at in np.ndindex(gradient.shape):
            step = np.zeros(gradient.shape)
            step[at] = 1e-6
            ahead, behind = (expected(**point | {name: point[name] + s}) for s in (step, -step))
            assert gradient[at] == pytest.approx((ahead - behind) / 2e-6, rel=1e-5, abs=1e-6)
        assert m.symbolic_gradient(name) != 0
    formula = written_out(m.symbolic())
    while leaves := [x for x in formula.atoms(sympy.Indexed) if all(i.is_number for i in x.indices)]:
        formula = formula.xreplace({x: sympy.Rational(float(point_at(point, x))) for x in leaves})
    assert float(formula) == pytest.approx(expected(**point))
    assert r"\sim" in m._repr_latex_()


def written_out(formula):
    """From the outside in, since the limits of a sum may hold the index of another."""
    if not formula.has(sympy.Sum):
        return formula
    if not isinstance(formula, sympy.Sum):
        return formula.func(*map(written_out, formula.args))
    *inner, (index, lower, upper) = formula.limits
    body = sympy.Sum(formula.function, *inner) if inner else formula.function
    return sum(written_out(body.subs(index, k)) for k in range(lower, upper + 1))


def point_at(point, x):
    return (point[str(x.base)] if isinstance(x.base, sympy.IndexedBase) else x.base)[tuple(map(int, x.indices))]


def test_as_priors_and_likelihoods():
    m = ppl.Model()
    a = m.prior("a", ppl.Exponential(rate=1), shape=3)
    w = m.prior("w", ppl.Dirichlet(a), shape=(2, 3))
    z = m.prior("z", ppl.Categorical(logit=a[:2]), shape=2)
    m.prior("k", ppl.Categorical(p=w[z]))
    m.prior("n", ppl.Multinomial([5, 7], p=w))

    def expected(a, w, z, k, n):
        prior = special.xlogy(a - 1, w).sum() + 2 * (special.gammaln(a.sum()) - special.gammaln(a).sum()) - a.sum()
        counts = (n * np.log(w) - special.gammaln(n + 1)).sum() + special.gammaln([6, 8]).sum()
        return prior + special.log_softmax(a[:2])[z].sum() + np.log(w[z, k]).sum() + counts

    assert_density(m, {"a": A[0], "w": SHARES, "z": np.array([1, 0]), "k": np.array([2, 1]), "n": COUNTS}, expected)


def test_a_chance_of_zero_that_no_row_has_leaves_the_gradient_finite():
    m = ppl.Model()
    q = m.prior("q", ppl.Uniform(0, 1), shape=1)
    m.prior("z", ppl.Categorical(p=q * np.array([1, 0, -1]) + np.array([0, 0, 1])), shape=4)
    point = {"q": np.array([0.3]), "z": np.array([0, 2, 2, 2])}
    assert_density(m, point, lambda q, z: np.log(q[0]) + 3 * np.log(1 - q[0]))


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, z: x[z],
        lambda x, z: x[:, z],
        lambda x, z: x[..., z[0]],
        lambda x, z: x[z, :, 1 - z],
        lambda x, z: x[1, ::-1, z],
        lambda x, z: x[None, :, z[:, None], np.array([1, 0])],
        lambda x, z: x.T[z][:, z.sum()],
        lambda x, z: x[0, z.cumsum(), abs(z - 1)],
        lambda x, z: x[:, z[z]],
    ],
)
def test_an_unknown_subscript_follows_numpy(pick):
    m = ppl.Model()
    picked = pick(m.prior("x", ppl.Flat(), shape=(2, 3, 2)), m.prior("z", ppl.Bernoulli(p=0.5), shape=2))
    weights = 1 + np.arange(picked.size).reshape(picked.shape)
    m.potential("y", weights * picked**2)
    point = {"x": np.random.default_rng(1).normal(size=(2, 3, 2)), "z": np.array([1, 0])}
    assert_density(m, point, lambda x, z: (weights * pick(x, z) ** 2).sum() + np.log(0.25))


def test_latex_gives_the_chances_an_index_of_their_own():
    m = ppl.Model()
    m.prior("z", ppl.Categorical(p=m.prior("w", ppl.Dirichlet([1, 1]))), shape=4)
    assert r"{z}_{i} &\sim \mathrm{Categorical}\left(\mathrm{p}={w}_{j}\right)" in m._repr_latex_()
