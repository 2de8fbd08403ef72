"""Chains built for a target."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from ppl import MarkovChain, ModelError


def test_the_matrix_is_the_textbook_s():
    target, proposal = np.array([1, 2, 7, 3]), MarkovChain.random(4, seed=1)
    q = proposal.power(1).to_numpy()
    exact = q * np.minimum(1, target * q.T / (target[:, None] * q))
    exact += np.diag(1 - exact.sum(axis=1))
    for given in (proposal, q, sparse.csc_array(q)):
        assert_allclose(MarkovChain.metropolis(target, given).power(1), exact, rtol=1e-13)


@pytest.mark.parametrize(
    "target", [[5], [1, 1], [0, 1, 0, 3], [1e308, 1e308, 1e9], np.exp(-(np.linspace(-30, 30, 99) ** 2))]
)
def test_the_target_is_stationary(target):
    chain = MarkovChain.metropolis(target)
    scaled = target / np.max(target)
    assert_allclose(chain.stationary(), scaled / scaled.sum(), rtol=1e-12, atol=1e-305)
    assert chain.is_reversible
    assert chain.period == 1


def test_a_sparse_proposal_leaves_a_stretch_of_zeros():
    size = 100_000
    target = np.random.default_rng(0).uniform(1, 9, size) * (np.arange(size) >= 10)
    steps = sparse.diags_array([0.3, 0.7, 0.7, 0.3], offsets=[1, -1, size - 1, 1 - size], shape=(size, size))
    assert_allclose(MarkovChain.metropolis(target, steps).stationary(), target / target.sum(), rtol=1e-10)


def test_a_move_that_cannot_be_undone_is_rejected():
    assert_allclose(MarkovChain.metropolis([1, 2, 3], np.roll(np.eye(3), 1, axis=1)).power(1), np.eye(3))


def test_labels_align_the_proposal():
    proposal = pd.DataFrame([[0.9, 0.1], [0.5, 0.5]], ["a", "b"], ["a", "b"])
    for chain in (MarkovChain.metropolis({"b": 9, "a": 1}, proposal), MarkovChain.metropolis([1, 9], proposal)):
        assert chain.power(1).loc["a", "b"] == pytest.approx(0.1)
        assert chain.stationary()["b"] == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("target", "proposal", "message"),
    [
        ({"a": 1, "b": -1}, None, "negative.*'b'"),
        ([1, np.nan], None, "NaN.*state 1"),
        ([0, 0], None, "0 at every state"),
        ([], None, "a weight for each state"),
        ([1, 2], np.eye(3), "proposal has 3"),
        ([1, 2], np.ones((2, 2)), "proposal.*row 0"),
    ],
)
def test_wrong_arguments_are_named(target, proposal, message):
    with pytest.raises(ModelError, match=message):
        MarkovChain.metropolis(target, proposal)
