"""What a chain accepts, and what it says about the rest."""

import io
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from ppl import MarkovChain, ModelError

T = np.array([[0.9, 0.1], [0.5, 0.5]])
FRAME = pd.DataFrame(T, ["sun", "rain"], ["sun", "rain"])
FORMATS = ["coo", "csr", "csc", "lil", "dok", "dia", "bsr"]


@pytest.mark.parametrize(
    "given",
    [
        T.tolist(),
        T.astype(np.float32),
        list(T.astype(np.float32)),
        FRAME.astype("Float32"),
        [[Fraction(9, 10), Fraction(1, 10)], [Fraction(1, 2), 0.5]],
        *(kind(T).asformat(name) for kind in (sparse.coo_array, sparse.coo_matrix) for name in FORMATS),
    ],
)
def test_any_container_gives_the_same_chain(given):
    chain = MarkovChain(given)
    assert np.asarray(chain.power(1)) == pytest.approx(T)
    assert chain.power(1).sum(axis=1).tolist() == pytest.approx([1, 1], abs=1e-15)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, np.longdouble, object])
def test_any_dtype(dtype):
    assert MarkovChain(np.array([[0, 1], [1, 0]], dtype)).period == 2


def test_duplicates_add_and_stored_zeros_are_not_moves():
    given = sparse.csr_array(([0.5, 0.0, 0.5, 1.0], [1, 0, 1, 0], [0, 3, 4]))
    assert MarkovChain(given).period == 2
    assert given.data.tolist() == [0.5, 0, 0.5, 1]


def test_nothing_is_shared_with_the_caller():
    for given in (T.copy(), sparse.csr_array(T)):
        chain = MarkovChain(given)
        given[0, 0] = 7
        result = chain.stationary()
        result.iloc[0] = 7
        assert chain.stationary().tolist() == pytest.approx([5 / 6, 1 / 6])


def test_frames_go_by_label():
    for chain in (
        MarkovChain(FRAME[["rain", "sun"]]),
        MarkovChain(FRAME, states=["rain", "sun"]),
        MarkovChain(FRAME.reset_index(drop=True)),
        MarkovChain(pd.DataFrame(T), states=["sun", "rain"]),
    ):
        assert chain.power(1).loc["sun", "rain"] == pytest.approx(0.1)
    read = pd.read_csv(io.StringIO(",2,1\n1,0.1,0.9\n2,0.5,0.5"), index_col=0)
    assert MarkovChain(read).stationary()[1] == pytest.approx(5 / 6)


def test_rounding_below_zero_is_zero():
    assert MarkovChain([[0.9, 0.1, 1 - 0.9 - 0.1], [1, 0, 0], [1, 0, 0]]).stationary()[2] == 0


@pytest.mark.parametrize(
    ("given", "states", "message"),
    [
        ([[1, 0], [0.5, 0.4]], "ab", "row 'b' sums to 0.9"),
        ([[1, 0], [0.5, 0.500001]], None, "row 1 sums to 1.000001"),
        (T.T, None, "transpose"),
        (sparse.csr_array([[1, 0], [0, 0]]), None, "row 1 sums to 0.*diagonal"),
        ([[1, 0], [None, 1]], "ab", "NaN.*row 'b', column 'a'"),
        (sparse.csr_array([[1.5, -0.5], [0, 1]]), None, "negative.*row 0, column 1"),
        ([[np.inf, 0], [0, 1]], None, "infinite"),
        ([[0.5, 0.5]], None, "square"),
        ([], None, "square"),
        ([[1], [0.5, 0.5]], None, "rows differ"),
        (sparse.csr_array(T + 0j), None, "real"),
        (T, "abc", "3 labels"),
        (T, "aa", "'a' more than once"),
        (T, {"a", "b"}, "in order"),
        (T, [[0], [1]], "hashable"),
        (FRAME[["sun"]], None, "label 'rain'"),
        (FRAME, ["sun", "snow"], "label 'snow'"),
    ],
)
def test_a_wrong_matrix_is_named(given, states, message):
    with pytest.raises(ModelError, match=message):
        MarkovChain(given, states=states)


@pytest.mark.parametrize("start", ["rain", [0, 1], (0, 1), {"rain": 1}, pd.Series({"rain": 1, "sun": 0})])
def test_a_start_is_a_state_or_a_distribution(start):
    assert MarkovChain(FRAME).evolve(start, 2).to_dict() == pytest.approx({"sun": 0.7, "rain": 0.3})


@pytest.mark.parametrize("states", [[1, 0], [(0, 1), (1, 0)], [True, False], ["a", 0]])
def test_a_label_wins_over_a_position_or_a_distribution(states):
    chain = MarkovChain(T, states)
    assert chain.evolve(states[0], 1).tolist() == pytest.approx(T[0])
    assert chain.simulate(1, start=states[1]).tolist() == [states[1]]


@pytest.mark.parametrize(
    ("start", "steps", "message"),
    [
        ("snow", 1, "'snow'.*'sun', 'rain'"),
        ({"snow": 1}, 1, "'snow'"),
        ([1, 1], 1, "sums to 2"),
        ([1], 1, "each of the 2"),
        ([2, -1], 1, "negative.*'rain'"),
        ("sun", -1, "whole number"),
        ("sun", 1.5, "whole number"),
    ],
)
def test_a_wrong_start_or_count_is_named(start, steps, message):
    with pytest.raises(ModelError, match=message):
        MarkovChain(FRAME).evolve(start, steps)


def test_dense_work_is_refused_past_its_limit():
    chain = MarkovChain.metropolis(
        np.r_[1, np.zeros(99_999)], sparse.eye_array(100_000).tocsr()[np.zeros(100_000, int)]
    )
    for call in (
        lambda: chain.power(2),
        chain.mixing_time,
        chain.plot_powers,
        lambda: MarkovChain.random(100_000),
        lambda: MarkovChain.metropolis(np.ones(100_000)),
    ):
        with pytest.raises(ModelError, match=r"dense.*100,000"):
            call()


def test_a_chain_needs_no_compiler_or_plotting():
    code = (
        "import sys, ppl; assert 'MarkovChain' in dir(ppl) and not hasattr(ppl, 'Markov');"
        "ppl.MarkovChain.random(3).simulate(9); print({'numba', 'sympy', 'matplotlib'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
