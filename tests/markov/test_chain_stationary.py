"""Structure, stationary distributions and reversibility, against brute force, mpmath and closed forms."""

import math

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from ppl import MarkovChain, ModelError
from ppl.markov import elimination, iteration, stationary


def walk_on(weights):
    weights = sparse.csr_array(weights)
    return MarkovChain(sparse.diags_array(1 / weights.sum(axis=1)) @ weights)


def cycle(states, size, weight=1.0):
    return sparse.csr_array((np.full(len(states), weight), (states, np.roll(states, -1))), shape=(size, size))


def clusters(count, each, link):
    """As much weight enters each state as leaves it, so a walk's stationary distribution is its share of the weight."""
    rng = np.random.default_rng(1)
    blocks = [sum(cycle(rng.permutation(each), each, rng.uniform(1, 3)) for _ in range(4)) for _ in range(count)]
    return sparse.block_diag(blocks) + cycle(np.arange(count) * each, count * each, link)


def assert_shares(weights):
    assert_allclose(walk_on(weights).stationary(), weights.sum(axis=1) / weights.sum(), rtol=1e-10)


def test_structure_matches_brute_force():
    rng = np.random.default_rng(0)
    periods = set()
    for size in rng.integers(1, 7, 150):
        graph = (np.eye(size)[rng.permutation(size)] * (rng.random((size, 1)) < 0.8)) + (rng.random((size, size)) < 0.1)
        graph[graph.sum(axis=1) == 0, 0] = 1
        walks = np.array([np.linalg.matrix_power(graph, steps) > 0 for steps in range(1, 20)])
        reach = walks.any(axis=0)
        recurrent = [state for state in range(size) if reach[reach[state], state].all()]
        period = math.lcm(*(math.gcd(*np.flatnonzero(walks[:, state, state]) + 1) for state in recurrent))
        periods.add(period)
        chain = walk_on(graph)
        assert (chain.is_irreducible, chain.period) == (reach.all(), period)
        if reach[np.ix_(recurrent, recurrent)].all():
            p = chain.stationary().to_numpy()
            flow = p[:, None] * chain.power(1).to_numpy()
            assert_allclose(flow.sum(axis=0), p, rtol=1e-13)
            assert np.flatnonzero(p).tolist() == recurrent
            assert chain.is_reversible == np.allclose(flow, flow.T)
        else:
            with pytest.raises(ModelError, match="not unique"):
                chain.stationary()
    assert periods >= {1, 2, 3, 4}


def test_ergodic_means_irreducible_and_aperiodic():
    matrices = [[[0, 1], [0.5, 0.5]], [[0, 1], [1, 0]], [[1, 0], [0.5, 0.5]]]
    assert [MarkovChain(matrix).is_ergodic for matrix in matrices] == [True, False, False]


def test_return_times_belong_to_each_closed_class():
    chain = MarkovChain([[0.9, 0.1, 0, 0], [0.5, 0.5, 0, 0], [0.2, 0.2, 0.3, 0.3], [0, 0, 0, 1]], "abcd")
    assert chain.mean_return_times().to_dict() == pytest.approx({"a": 1.2, "b": 6, "c": np.inf, "d": 1})
    with pytest.raises(ModelError, match=r"2 closed classes.*'a' and 'd'"):
        chain.stationary()


@pytest.mark.parametrize("seed", range(4))
def test_tiny_probabilities_keep_their_digits(seed):
    rates = 10.0 ** -np.random.default_rng(seed).uniform(1, 150, (7, 7))
    np.fill_diagonal(rates, 0)
    with mpmath.workdps(600):
        system = mpmath.matrix(rates.T.tolist())
        for state in range(7):
            system[state, state] = -mpmath.fsum(rates[state])
        system[0, :] = mpmath.ones(1, 7)
        exact = [float(value) for value in mpmath.lu_solve(system, [1, 0, 0, 0, 0, 0, 0])]
    assert_allclose(MarkovChain(rates + np.diag(1 - rates.sum(axis=1))).stationary(), exact, rtol=1e-13)


@pytest.mark.parametrize(("count", "each"), [(2, 120), (30, 40), (2, 10_000)])
def test_nearly_decomposable_chains(count, each):
    assert_shares(clusters(count, each, 1e-20))


def test_iteration_separates_many_clusters(monkeypatch):
    monkeypatch.setattr(stationary, "eliminate", lambda rates: None)
    assert_shares(clusters(200, 30, 1e-9))


def test_a_chain_past_both_methods_is_refused(monkeypatch):
    monkeypatch.setattr(elimination, "_MAX_STORED", 0)
    monkeypatch.setattr(iteration, "_MAX_PARTS", 1)
    with pytest.raises(ModelError, match="past the limits"):
        walk_on(clusters(4, 500, 1e-9)).stationary()


def test_a_grid_with_a_current():
    ring = cycle(np.arange(80), 80)
    loop = cycle(np.random.default_rng(0).permutation(6400)[:50], 6400, 5.0)
    assert_shares(sparse.kronsum(ring + 0.3 * ring.T, ring) + loop)


def test_a_long_queue_spans_more_than_a_float():
    size = 100_000
    queue = sparse.diags_array([0.7, 0.3], offsets=[1, -1], shape=(size, size)).tolil()
    queue[0, 0], queue[-1, -1] = 0.3, 0.7
    chain = MarkovChain(queue)
    assert chain.is_reversible
    assert_allclose(chain.stationary().to_numpy()[::-1][:700], 4 / 7 * (3 / 7) ** np.arange(700), rtol=1e-12)


@pytest.mark.parametrize("size", [290, 20_000])
def test_a_queue_served_in_pairs_is_geometric(size):
    up, down = 0.01, 0.99
    queue = sparse.diags_array([up, down], offsets=[1, -2], shape=(size, size)).tolil()
    queue[0, 0], queue[1, 0], queue[-1, -1] = down, down, up
    ratio = (math.sqrt(1 + 4 * up / down) - 1) / 2  # from up = down * (ratio + ratio**2), the flow across a cut
    assert_allclose(MarkovChain(queue).stationary()[:140], (1 - ratio) * ratio ** np.arange(140), rtol=1e-11)


def test_wells_across_a_barrier_below_the_smallest_float():
    size, middle = 2001, 1000
    slope = np.where(np.arange(size - 1) < middle, 0.1, 0.4)
    matrix = np.diag(slope, 1) + np.diag(0.5 - slope, -1)
    p = MarkovChain(matrix + np.diag(1 - matrix.sum(axis=1))).stationary()
    assert [p[0], p[middle], p[size - 1]] == pytest.approx([0.375, 0, 0.375], rel=1e-11)


def test_reversibility_sees_a_current_among_rare_states():
    def chain(clockwise):
        return walk_on([[1, 1e-40, 0, 0], [1, 0, clockwise, 1], [0, 1, 0, 1], [0, 1, 1, 0]])

    assert chain(1).is_reversible
    assert not chain(1.00001).is_reversible
    assert not walk_on(np.eye(3) + 1e-200 * np.roll(np.eye(3), 1, axis=1)).is_reversible


def test_reversibility_allows_for_single_precision():
    weights = np.random.default_rng(0).random((6, 6)).astype(np.float32)
    weights = weights + weights.T
    assert MarkovChain(weights / weights.sum(axis=1, keepdims=True)).is_reversible
