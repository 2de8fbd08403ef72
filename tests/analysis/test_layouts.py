"""Rows that are laid out anew, and matrices that are taken apart into columns, keep their density and gradient."""

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl.backend import build
from ppl.backend.build import Compiler, Options
from ppl.dsl.model import statements
from ppl.ir.plates import flattened

PEOPLE, ITEMS = 60, 12


def check(model, expected, switch):
    """Against SciPy, and against the gradient without the optimisation. Returns the size of its largest gather."""
    compiler = Compiler(statements(model))
    point = np.random.default_rng(1).normal(0, 0.5, compiler.layout.size)
    value, gradient = compiler.declared.caller()(point)
    named = {name: point[compiler.layout.part(name)].reshape(shape) for name, shape in compiler.layout.shapes.items()}
    assert value == pytest.approx(expected(**named), rel=1e-12)
    plain = Compiler(statements(model), Options(**{switch: False})).declared.caller()(point)[1]
    np.testing.assert_allclose(gradient, plain, rtol=1e-10, atol=1e-10)
    plates = flattened(build.gradient_program(compiler.layout, compiler.addends()).plates)
    return max((a.table.size for plate in plates for a in plate.accesses() if a.table is not None), default=0)


@pytest.mark.parametrize(
    ("share", "repeated", "is_table"), [(1, 0, True), (0.8, 0, True), (0.45, 0, False), (1, 9, False)]
)
def test_people_by_items(share, repeated, is_table):
    rng, m = np.random.default_rng(0), ppl.Model()
    cells = rng.permutation(PEOPLE * ITEMS)[: int(share * PEOPLE * ITEMS)]
    item, person = np.divmod(np.r_[cells, cells[:repeated]], PEOPLE)
    school, x, y = person // 7, rng.normal(size=len(item)), rng.integers(2, size=len(item))

    def logit(ability, trait, effect):
        return np.exp(trait[item, 0]) * (ability[person] - trait[item, 1]) + effect[school] * x

    shapes = {"ability": PEOPLE, "trait": (ITEMS, 2), "effect": 9}
    m.observe("y", ppl.Bernoulli(logit=logit(*(m.prior(n, ppl.Flat(), shape=s) for n, s in shapes.items()))), y)
    gathered = check(m, lambda **p: stats.bernoulli.logpmf(y, special.expit(logit(**p))).sum(), "arrange")
    assert (gathered <= PEOPLE) == is_table


@pytest.mark.parametrize("rows", [700, 3000, 20_000])
def test_large_groups_in_any_order_and_with_one_unused(rows):
    rng, m = np.random.default_rng(0), ppl.Model()
    group, x = rng.choice([0, 1, 2, 4, 5], rows, p=[0.5, 0.01, 0.19, 0.1, 0.2]), rng.uniform(0.1, 1, rows)
    y, weights = rng.poisson(2, rows), rng.uniform(size=rows)
    rate = ppl.exp(m.prior("a", ppl.Flat(), shape=6)[group] * x) + m.prior("b", ppl.Flat()) ** 2
    m.potential("y", weights * (y * ppl.log(rate) - rate))

    def expected(a, b):
        rate = np.exp(a[group] * x) + b**2
        return weights @ (y * np.log(rate) - rate)

    assert check(m, expected, "arrange") < rows / 6


def test_an_empty_place_where_the_density_is_undefined_counts_for_nothing():
    m, (item, person) = ppl.Model(), np.divmod(np.arange(1, PEOPLE * ITEMS), PEOPLE)
    first = (np.arange(PEOPLE) == 0) * 6.0, (np.arange(ITEMS) == 0) * 6.0
    a, b = (m.prior(name, ppl.Flat(), shape=len(x)) + x for name, x in zip("ab", first, strict=True))
    m.potential("y", ppl.log(9 - a[person] - b[item]))
    assert not check(m, lambda a, b: np.log(9 - (a + first[0])[person] - (b + first[1])[item]).sum(), "arrange")


@pytest.mark.parametrize("classes", [2, 3, 8])
@pytest.mark.parametrize("spread", [1, 2000])
def test_a_softmax_is_one_pass_over_the_rows(classes, spread):
    rng, m = np.random.default_rng(0), ppl.Model()
    x, y = spread * rng.normal(size=(200, 4)), rng.integers(classes, size=200)
    logit = ppl.concatenate([np.zeros((200, 1)), x @ m.prior("b", ppl.Flat(), shape=(4, classes - 1))], 1)
    m.observe("y", ppl.Categorical(logit=logit), y)
    assert not check(m, lambda b: special.log_softmax(np.c_[np.zeros(200), x @ b], 1)[range(200), y].sum(), "unroll")
