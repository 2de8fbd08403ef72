"""The base noises against SciPy's distributions."""

from functools import cache

import numba
import numpy as np
import pytest
from scipy import stats

from ppl.backend import abi
from ppl.backend.kernels import native, noise, state, stream
from tests.backend.kernels import harness
from tests.backend.kernels.scores import LIMIT, count_z

DRAWS = 100_000
GRID = np.array([-3.5, -3, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 3.5])


@cache
def filler(module):
    fill = module.fill

    @numba.njit
    def run(words, kind, target, count, a, b):
        fill(native.words(words.ctypes.data), kind, native.doubles(target), count, native.doubles(a), native.doubles(b))

    return run


def draw(name, a=0.0, b=0.0, count=DRAWS, module=noise):
    a, b, out = np.full(count, a, float), np.full(count, b, float), np.full(count + 1, -7.0)
    kind = state.NORMAL + state.NOISES.index(name)
    filler(module)(
        stream.seeded(np.random.default_rng(1)), kind, abi.address(out), count, abi.address(a), abi.address(b)
    )
    assert out[-1] == -7
    return out[:-1]


def misfit(values, reference):
    """The largest |z| of the mean, and of the distribution function from one tail to the other."""
    assert np.isfinite(values).all()
    mean, sd = reference.mean(), reference.std()
    if isinstance(reference.dist, stats.rv_discrete):
        np.testing.assert_array_equal(values, np.clip(values.round(), *reference.support()))
        edges = np.unique(np.floor(mean + sd * GRID))
    else:
        edges = reference.ppf(stats.norm.cdf(GRID))
    below = np.searchsorted(np.sort(values), edges, side="right")
    # The mean of a count that hardly ever varies is far from normal.
    of_mean = abs((values - mean).mean()) / sd * len(values) ** 0.5 if sd**2 * len(values) > 50 else 0
    return np.max([of_mean, *count_z(below, len(values), reference.cdf(edges))])


def test_normal():
    assert misfit(draw("normal"), stats.norm()) < LIMIT


def test_normal_in_every_layer_and_far_into_the_tails():
    values = draw("normal", count=20_000_000)
    edges = np.concatenate([[-np.inf], np.linspace(-5, 5, 401), [np.inf]])
    counts = np.bincount(np.clip(np.floor(values * 40) + 201, 0, 401).astype(int))
    assert count_z(counts, len(values), np.diff(stats.norm.cdf(edges))).max() < LIMIT


def test_the_stream_is_numpys_sfc64():
    reference = np.random.SFC64()
    words = {"state": stream.seeded(np.random.default_rng(1))}
    reference.state = reference.state | {"state": words}
    np.testing.assert_array_equal(draw("uniform"), np.random.Generator(reference).random(DRAWS))


def test_uniform():
    values = draw("uniform")
    assert ((values > 0) & (values < 1)).all()
    assert misfit(values, stats.uniform()) < LIMIT


@pytest.mark.parametrize("shape", [1e-8, 1e-3, 0.1, 0.5, 0.999, 1, 1.001, 2.5, 30, 1e4, 1e9])
def test_log_gamma(shape):
    assert misfit(draw("log_gamma", shape), stats.loggamma(shape)) < LIMIT


@pytest.mark.parametrize("mean", [1e-12, 1e-3, 0.5, 4, 16, 16.01, 19, 40, 1e3, 1e6, 1e9])
def test_poisson(mean):
    assert misfit(draw("poisson", mean), stats.poisson(mean)) < LIMIT


@pytest.mark.parametrize(
    ("trials", "chance"),
    [
        *((1, 0.3), (5, 0.9), (16, 0.5), (17, 0.5), (18, 0.03), (33, 0.97), (1000, 1e-12), (1000, 0.2)),
        *((10**6, 1e-5), (5 * 10**9, 1e-9), (5 * 10**9, 0.37), (5 * 10**9, 1 - 1e-9)),
    ],
)
def test_binomial(trials, chance):
    assert misfit(draw("binomial", trials, chance), stats.binom(trials, chance)) < LIMIT


def test_certain_counts():
    trials = np.tile([0, 1, 16, 17, 1000, 5e9], 100)
    assert not draw("poisson", 0).any()
    assert not draw("binomial", 0, 0.5).any()
    assert not draw("binomial", trials, 0, len(trials)).any()
    np.testing.assert_array_equal(draw("binomial", trials, 1, len(trials)), trials)


@pytest.mark.parametrize(
    ("name", "a", "b"),
    [
        *(("log_gamma", shape, 0) for shape in (0, -1, np.inf, -np.inf, np.nan)),
        *(("poisson", mean, 0) for mean in (-1e-300, -1, np.inf, -np.inf, np.nan)),
        *(("binomial", trials, 0.5) for trials in (-1, np.inf, np.nan)),
        *(("binomial", trials, chance) for trials in (0, 100) for chance in (-1e-9, 1 + 1e-9, np.inf, np.nan)),
    ],
)
def test_impossible_parameters_give_nan_for_their_element_only(name, a, b):
    assert np.isnan(draw(name, [3, a, 3], [0.5, b, 0.5], count=3)).tolist() == [False, True, False]


def test_planted_bug_is_caught():
    replacement = harness.patched(noise, "_binomial(rng, skipped - 1,", "_binomial(rng, skipped,")
    assert misfit(draw("poisson", 16.01, module=replacement), stats.poisson(16.01)) > LIMIT
