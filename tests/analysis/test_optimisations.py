"""No optimisation changes a density or a gradient, and compression makes the cost independent of the rows."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl.backend import build
from ppl.backend.build import Compiler, Options
from ppl.dsl.model import statements

SHAPES = {"a": (), "b": (3,), "u": (4,), "v": (2,), "c": (4, 3), "s": (), "t": (4,)}
PLAIN = {"compress": False, "unroll": False, "spread": False, "arrange": False}


def compiled(model, **options):
    return Compiler(statements(model), Options(**options)).declared


def dataset(n, seed=0):
    rng = np.random.default_rng(seed)
    matrix, group = rng.normal(size=(n, 3)), rng.permutation(np.arange(n) % 4)
    return SimpleNamespace(
        X=matrix,
        x=matrix[:, 0],
        y=rng.normal(size=n),
        Y=rng.normal(size=(n, 3)),
        w=rng.uniform(0.5, 2, n),
        g=group,
        sorted=np.sort(group),
        h=rng.integers(2, size=n),
        k=rng.poisson(2, n),
    )


def normal(mean, sd=lambda p, d: np.exp(p.s), value=lambda d: d.y):
    return lambda p, d: (ppl.Normal, (mean(p, d), sd(p, d)), value(d))


def line(p, d):
    return p.a + p.b[0] * d.x


# Each case runs on unknowns and on plain arrays. It gives a potential, or a family, its arguments and a value.
COMPRESSIBLE = {
    "mean": normal(lambda p, d: p.a),
    "line": normal(line),
    "matrix": normal(lambda p, d: p.a + d.X @ p.b),
    "matrix on the right": normal(lambda p, d: p.b @ d.X.T - p.a),
    "summed product": normal(lambda p, d: (d.X * p.b).sum(1)),
    "column by column": normal(lambda p, d: sum(p.b[j] * d.X[:, j] for j in range(3))),
    "column vector": normal(lambda p, d: (d.X @ p.b[:, None])[:, 0]),
    "nested products": normal(lambda p, d: d.X @ (p.c.T @ p.u)),
    "scaled sum": normal(lambda p, d: p.a * (d.x - p.b[0]) / 3 + d.w / p.b[1]),
    "offset and polynomial": normal(lambda p, d: np.log(d.w) + p.b[0] * d.x + np.exp(p.b[1]) * d.x**2),
    "many terms": normal(lambda p, d: sum(p.c[j % 4, j % 3] * np.cos(j * d.x) for j in range(12))),
    "many terms by group": normal(lambda p, d: p.v[d.h] + sum(p.b[j % 3] * np.cos(j * d.x) for j in range(9))),
    "autoregression": normal(lambda p, d: p.a + p.b[0] * d.y[:-1], value=lambda d: d.y[1:]),
    "rank deficient": normal(lambda p, d: p.a + np.stack([d.x, 2 * d.x, 0 * d.x], 1) @ p.b + p.u[d.g]),
    "group": normal(lambda p, d: p.u[d.g] + p.a * d.x),
    "sorted group": normal(lambda p, d: p.u[d.sorted]),
    "non-centred": normal(lambda p, d: p.a + np.exp(p.b[0]) * p.u[d.g]),
    "non-centred, then indexed": normal(lambda p, d: (p.a + np.exp(p.b[0]) * p.u)[d.g]),
    "group times group": normal(lambda p, d: p.u[d.g] * p.v[d.h] + p.a * d.x),
    "crossed": normal(lambda p, d: p.u[d.g] + p.v[d.h]),
    "slopes": normal(lambda p, d: p.c[d.g, 0] + p.c[d.g, 1] * d.x),
    "rows of slopes": normal(lambda p, d: (p.c[d.g] * d.X).sum(-1)),
    "two means": normal(lambda p, d: np.where(d.h == 1, p.a, p.b[0]) + p.b[1] * d.x),
    "known errors": normal(line, lambda p, d: d.w),
    "scaled errors": normal(line, lambda p, d: np.exp(p.s) * d.w),
    "weights": normal(line, lambda p, d: np.exp(p.s) / np.sqrt(d.w)),
    "weighted variance": normal(line, lambda p, d: np.sqrt(np.exp(p.s) / d.w)),
    "weighted precision": normal(line, lambda p, d: 1 / np.sqrt(np.exp(p.s) * d.w)),
    "group scale": normal(line, lambda p, d: np.exp(p.t)[d.g]),
    "group precision": normal(line, lambda p, d: 1 / np.sqrt(np.exp(p.t[d.g]))),
    "group log scale": normal(line, lambda p, d: np.exp(p.s + p.t[d.g] + p.v[d.h])),
    "group scale and weights": normal(line, lambda p, d: np.exp(p.s) * np.exp(p.t)[d.g] * d.w),
    "two scales": normal(line, lambda p, d: np.where(d.h == 1, np.exp(p.s), np.exp(p.a))),
    "columns": normal(lambda p, d: p.b, lambda p, d: np.exp(p.t[:3]), lambda d: d.Y),
    "columns across": normal(lambda p, d: p.b[:, None] + p.a * d.x, value=lambda d: d.Y.T),
    "replicates": normal(lambda p, d: line(p, d)[:, None], value=lambda d: d.Y),
    "many outcomes": normal(lambda p, d: d.X @ p.c[:3] + p.b, lambda p, d: np.exp(p.t[1:]), lambda d: d.Y),
    "grouped columns": normal(lambda p, d: p.c[d.g], value=lambda d: d.Y),
    "log-normal": lambda p, d: (ppl.LogNormal, (line(p, d), np.exp(p.s)), d.w),
    "counts": lambda p, d: (ppl.Poisson, (np.exp(p.u[d.g]),), d.k),
    "counts with exposure": lambda p, d: (ppl.Poisson, (d.w * np.exp(p.a + p.u[d.g]),), d.k),
    "trials": lambda p, d: (bernoulli, (1 / (1 + np.exp(-p.a - p.u[d.g])),), d.h),
    "one coin": lambda p, d: (bernoulli, (1 / (1 + np.exp(-p.a)),), d.h),
    "least squares": lambda p, d: -0.5 * np.sum((d.y - line(p, d)) ** 2) / np.exp(p.s),
    "inner product": lambda p, d: -(d.y - line(p, d)) @ (d.y - line(p, d)),
    "weight, residual, residual": lambda p, d: -d.w * d.h * (d.y - line(p, d)) * (d.y - line(p, d)),
    "weighted density": lambda p, d: d.w * normal_density(line(p, d), np.exp(p.s), d.y),
}
OTHERS = {
    "weights of both signs": lambda p, d: d.x * (d.y - line(p, d)) ** 2,
    "two lines": normal(lambda p, d: np.where(d.h == 1, p.a, p.b[0] + p.b[1] * d.x)),
    "curve": normal(lambda p, d: p.u[d.sorted] * np.tanh(d.X @ p.b)),
    "added variances": normal(line, lambda p, d: np.sqrt(np.exp(p.s) + d.w)),
    "logistic": lambda p, d: (bernoulli, (1 / (1 + np.exp(-d.X @ p.b - p.u[d.sorted])),), d.h),
    "huge units": lambda p, d: -(((d.y - line(p, d)) * 1e85 * 1e85 / (1e170 * d.w)) ** 2),
    "negative factors": lambda p, d: np.log(-d.w * -np.exp(p.s)) + np.sqrt(-d.w * (-1 - p.a**2)),
}
CASES = COMPRESSIBLE | OTHERS


def bernoulli(p):
    return ppl.Bernoulli(p=p)


def normal_density(mean, sd, y):
    return stats.norm.logpdf(y, mean, sd) if isinstance(sd, float) else ppl.Normal(mean, sd).log_density(y)


SCIPY = {
    ppl.Normal: stats.norm.logpdf,
    ppl.LogNormal: lambda y, mu, sigma: stats.lognorm.logpdf(y, sigma, scale=np.exp(mu)),
    ppl.Poisson: stats.poisson.logpmf,
    bernoulli: stats.bernoulli.logpmf,
}


def declare(case, data):
    model = ppl.Model()
    term = case(SimpleNamespace(**{n: model.prior(n, ppl.Flat(), shape=s) for n, s in SHAPES.items()}), data)
    if isinstance(term, tuple):
        model.observe("y", term[0](*term[1]), term[2])
    else:
        model.potential("y", term)
    return model


def reference(case, data, flat):
    parts = np.split(flat, np.cumsum([np.prod(shape, dtype=int) for shape in SHAPES.values()]))
    term = case(SimpleNamespace(**{n: x.reshape(s) for (n, s), x in zip(SHAPES.items(), parts, strict=False)}), data)
    return np.sum(SCIPY[term[0]](term[2], *term[1]) if isinstance(term, tuple) else term)


def point():
    return np.random.default_rng(1).normal(0, 0.5, sum(np.prod(shape, dtype=int) for shape in SHAPES.values()))


@pytest.mark.parametrize("n", [13, 301])
@pytest.mark.parametrize("name", CASES)
def test_options_agree_with_scipy(name, n):
    case, data, flat = CASES[name], dataset(n), point()
    model, expected = declare(case, data), reference(case, data, flat)
    plain = compiled(model, **PLAIN).caller()(flat)
    assert plain[0] == pytest.approx(expected, rel=1e-11)
    step = 1e-6 * np.random.default_rng(2).normal(size=len(flat))
    difference = reference(case, data, flat + step) - reference(case, data, flat - step)
    assert 2 * plain[1] @ step == pytest.approx(difference, rel=1e-6)
    for options in [{}, *(PLAIN | {option: True} for option in PLAIN)]:
        value, gradient = compiled(model, **options).caller()(flat)
        assert value == pytest.approx(expected, rel=1e-11)
        np.testing.assert_allclose(gradient, plain[1], rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_alone_is_the_same_for_less_work(name):
    compiler = Compiler(statements(declare(CASES[name], dataset(40))))
    program = build.gradient_program(compiler.layout, compiler.addends())
    both, alone = build.compiled(program, program.without_result())
    np.testing.assert_allclose(alone.caller()(point())[1], both.caller()(point())[1], rtol=1e-12, atol=1e-12)
    assert alone.operations < both.operations
    assert alone.work_size <= both.work_size


@pytest.mark.parametrize("name", COMPRESSIBLE)
def test_compressed_cost_ignores_the_rows(name):
    few, many = (compiled(declare(CASES[name], dataset(n))).operations for n in (400, 9000))
    assert few == many < 9000


@pytest.mark.parametrize("name", ["line", "group", "rank deficient"])
def test_data_far_from_zero(name):
    data, flat = dataset(9000), point()
    data.x += 1e6
    data.y += 1e7
    flat[:] = 0
    flat[0 if name == "group" else 1] = 10
    model = declare(CASES[name], data)
    assert compiled(model).caller()(flat)[0] == pytest.approx(reference(CASES[name], data, flat), rel=1e-9)


@pytest.mark.parametrize("name", ["matrix", "weights", "group scale", *OTHERS])
def test_code_depends_on_neither_data_nor_large_lengths(name):
    # The length of a group's runs does follow the size of the groups.
    first, second = (compiled(declare(CASES[name], dataset(n, seed=n)), arrange=False).engine for n in (1000, 1777))
    assert first is second


def test_statements_from_a_loop_compress():
    def looped(n):
        data, model = dataset(n), ppl.Model()
        a, u = model.prior("a", ppl.Flat()), model.prior("u", ppl.Flat(), shape=4)
        for k in range(n):
            model.observe(f"y{k}", ppl.Normal(a * data.x[k] + u[int(data.g[k])], data.w[k]), data.y[k])
        flat = point()[:5]
        expected = stats.norm.logpdf(data.y, flat[0] * data.x + flat[1:][data.g], data.w).sum()
        assert compiled(model).caller()(flat)[0] == pytest.approx(expected, rel=1e-12)
        return compiled(model).operations

    assert looped(40) == looped(120)


def test_long_recurrence_with_scalar_priors():
    data, model, state = dataset(150), ppl.Model(), 0.0
    for k in range(150):
        state = np.sin(state) / 2 + model.prior(f"e{k}", ppl.Laplace(data.x[k], data.w[k]))
        model.observe(f"y{k}", ppl.Bernoulli(logit=state), data.h[k])

    def expected(shocks):
        states = list(itertools.accumulate(shocks, lambda state, shock: np.sin(state) / 2 + shock))
        chances = special.expit(states)
        return np.sum(stats.laplace.logpdf(shocks, data.x, data.w) + stats.bernoulli.logpmf(data.h, chances))

    step = 1e-6 * data.X[:, 1]
    for options in ({}, PLAIN):
        value, gradient = compiled(model, **options).caller()(data.y)
        assert value == pytest.approx(expected(data.y), rel=1e-12)
        assert 2 * gradient @ step == pytest.approx(expected(data.y + step) - expected(data.y - step), rel=1e-6)


def random_case(rng):
    """A weighted square or logarithm of generated parts, over rows or over rows and columns."""

    def pick(options):
        return options[rng.integers(len(options))]

    def combined(leaves, operations, depth):
        if not depth or rng.random() < 0.25:
            return pick(leaves)
        left, right = (combined(leaves, operations, depth - 1) for _ in range(2))
        operation = pick(operations)
        return lambda p, d: operation(left(p, d), right(p, d))

    means = [
        *(line, lambda p, d: p.a, lambda p, d: d.x, lambda p, d: d.h, lambda p, d: d.X @ p.b),
        *(lambda p, d: p.u[d.g], lambda p, d: p.v[d.h], lambda p, d: p.c.T[:, d.sorted], lambda p, d: p.b[:, None]),
        *(lambda p, d: (p.c[d.g] * d.X).sum(1), lambda p, d: d.Y.T, lambda p, d: line(p, d)[::-1]),
    ]
    scales = [
        *(lambda p, d: np.exp(p.s), lambda p, d: d.w, lambda p, d: 1.0 + d.h, lambda p, d: np.exp(p.t)[d.g]),
        *(lambda p, d: 1 + p.b[:, None] ** 2, lambda p, d: 3.0, lambda p, d: np.where(d.h == 1, np.exp(p.a), 2)),
    ]
    mean = combined(means, [np.add, np.add, np.subtract, np.subtract, np.multiply], 2)
    scale, weight = (
        combined(scales, [np.multiply, np.divide, np.add, lambda a, b: np.sqrt(a / b), lambda a, b: -a * -(b**2)], 2)
        for _ in range(2)
    )
    outer = pick([lambda x: x, lambda x: np.log1p(np.sum(x) ** 2), lambda x: -x[..., ::2], lambda x: np.mean(x) / 3])
    return lambda p, d: outer(
        weight(p, d) * (((d.y - mean(p, d)) / scale(p, d)) ** 2 + np.log(scale(p, d)) - d.h * mean(p, d))
    )


@pytest.mark.parametrize("seed", range(40))
def test_random_compression(seed):
    rng = np.random.default_rng(seed)
    case, data, flat = random_case(rng), dataset(rng.choice([12, 40, 300]), seed), point()
    model = declare(case, data)
    (value, gradient), (_, plain) = (compiled(model, **options).caller()(flat) for options in ({}, PLAIN))
    assert value == pytest.approx(reference(case, data, flat), rel=1e-10)
    np.testing.assert_allclose(gradient, plain, rtol=1e-9, atol=1e-11 * (abs(value) + abs(plain).max()))
