"""Powers, evolution, mixing times and paths."""

import itertools

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from ppl import MarkovChain, ModelError
from ppl.markov import powers


def ring(size):
    return sparse.eye_array(size, k=1) + sparse.eye_array(size, k=1 - size)


@pytest.mark.parametrize("steps", [0, 1, 2, 7, 100, 1e3])
def test_powers_match_numpy(steps):
    chain = MarkovChain.random(40, seed=1)
    exact = np.linalg.matrix_power(chain.power(1).to_numpy(), int(steps))
    assert_allclose(chain.power(steps), exact, rtol=1e-11)
    assert_allclose(chain.evolve(3, steps), exact[3], rtol=1e-11)


def test_huge_powers():
    assert_allclose(MarkovChain([[0.9, 0.1], [0.5, 0.5]]).power(10**100), [[5 / 6, 1 / 6]] * 2, rtol=1e-14)
    assert MarkovChain(ring(3)).evolve(0, 10**30).tolist() == [0, 1, 0]
    assert MarkovChain(ring(2)).evolve(0, 10**30 + 1).tolist() == [0, 1]
    assert MarkovChain([[1, 1e-30], [0, 1]]).power(10**30).loc[0, 0] == pytest.approx(np.exp(-1), rel=1e-12)


def test_a_large_sparse_chain_steps_and_settles(monkeypatch):
    size = 6000
    assert MarkovChain(ring(size)).evolve(5, 300)[305] == 1
    ends = sparse.lil_array((size, size))
    ends[0, 0] = ends[1, 1] = 1
    ends[2:, :3] = [0.1, 0.3, 0.6]
    assert MarkovChain(ends).evolve(9, 10**18)[:3].tolist() == pytest.approx([0.25, 0.75, 0])
    monkeypatch.setattr(powers, "_QUICK", 10**7)
    ends[0, 1] = 1e-20  # it stands still long before state 0 has drained
    with pytest.raises(ModelError, match="one by one"):
        MarkovChain(ends).evolve(9, 10**30)


@pytest.mark.parametrize("eps", [0.99, 0.5, 0.25, 0.01, 1e-8])
@pytest.mark.parametrize("transient", [False, True])
def test_mixing_time_matches_stepping(eps, transient):
    matrix = 0.8 * ring(6).toarray() + 0.2 * MarkovChain.random(6, seed=2).power(1).to_numpy()
    matrix[:, 0] *= not transient
    matrix /= matrix.sum(axis=1, keepdims=True)
    limit = np.linalg.matrix_power(matrix, 1000)
    distances = (np.abs(np.linalg.matrix_power(matrix, t) - limit).sum(axis=1).max() / 2 for t in itertools.count())
    assert MarkovChain(matrix).mixing_time(eps) == next(t for t, distance in enumerate(distances) if distance <= eps)


@pytest.mark.parametrize(("rate", "eps"), [(1e-10, 0.25), (1e-10, 1e-6), (0.1, 1e-100), (1e-200, 0.25)])
def test_mixing_time_of_two_states(rate, eps):
    with mpmath.workdps(300):
        exact = int(mpmath.ceil(mpmath.log(1.5 * eps) / mpmath.log(1 - 3 * mpmath.mpf(rate))))
    found = MarkovChain([[1 - rate, rate], [2 * rate, 1 - 2 * rate]]).mixing_time(eps)
    assert abs(found - exact) <= exact // 10**13


def test_mixing_time_counts_a_tie():
    assert MarkovChain([[0.9, 0.1], [0.1, 0.9]]).mixing_time(0.32) == 2
    assert MarkovChain([[1]]).mixing_time() == 0


@pytest.mark.parametrize(
    ("matrix", "eps", "message"),
    [
        (ring(3), 0.25, "never.*period 3"),
        (np.eye(2), 0.25, "never.*2 closed"),
        ([[1]], 0, "eps"),
        ([[1]], np.nan, "eps"),
    ],
)
def test_mixing_time_refuses(matrix, eps, message):
    with pytest.raises(ModelError, match=message):
        MarkovChain(matrix).mixing_time(eps)


def test_a_path_has_the_chain_s_frequencies():
    matrix = np.array([[0, 0.3, 0.7], [1, 0, 0], [0.2, 0.3, 0.5]])
    path = MarkovChain(matrix).simulate(200_000, seed=1)
    counts = np.bincount(3 * path[:-1] + path[1:], minlength=9).reshape(3, 3)
    expected = counts.sum(axis=1, keepdims=True) * matrix
    assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected * (1 - matrix))).all()


def test_a_path_begins_at_its_start_and_follows_its_seed():
    assert MarkovChain(ring(3), "abc").simulate(4, start="b").tolist() == list("bcab")
    chain = MarkovChain.random(5, seed=1)
    assert chain.simulate(0).shape == (0,)
    assert {chain.simulate(1, start=[0, 0.5, 0, 0.5, 0], seed=seed)[0] for seed in range(20)} == {1, 3}
    path = chain.simulate(50, seed=3).tolist()
    assert path == MarkovChain.random(5, seed=1).simulate(50, seed=np.random.default_rng(3)).tolist()
    assert path != chain.simulate(50, seed=4).tolist()
