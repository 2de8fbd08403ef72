"""A run with `store=` gives the draws of a run without, however often it is stopped."""

import errno
import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray

import ppl
from ppl.results.elements import choose
from ppl.storage import checkpoints, lazy, runs
from ppl.storage.folder import locked

QUICK = {"seed": 1, "check": False}
METHODS = {
    **{name: name for name in ("auto", "gibbs", "nuts", "hmc", "lookahead", "metropolis", "slice")},
    "ensemble": ppl.Ensemble(walkers=12),
    "population": ppl.Population(size=7),
}


def counts(y=(3, 0, 7, 2, 9)):
    m = ppl.Model()
    mu, sd = m.prior("mu", ppl.Normal(0, 1)), m.prior("sd", ppl.HalfNormal(1))
    effect = m.prior("effect", ppl.Normal(mu, sd), shape=5)
    m.observe("y", ppl.Poisson(m.derive("rate", ppl.exp(effect))), y)
    return m


def assert_same(found, expected):
    for name in ("posterior", "sample_stats"):
        xarray.testing.assert_equal(*(fit.to_datatree()[name].to_dataset() for fit in (found, expected)))
    assert (found.kernels, found.warmup, found.warnings) == (expected.kernels, expected.warmup, expected.warnings)
    assert not found.interrupted


def files(path):
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in path.rglob("*") if file.is_file()}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "run.zarr"


@pytest.fixture
def eager(monkeypatch):
    """Checkpoints come every few rounds."""
    monkeypatch.setattr(checkpoints.Pace, "rounds", lambda *_: 20)
    monkeypatch.setattr(checkpoints.Pace, "is_due", True)


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_more_draws_extend_a_run_and_fewer_leave_it_alone(method, store):
    m = counts()
    for draws in (50, 1100):
        expected = m.fit(draws, thin=2, method=method, **QUICK)
        assert_same(m.fit(draws, thin=2, method=method, store=store, **QUICK), expected)
        assert_same(ppl.load(store), expected)
    before = {file: content for file, content in files(store).items() if file.name != "lock"}
    assert_same(m.fit(70, thin=2, method=method, store=store, **QUICK), m.fit(70, thin=2, method=method, **QUICK))
    assert before.items() <= files(store).items()


@pytest.mark.parametrize("method", ["smc", "advi", "pathfinder"])
def test_other_runs_are_stored_but_not_extended(method, store):
    m = counts()
    expected = m.fit(60, method=method, **QUICK)
    for _ in range(2):
        assert_same(found := m.fit(60, method=method, store=store, **QUICK), expected)
        assert found.pareto_k == expected.pareto_k
    assert_same(ppl.load(store), expected)
    with pytest.raises(ppl.ModelError, match="draws=60"):
        m.fit(80, method=method, store=store, **QUICK)


def test_exact_draws_and_until_ess(store, tmp_path):
    m = ppl.Model()
    m.observe("y", ppl.Poisson(m.prior("rate", ppl.Gamma(1, rate=1))), [1, 4])
    m.fit(10, store=store, **QUICK)
    assert_same(m.fit(30, store=store, **QUICK), m.fit(30, **QUICK))
    for method, path in (("metropolis", tmp_path / "a"), (METHODS["ensemble"], tmp_path / "b")):
        expected = counts().fit(100, until_ess=600, method=method, **QUICK)
        assert expected["mu"].shape[1] > 100
        for _ in range(2):
            assert_same(counts().fit(100, until_ess=600, method=method, store=path, **QUICK), expected)
            assert_same(ppl.load(path), expected)


def test_a_run_without_a_seed_goes_on_with_its_own(store):
    first = counts().fit(20, store=store, check=False)
    assert_same(counts().fit(40, store=store, check=False), counts().fit(40, seed=first.seed, check=False))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": counts((3, 0, 7, 2, 8))}, "other data"),
        ({"method": "nuts"}, "another method"),
        ({"seed": 2}, "seed=1"),
        ({"chains": 2}, "chains=4"),
        ({"thin": 2}, "thin=1"),
        ({"warmup": 100}, "warmup=None"),
        ({"keep": "mu"}, "keep="),
        ({"init": {"mu": 0.5}}, "init="),
    ],
)
def test_another_run_is_refused_and_left_untouched(change, cause, store):
    counts().fit(20, store=store, **QUICK)
    before, options = files(store), QUICK | change
    with pytest.raises(ppl.ModelError, match=cause):
        options.pop("model", counts()).fit(20, store=store, **options)
    assert files(store) == before


def test_what_is_not_this_runs_store_is_refused(store, tmp_path):
    fit = counts().fit(20, store=store, **QUICK)
    with locked(store), pytest.raises(ppl.ModelError, match="Another run"):
        counts().fit(40, store=store, **QUICK)
    fit.save(tmp_path / "saved")
    before = files(tmp_path)
    for path, cause in (
        (tmp_path / "saved", "saved fit"),
        (tmp_path, "not a fit"),
        ("s3://bucket/run", "this machine"),
    ):
        with pytest.raises(ppl.ModelError, match=cause):
            counts().fit(20, store=path, **QUICK)
    assert files(tmp_path) == before


