"""A fit opens as it was saved, in any process, and a store that is not whole says so."""

import datetime
import decimal
import enum
import json
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import everything
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray
import zarr

import ppl
from ppl.storage.folder import FORMAT_VERSION, Folder, locked

FIXTURES = Path(__file__).parent / "fixtures"
SITES = pd.DataFrame({"site": list("aabc"), "x": [0.0, 1, 2, 3], "y": [1.0, 2, 4, 3], "secret": ["s3cr3t"] * 4})


def grouped(frame=SITES):
    m = ppl.Model()
    d = m.table(frame)
    site = d.group("site")
    effect = m.prior("effect", ppl.Normal(0, m.prior("spread", ppl.HalfNormal(2))), dims=site)
    mean = m.derive("mean", effect[site] + m.prior("b", ppl.Normal(0, 1)) * ppl.standardize(d["x"]))
    m.observe("y", ppl.Normal(mean, 1), d["y"])
    return m


def reopened(fit, folder):
    fit.save(folder / "fit.zarr")
    return ppl.load(folder / "fit.zarr")


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def fit():
    return grouped().fit(seed=1)


@pytest.fixture
def stored(fit, tmp_path):
    fit.save(tmp_path / "fit.zarr")
    return tmp_path / "fit.zarr"


def test_a_loaded_fit_is_the_same_fit(fit, stored):
    loaded, new = ppl.load(stored), {"site": ["c", "new"], "x": [5.0, 6.0]}
    xarray.testing.assert_identical(loaded.to_datatree(), fit.to_datatree())
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    for name in ("plan", "seed", "kernels", "warmup", "timings", "warnings", "interrupted", "failed_solves"):
        assert getattr(loaded, name) == getattr(fit, name)
    xarray.testing.assert_identical(*(f.predict(new, new_levels="sample", seed=2)["y"] for f in (fit, loaded)))
    xarray.testing.assert_identical(loaded.log_likelihood(), fit.log_likelihood())
    assert loaded.evidence() == fit.evidence()


def test_a_fresh_process_predicts(fit, stored):
    code = "import ppl, sys; print(ppl.load(sys.argv[1]).predict({'site': ['b'], 'x': [9]}, seed=2)['y'].sum().item())"
    printed = subprocess.run([sys.executable, "-c", code, stored], capture_output=True, text=True, check=True).stdout
    assert float(printed) == fit.predict({"site": ["b"], "x": [9]}, seed=2)["y"].sum().item()


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_released_format_opens_whole(version):
    path = FIXTURES / f"version{version}.zarr"
    loaded, model = ppl.load(path), everything.declare()
    root = zarr.open_group(path, mode="r")
    raw = root[root.attrs["ppl"]["group"]]["draws"][:]
    assert np.array_equal(loaded["effect"], raw[..., 2:5])
    assert loaded["effect"]["site"].values.tolist() == ["<west>", "north", "south/east"]
    assert loaded["shift"]["day"].values[0] == np.datetime64("2026-01-01")
    assert loaded["count"].dtype == np.int64
    point = {name: loaded[name].values[1, 3] for name in model._compiler().priors}
    assert loaded.model.log_density(point) == pytest.approx(model.log_density(point), rel=1e-12)
    assert loaded.to_datatree()["sample_stats"]["lp"][1, 3] == pytest.approx(model.log_density(point), rel=1e-12)
    expected = everything.operations(*(ppl.sum(point[name]) for name in "as"), ppl.stack([0.3, -0.2, 0.8, 0.1]))
    for k, value in enumerate(expected):
        np.testing.assert_allclose(loaded[f"operation {k}"][1, 3], np.asarray(value), rtol=1e-5)
    new = everything.ROWS.assign(site="elsewhere", height=3.0)[:2]
    assert np.isfinite(loaded.predict(new, new_levels="sample", seed=1)["y"]).all()


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_an_unfinished_run_of_every_released_format_opens(version):
    path = FIXTURES / f"version{version}-unfinished.zarr"
    loaded, root = ppl.load(path), zarr.open_group(path, mode="r")
    manifest = root.attrs["ppl"]
    by_round = root[manifest["group"]]["draws"][:, : manifest["rows"], 0].reshape(2, -1, 6)
    assert loaded.interrupted and by_round.shape[1] > 1
    assert np.array_equal(loaded["x"][..., 0], by_round.swapaxes(1, 2).reshape(2, -1))


