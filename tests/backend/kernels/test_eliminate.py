"""Sparse elimination against dense NumPy.

The entries are those of M = [[Q, b], [b', c]], and the log density of the unknowns u is -[u, 1]' M [u, 1] / 2.
"""

import ctypes

import numpy as np
import pytest
from scipy import sparse

from ppl.analysis.sparsity import plan_elimination
from ppl.backend.kernels import entry
from ppl.ir.graph import DRAW, GRADIENT, VALUE

ROWS = np.arange(120)


def grouped(*factors, shared=0):
    """The design of some grouping factors, with `shared` columns that every row reads."""
    return np.hstack([np.ones((len(ROWS), shared)), *(np.eye(levels.max() + 1)[levels] for levels in factors)])


def banded(size, width):
    return sum(np.eye(size, k=k) for k in range(width + 1))


UNEVEN = np.sqrt(4 * ROWS).astype(int)
DESIGNS = {
    "single": np.ones((3, 1)),
    "diagonal": np.eye(7),
    "dense": np.ones((9, 6)),
    "arrow": grouped(ROWS // 6, shared=3),
    "slopes": grouped(ROWS // 10, ROWS // 10, shared=2),
    "nested": grouped(ROWS // 40, ROWS // 20, ROWS // 5, shared=2),
    "unevenly nested": grouped(UNEVEN // 7, UNEVEN, shared=1),
    "tridiagonal": banded(30, 1),
    "banded": banded(30, 3),
    "crossed": grouped(ROWS % 8, ROWS // 8, shared=1),
    "sparsely crossed": grouped(*np.random.default_rng(0).integers(25, size=(3, len(ROWS)))),
}


class Problem:
    """Random values on a design's pattern, with the unknowns in a random order."""

    def __init__(self, name):
        rng = np.random.default_rng(1)
        design = rng.permutation(DESIGNS[name], axis=1)
        self.size = design.shape[1]
        self.structure = sparse.csr_array(design.T @ design + np.eye(self.size))
        self.pattern = plan_elimination(self.structure, np.inf)
        values = np.column_stack([design * rng.normal(size=design.shape), rng.normal(size=len(design))])
        self.matrix = values.T @ values + np.diag(rng.uniform(0.5, 2, self.size + 1))
        self.i, self.j = np.nonzero(np.tril(self.matrix))
        self.at = self.pattern.position(self.i, self.j)

    def run(self, mode, noise=()):
        """The value, and what follows the factors. The output starts as NaN, so that nothing can rely on zeros."""
        entries = self.pattern.entries
        source, table = np.concatenate([np.zeros(entries + self.size), noise]), self.pattern.table(mode)
        source[self.at] = self.matrix[self.i, self.j]
        source[entries : entries + self.size] = 1e-15 * source[self.pattern.starts[:-1]]
        extra = {VALUE: 0, GRADIENT: entries, DRAW: self.size + 1}[mode]
        target, before = np.append(np.full(1 + entries + extra, np.nan), [-7.0] * 8), source.copy()
        function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(entry.elimination().address)
        function(source.ctypes.data, table.ctypes.data, target.ctypes.data)
        np.testing.assert_array_equal(source, before)
        assert (target[-8:] == -7).all()
        return target[0], target[1 + entries : -8]

    def draw(self, noise):
        return self.run(DRAW, noise)[1][self.pattern.rank[:-1]]

    def dense(self):
        """The log integral without its 2 pi, the mean and the covariance."""
        q, b, c = self.matrix[:-1, :-1], self.matrix[-1, :-1], self.matrix[-1, -1]
        mean = -np.linalg.solve(q, b)
        return -0.5 * (np.linalg.slogdet(q)[1] + c + b @ mean), mean, np.linalg.inv(q)

    @property
    def fill(self):
        return self.pattern.entries - np.count_nonzero(np.tril(self.structure.toarray())) - self.size - 1


@pytest.fixture(params=DESIGNS)
def problem(request):
    return Problem(request.param)


@pytest.mark.parametrize("mode", [VALUE, GRADIENT, DRAW])
def test_value(problem, mode):
    assert problem.run(mode, np.ones(problem.size))[0] == pytest.approx(problem.dense()[0], rel=1e-11)


def test_gradient_is_the_mean_of_the_joint_gradient(problem):
    _, mean, covariance = problem.dense()
    moments = np.pad(covariance, (0, 1)) + np.outer(np.append(mean, 1), np.append(mean, 1))
    expected = np.where(problem.i == problem.j, -0.5, -1) * moments[problem.i, problem.j]
    np.testing.assert_allclose(problem.run(GRADIENT)[1][problem.at], expected, rtol=1e-9, atol=1e-12)


def test_draw_is_linear_in_the_noise_with_the_right_mean_and_covariance(problem):
    _, mean, covariance = problem.dense()
    np.testing.assert_allclose(problem.draw(np.zeros(problem.size)), mean, atol=1e-11)
    root = np.array([problem.draw(unit) - mean for unit in np.eye(problem.size)]).T
    np.testing.assert_allclose(root @ root.T, covariance, atol=1e-11)
    noise = np.random.default_rng(2).normal(size=problem.size)
    np.testing.assert_allclose(problem.draw(noise), mean + root @ noise, atol=1e-10)


@pytest.mark.parametrize("unit", [1e-120, 1e-20, 1e20, 1e120])
def test_the_determinant_neither_overflows_nor_underflows(unit):
    problem = Problem("nested")
    expected = problem.dense()[0] - problem.size * np.log(unit)
    units = np.append(np.full(problem.size, unit), 1)
    problem.matrix *= np.outer(units, units)
    assert problem.run(VALUE)[0] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("diagonal", [0, -1, np.nan, np.inf])
def test_an_impossible_precision_gives_nan(problem, diagonal):
    problem.matrix[0, 0] = diagonal
    value, draw = problem.run(DRAW, np.ones(problem.size))
    assert np.isnan([value, problem.run(VALUE)[0], problem.run(GRADIENT)[0], *draw[: problem.size]]).all()


def test_a_singular_precision_gives_nan():
    problem = Problem("dense")
    problem.matrix[:-1, :-1] = 0.1
    assert np.isnan(problem.run(VALUE)[0])


@pytest.mark.parametrize("name", ["diagonal", "arrow", "slopes", "nested", "unevenly nested"])
def test_one_factor_or_nested_ones_fill_nothing_in(name):
    assert Problem(name).fill == 0


@pytest.mark.parametrize("width", [1, 3])
def test_a_band_in_its_own_order_fills_nothing_in(width):
    structure = banded(30, width).T @ banded(30, width)
    pattern = plan_elimination(sparse.csr_array(structure), np.inf)
    assert pattern.entries == np.count_nonzero(np.tril(structure)) + 31


@pytest.mark.parametrize("name", ["crossed", "sparsely crossed"])
def test_crossed_factors_fill_in(name):
    assert Problem(name).fill > 0


def test_the_budget_counts_updates_exactly(problem):
    below = np.bincount(problem.pattern.columns) - 1
    updates = (below * (below + 1) // 2).sum()
    assert plan_elimination(problem.structure, updates) is not None
    assert plan_elimination(problem.structure, updates - 1) is None
