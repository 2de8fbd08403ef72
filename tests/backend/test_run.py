"""Seeds, threads, chunks, thinning, the progress bar and runs that cannot start."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ppl
from ppl.backend import local


def robust(rows=3000):
    m = ppl.Model()
    y = np.random.default_rng(0).normal(size=(rows, 3))
    m.observe("y", ppl.StudentT(4, m.prior("mu", ppl.Normal(0, 1), shape=3), m.prior("s", ppl.HalfNormal(1))), y)
    return m


def draws(m, *args, **options):
    return m.fit(*args, seed=1, check=False, **options)["mu"].values


@pytest.mark.parametrize(
    "method",
    ["auto", "nuts", {"mu": "slice", "s": "metropolis"}, "lookahead", ppl.Ensemble(walkers=8), ppl.SMC(particles=50)],
)
def test_draws_depend_on_neither_cores_nor_chunks(method, monkeypatch):
    m = robust(1000)
    expected = draws(m, 100, method=method, cores=1)
    assert np.array_equal(draws(m, 100, method=method, cores=3), expected)
    monkeypatch.setattr(local, "CHUNK_OPERATIONS", 1)
    assert np.array_equal(draws(m, 100, method=method, cores=2), expected)


def test_fits_on_two_threads_do_not_disturb_each_other():
    m = robust(200)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: draws(m, 300), range(2))
    assert np.array_equal(first, second)
    assert np.array_equal(first, draws(m, 300))


def test_thinning_keeps_every_kth_draw_and_hides_no_steps():
    full, thinned = (robust(20).fit(n, thin=k, seed=1, method="nuts", check=False) for n, k in ((60, 1), (20, 3)))
    assert np.array_equal(thinned["mu"], full["mu"][:, 2::3])
    assert thinned.to_datatree().sample_stats["n_steps"].sum() == full.to_datatree().sample_stats["n_steps"].sum()


def test_an_unseeded_fit_can_be_repeated_from_its_seed():
    m = robust(20)
    fit = m.fit(50, check=False)
    assert np.array_equal(m.fit(50, seed=fit.seed, check=False)["mu"], fit["mu"])
    assert m.fit(50, check=False).seed != fit.seed


def test_lp_is_the_log_density_of_the_draw():
    m = robust(20)
    fit = m.fit(5, seed=1, check=False)
    point = {name: fit[name].values[2, 3] for name in fit}
    assert fit.to_datatree().sample_stats["lp"][2, 3] == pytest.approx(m.log_density(point))


@pytest.mark.parametrize(("progress", "shown"), [(True, True), (False, False), (None, False)])
def test_the_bar_shows_when_asked_for(progress, shown, capsys):
    m = robust(20)
    draws(m, 50, progress=False)
    capsys.readouterr()
    draws(m, 50, progress=progress)
    printed = capsys.readouterr()
    assert ("100%" in printed.err, printed.out) == (shown, "")


def test_a_start_that_cannot_be_found_names_the_term_and_the_row():
    m = ppl.Model()
    m.observe("visits", ppl.Poisson(ppl.exp(m.prior("rate", ppl.Cauchy(0, 1))) * np.array([1, 0, 2])), [1, 3, 0])
    with pytest.raises(ppl.SamplingError, match=r"'visits' is -inf at row 1, with value 3, mean 0"):
        m.fit(seed=1)


def test_draws_that_cannot_fit_in_memory_are_refused_at_once():
    m = ppl.Model()
    m.prior("field", ppl.Normal(0, 1), shape=10**6)
    with pytest.raises(ppl.SamplingError, match="GB"):
        m.fit(10**7, seed=1)