def test_every_family_is_stored(tmp_path):
    loaded = reopened(ppl.load(FIXTURES / "version1.zarr"), tmp_path)
    assert repr(loaded.model) == repr(everything.declare())
    families = {x for x in map(vars(ppl).get, ppl.__all__) if isinstance(x, type) and issubclass(x, ppl.Distribution)}
    covered = {type(s.dist) for s in loaded._statements.values()}
    assert families - covered == {ppl.Distribution, ppl.Flat}


def test_a_family_of_ones_own_predicts_without_its_class(tmp_path):
    m = ppl.Model()
    m.observe("y", everything.Rayleigh(m.prior("s", ppl.LogNormal(0, 1)) * m.data("x", [1, 2])), [1.0, 3.0])
    fit = m.fit(seed=1)
    both = [f.predict({"x": [1, 2, 3]}, seed=2)["y"] for f in (fit, reopened(fit, tmp_path))]
    xarray.testing.assert_identical(*both)


def test_a_family_that_cannot_be_traced_still_summarises(tmp_path):
    class Tabled(ppl.Distribution):
        def formula(self, x):
            return -0.5 * (np.asarray(x) - self["mean"]) ** 2

    m = ppl.Model()
    m.observe("y", Tabled(mean=m.prior("mu", ppl.Flat())), [1.0, 3.0])
    loaded = reopened(fit := m.fit(seed=1), tmp_path)
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    with pytest.raises(ppl.ModelError, match=r"Tabled\.formula.*holds no code"):
        loaded.log_likelihood()


def test_callbacks_are_left_out_but_their_results_are_not(tmp_path):
    m = ppl.Model()
    mu, x = m.prior("mu", ppl.Normal(0, 1)), m.data("x", [1.0, 2.0])
    m.derive("cube", ppl.external(lambda v: v**3, mu))
    m.potential("box", ppl.external(lambda v: -(v**2), mu))
    m.observe("y", ppl.Normal(mu * ppl.external(np.max, x), 1), 0.5)
    fit = m.fit(seed=1)
    known, loaded = fit.evidence(), reopened(fit, tmp_path)
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    np.testing.assert_allclose(loaded["cube"], fit["mu"] ** 3)
    assert loaded.evidence() == known
    assert set(loaded.to_datatree()["posterior"]) == {"mu", "cube"}
    xarray.testing.assert_identical(loaded.log_likelihood(), fit.log_likelihood())
    with pytest.raises(ppl.ModelError, match=r"function a?max"):
        loaded.predict({"x": [5.0, 6.0, 7.0]})


@pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")
@pytest.mark.parametrize(
    "method",
    [
        "smc",
        "laplace",
        ppl.Ensemble(walkers=8),
        {"b": ppl.HMC(mass=np.array([2.0])), "spread": ppl.Metropolis(proposal=lambda x: ppl.LogNormal(ppl.log(x), 1))},
        {"b": ppl.Metropolis(proposal=ppl.Normal(0, 2))},
    ],
    ids=["smc", "laplace", "ensemble", "mass", "proposal"],
)
def test_every_kind_of_run(method, tmp_path):
    loaded = reopened(fit := grouped().fit(200, seed=1, method=method), tmp_path)
    xarray.testing.assert_identical(loaded.to_datatree(), fit.to_datatree())
    assert (loaded.warnings, loaded.pareto_k) == (fit.warnings, fit.pareto_k)
    if method == "smc":
        assert loaded.evidence() == fit.evidence()


def test_other_data_and_thinning_are_kept(tmp_path):
    m = grouped()
    m.prior("extra", ppl.Normal(0, 1), dims={"side": ["left", "right"]})
    fit = m.fit(seed=1, data=SITES.assign(site=list("xyzz"))).thin(7)
    loaded = reopened(fit, tmp_path)
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    refit = loaded.model.fit(seed=1, data=SITES)
    pd.testing.assert_frame_equal(refit.summary(), m.fit(seed=1).summary())