def test_a_black_box_is_known_by_its_values(store):
    def normal(sd):
        return lambda x: -0.5 * x @ x / sd**2

    ppl.sample(normal(1), np.zeros(2), draws=20, store=store, **QUICK)
    with pytest.raises(ppl.ModelError, match="other values"):
        ppl.sample(normal(2), np.zeros(2), draws=40, store=store, **QUICK)
    found = ppl.sample(normal(1), np.zeros(2), draws=40, store=store, **QUICK)
    assert_same(found, ppl.sample(normal(1), np.zeros(2), draws=40, **QUICK))


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("method", ["auto", ppl.SMC(particles=30)], ids=["auto", "smc"])
def test_warm_up_is_not_done_twice(method, store):
    def run(most=np.inf, **options):
        def density(x):
            if next(calls) > most:
                raise RuntimeError("lost")
            return -0.5 * x**2

        m, calls = ppl.Model(), itertools.count()
        m.potential("box", ppl.external(density, m.prior("x", ppl.Normal(3, 2))))
        return m.fit(5, method=method, **QUICK, **options), next(calls)

    expected, whole = run()
    with pytest.raises(RuntimeError, match="lost"):
        run(0.8 * whole, store=store)
    with pytest.raises(ppl.ModelError, match="no draws yet"):
        ppl.load(store)
    found, rest = run(store=store)
    assert_same(found, expected)
    assert rest < 0.6 * whole


@pytest.mark.usefixtures("eager")
def test_a_disk_that_fills_at_any_write_loses_nothing(store, monkeypatch):
    m, opened = counts(), Path.open

    def filling(path, mode="r", *args, **options):
        file = opened(path, mode, *args, **options)
        if "w" in mode and next(writes) >= room:
            with file:
                file.write(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        return file

    monkeypatch.setattr(Path, "open", filling)
    room = 0
    while True:
        writes, room = itertools.count(), room + 1
        try:
            found = m.fit(200, store=store, **QUICK)
            break
        except OSError as error:
            assert error.errno == errno.ENOSPC
    assert room > 12
    assert_same(found, m.fit(200, **QUICK))
    assert not list(store.rglob("*.partial"))


def test_fifty_kills_at_random_moments(tmp_path):
    script = Path(__file__).with_name("killer.py")
    result = subprocess.run([sys.executable, script, tmp_path, "50"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    seen = json.loads(result.stdout)
    assert seen["kills"] >= 50 and seen["warming up"] and seen["sampling"]


@pytest.mark.parametrize("method", ["auto", {("mu", "sd"): METHODS["ensemble"]}], ids=["auto", "ensemble"])
def test_draws_that_stay_on_disk_give_the_same_results(method, store, monkeypatch, tmp_path):
    m = counts()
    m.prior("grid", ppl.Poisson(ppl.exp(m._statements["mu"].value)), shape=(6, 5, 4))
    expected = m.fit(100, method=method, **QUICK)
    for module, name, value in ((runs, "LARGEST_LOADED", 0), (runs, "_NARROWEST", 7), (runs, "_READ", 1)):
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(lazy, "_AT_ONCE", 6000)
    monkeypatch.setattr("ppl.results.draws._SMALL", 1000)
    found = m.fit(100, method=method, store=store, **QUICK)
    largest, read = [0], lazy.StoredDraws.__array__

    def watched(self, *args, **options):
        largest.append(self.size)
        return read(self, *args, **options)

    monkeypatch.setattr(lazy.StoredDraws, "__array__", watched)
    pd.testing.assert_frame_equal(found.summary(), expected.summary())
    for key in (
        (1, slice(3, 50, 7), 2),
        (slice(None), [9, 2], [4, 0], -1),
        (0, 0, 1, 2, 3),
        (..., slice(None, 0, -2), 0, 0),
    ):
        xarray.testing.assert_identical(found["grid"][key], expected["grid"][key])
    xarray.testing.assert_allclose(found.autocorrelation("grid"), expected.autocorrelation("grid"))
    shown, wanted = (choose(fit, "grid", 12) for fit in (found, expected))
    assert shown.labels == wanted.labels and np.array_equal(shown.draws, wanted.draws)
    assert max(largest) <= 6000 < expected["grid"].size
    assert_same(found, expected)
    assert_same(found.thin(3), expected.thin(3))
    xarray.testing.assert_identical(found.predict(seed=1)["y"], expected.predict(seed=1)["y"])
    found.save(tmp_path / "copy")
    assert_same(ppl.load(tmp_path / "copy"), expected)


def test_keep_records_less_and_changes_no_draw(store):
    m = counts()
    whole, kept = m.fit(**QUICK), m.fit(keep=["rate", "mu"], store=store, seed=1)
    for fit in (kept, ppl.load(store)):
        assert list(fit) == ["mu", "rate"] and fit._run.trace.shape[2] == 6
        pd.testing.assert_frame_equal(fit.summary(), whole.summary(["mu", "rate"]))
        assert set(fit.to_datatree()["posterior"]) == {"mu", "rate"}
        with pytest.raises(KeyError, match="keep="):
            fit["sd"]
        for use in (fit.loo, fit.evidence, lambda fit=fit: fit.predict()["y"]):
            with pytest.raises(ppl.ModelError, match=r"'effect'.*keep="):
                use()
    effects = m.fit(keep="effect", **QUICK)
    xarray.testing.assert_identical(effects["rate"], whole["rate"])
    xarray.testing.assert_identical(effects.predict(seed=1)["y"], whole.predict(seed=1)["y"])
    for keep in ("y", [], ["mu", "nu"], 3):
        with pytest.raises(ppl.ModelError, match="keep="):
            m.fit(keep=keep)