@pytest.mark.parametrize(
    "labels",
    [
        [3, 1, 2**60],
        [0.5, -np.inf, 2.0],
        [True, False, True],
        ["../../x", "é\0\n", "__import__('os')"],
        [b"a", b"b", b"\xff"],
        [(1, "a"), (1, "b"), (2, "a")],
        [datetime.date(2026, 1, k) for k in (1, 2, 3)],
        [datetime.time(k) for k in (1, 2, 3)],
        [decimal.Decimal(k) / 10 for k in (1, 2, 3)],
        [uuid.UUID(int=k) for k in (1, 2, 3)],
        pd.date_range("2026-01-01", periods=3, tz="Europe/Paris"),
        pd.period_range("2026-01", periods=3, freq="M"),
        pd.timedelta_range("1D", periods=3),
        pd.cut([1, 5, 9], [0, 2.5, 6, 10]),
        pd.interval_range(pd.Timestamp("2026-01-01"), periods=3),
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_labels_keep_their_type(labels, tmp_path):
    frame = {"site": list(labels), "x": [0, 1, 2], "y": [1, 2, 4]}
    loaded = reopened(fit := grouped(frame).fit(20, seed=1, check=False), tmp_path)
    assert loaded.summary().index.tolist() == fit.summary().index.tolist()
    np.testing.assert_allclose(loaded.predict(frame)["mean"], fit["mean"])


def test_a_label_of_ones_own_type_becomes_its_text(tmp_path):
    kind = enum.Enum("Kind", "B A")
    m = ppl.Model()
    m.prior("x", ppl.Normal([0, 9], 0.1), dims={"kind": list(kind)})
    assert reopened(m.fit(seed=1), tmp_path)["x"].sel(kind="Kind.A").mean() == pytest.approx(9, abs=0.1)


def test_every_library_gives_one_store_without_the_unused_columns(stored, tmp_path):
    grouped(pl.DataFrame(SITES.to_dict("list"))).fit(seed=1).save(tmp_path / "other")
    assert Folder.open(stored).manifest["digest"] == Folder.open(tmp_path / "other").manifest["digest"]
    text = Folder.open(stored).get("model").tobytes()
    assert b"site" in text and b"secret" not in text and b"s3cr3t" not in text


def test_nothing_is_replaced_unless_asked(stored, tmp_path):
    before, other = contents(stored), grouped().fit(seed=2)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        other.save(stored)
    assert contents(stored) == before
    other.save(stored, overwrite=True)
    assert ppl.load(stored).seed == 2
    assert sum(entry.is_dir() for entry in stored.iterdir()) == 1
    with locked(stored), pytest.raises(ppl.ModelError, match="Another run"):
        other.save(stored, overwrite=True)
    with pytest.raises(ppl.ModelError, match="not a fit"):
        other.save(tmp_path, overwrite=True)
    assert list(tmp_path.iterdir()) == [stored]


@pytest.mark.parametrize("name", ["fit.zarr", "new.zarr"])
def test_a_save_that_fails_leaves_no_trace(fit, stored, name, monkeypatch):
    def full(*_, **__):
        raise OSError("No space left on device")

    before = contents(stored.parent)
    monkeypatch.setattr("ppl.storage.runs.facts", full)
    with pytest.raises(OSError, match="No space"):
        fit.save(stored.parent / name, overwrite=True)
    assert contents(stored.parent) == before


@pytest.mark.parametrize("harm", ["delete", "truncate", "flip"])
def test_damage_to_any_file_is_noticed(stored, harm, tmp_path):
    needed = [file for file in contents(stored) if file.parent.parent != stored]
    assert len(needed) >= 9
    for file in needed:
        copy = shutil.copytree(stored, tmp_path / "copy", dirs_exist_ok=True)
        target, content = copy / file.relative_to(stored), bytearray(file.read_bytes())
        content[len(content) // 2] ^= 0x80
        target.unlink() if harm == "delete" else target.write_bytes(content[: len(content) // (1 + (harm != "flip"))])
        with pytest.raises(ppl.ModelError, match="damaged"):
            ppl.load(copy)


def test_a_newer_format_and_other_folders_are_named(stored, tmp_path):
    root = json.loads((stored / "zarr.json").read_text())
    root["attributes"]["ppl"]["format_version"] += 1
    (stored / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(ppl.ModelError, match="newer ppl"):
        ppl.load(stored)
    zarr.create_group(tmp_path / "plain")
    with pytest.raises(ppl.ModelError, match="not a fit"):
        ppl.load(tmp_path / "plain")
    with pytest.raises(FileNotFoundError, match="no fit"):
        ppl.load(tmp_path / "nowhere")
