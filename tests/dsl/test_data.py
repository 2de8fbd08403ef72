"""Data as people hold it, dimensions, replaced data, and copies."""

import copy
import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray
from scipy import stats

import ppl

CLEAN = {"g": ["q", "p", "q", "r"], "x": [1, 0, 0, 1], "u": [2.0, 5.0, 2.0, -1.0], "y": [0.5, 1.5, -2.0, 4.0]}
POINT = {"a": np.array([0.1, 0.2, 0.7]), "b": 0.3}
QUICK = {"draws": 20, "warmup": 20, "chains": 1, "seed": 1, "check": False, "method": "nuts"}
FRAMES = [dict, pd.DataFrame, pl.DataFrame, pa.table]


def multilevel(frame):
    m = ppl.Model()
    d = m.table(frame)
    g, b = d.group("g"), m.prior("b", ppl.Normal(0, 1))
    a = m.prior("a", ppl.Normal(b * g.column("u"), 1), dims=g)
    m.observe("y", ppl.Normal(m.derive("mean", a[g] + b * d["x"]), 1), d["y"])
    return m


def expected():
    a, b = POINT.values()
    return stats.norm.logpdf(
        np.r_[b, a - b * np.r_[5, 2, -1], CLEAN["y"] - a[[1, 0, 1, 2]] - b * np.r_[1, 0, 0, 1]]
    ).sum()


HELD = {
    **{kind.__module__: kind(CLEAN) for kind in FRAMES},
    "nullable": pd.DataFrame(CLEAN).convert_dtypes(),
    "arrow-backed": pd.DataFrame(CLEAN).convert_dtypes(dtype_backend="pyarrow"),
    "narrow": pd.DataFrame(CLEAN).astype({"g": "category", "x": bool, "u": "int8", "y": "float32"}),
    "objects": pd.DataFrame(CLEAN, index=[7, 7, 2, 2], dtype=object),
    "unused level": pd.DataFrame(CLEAN).astype({"g": pd.CategoricalDtype(list("zrqp")), "x": "boolean"}),
    "sparse": pd.DataFrame(CLEAN).astype({"x": "Sparse[int]", "u": "category"}),
    "other columns": pd.DataFrame(CLEAN | {0: [None] * 4, ("a", "b"): [[1]] * 4}),
    "repeated unused": pd.concat([pd.DataFrame(CLEAN), pd.DataFrame([[1, 2]] * 4, columns=["z", "z"])], axis=1),
    "polars types": pl.DataFrame(CLEAN).cast({"g": pl.Categorical, "x": pl.Boolean, "u": pl.Decimal(5, 1)}),
    "chunked": pa.concat_tables([pa.table(CLEAN)[:1], pa.table(CLEAN)[1:]]),
    "dictionary": pa.table(CLEAN | {"g": pa.array(CLEAN["g"]).dictionary_encode()}),
    "records": pd.DataFrame(CLEAN).to_records(index=False),
    **{
        f"dict of {kind.__module__}": {k: kind(v) for k, v in CLEAN.items()}
        for kind in (pa.array, pl.Series, pd.Series)
    },
    "dict of xarray": {k: xarray.DataArray(v) for k, v in CLEAN.items()},
    "strided": {k: np.repeat(v[::-1], 2)[::-2] for k, v in CLEAN.items()},
    "masked": {k: np.ma.array(v) for k, v in CLEAN.items()},
    "odd numbers": CLEAN | {"y": np.array(CLEAN["y"], ">f8"), "u": tuple(map(decimal.Decimal, CLEAN["u"]))},
    "integer labels": CLEAN | {"g": [10, 9, 10, 100]},
}


@pytest.mark.parametrize("kind", HELD)
def test_every_container_gives_the_same_density(kind):
    assert multilevel(HELD[kind]).log_density(POINT) == pytest.approx(expected(), rel=1e-13)


@pytest.mark.parametrize("column", CLEAN)
@pytest.mark.parametrize(
    "kind",
    [
        *FRAMES,
        lambda c: pd.DataFrame(c).convert_dtypes(),
        lambda c: pd.DataFrame(c).convert_dtypes(dtype_backend="pyarrow"),
        lambda c: pd.DataFrame(c).astype("category"),
        lambda c: {k: pa.array(v) for k, v in c.items()},
        lambda c: pa.table({k: pa.array(v).dictionary_encode() for k, v in c.items()}),
        lambda c: {k: np.ma.array(CLEAN[k], mask=[x is None for x in v]) for k, v in c.items()},
    ],
)
def test_a_gap_is_found_in_every_container(kind, column):
    with pytest.raises(ppl.ModelError, match=f"'{column}'.*missing.*row 3"):
        multilevel(kind(CLEAN | {column: [*CLEAN[column][:3], None]}))


DAYS = [datetime.date(2020, 1, day) for day in (2, 1, 2, 3)]
DATES = ["2020-01-01", "2020-01-02", "2020-01-03"]


@pytest.mark.parametrize(
    ("column", "shown", "second"),
    [
        ([10, 9, 10, 100], [9, 10, 100], 10),
        ([10.0, 9.0, 10.0, 100.0], [9, 10, 100], 10),
        ([1, 0.5, 1, 2.5], [0.5, 1.0, 2.5], 1),
        (DAYS, DATES, "2020-01-02"),
        (pd.to_datetime(DAYS), DATES, "2020-01-02"),
        (np.array(DAYS, "M8[ns]"), DATES, "2020-01-02"),
        (pl.Series(DAYS), DATES, "2020-01-02"),
        (pd.to_datetime(DAYS) + pd.Timedelta("90min"), [f"{day} 01:30:00" for day in DATES], "2020-01-02 01:30"),
        (pd.cut(CLEAN["u"], [-2, 0, 3, 6]), ["(-2, 0]", "(0, 3]", "(3, 6]"], pd.Interval(0, 3)),
    ],
)
def test_labels_name_rows_and_select(column, shown, second):
    m = multilevel(CLEAN | {"g": column})
    fit = m.fit(**QUICK, data=CLEAN | {"g": column})
    assert list(fit.summary("a").index) == [f"a[{label}]" for label in shown]
    np.testing.assert_array_equal(fit["a"].sel(g=second), fit["a"][..., 1])


def test_a_table_lists_its_columns():
    d = ppl.Model().table(CLEAN)
    assert (list(d), "x" in d, "z" in d) == (list(CLEAN), True, False)


def test_levels_set_the_order_and_may_be_unused():
    m = ppl.Model()
    g = m.table(CLEAN).group("g", levels=list("rzqp"))
    m.potential("p", m.prior("a", ppl.Flat(), dims=g)[g])
    np.testing.assert_array_equal(m.gradient({"a": 0})["a"], [1, 0, 2, 1])


def test_a_table_of_levels_sets_their_order():
    m = ppl.Model()
    u = m.table({"g": list("rqp"), "u": [1, 10, 100]}, dim="g")["u"]
    g = m.table(CLEAN).group("g")
    m.potential("p", (m.prior("a", ppl.Flat(), dims=g) * u)[g])
    np.testing.assert_array_equal(m.gradient({"a": 0})["a"], [1, 20, 100])


def test_two_groups_index_one_dimension_by_label():
    m = ppl.Model()
    d = m.table({"home": list("pqr"), "away": list("rrq")})
    a = m.prior("a", ppl.Flat(), dims=d.group("home"))
    m.potential("p", a[d.group("away")])
    np.testing.assert_array_equal(m.gradient({"a": 0})["a"], [0, 1, 2])


@pytest.mark.parametrize("kind", FRAMES)
def test_replaced_data_is_the_model_declared_on_it(kind):
    new = {"g": list("sstqw"), "x": [1, 2, 3, 4, 5], "u": [1, 1, 2, 3, 4], "y": [3, 2, 1, 0, 1]}
    m = multilevel(CLEAN)
    replaced, direct = m.fit(**QUICK, data=kind(new)), multilevel(new).fit(**QUICK)
    for name in direct:
        xarray.testing.assert_identical(replaced[name], direct[name])
    assert m.log_density(POINT) == pytest.approx(expected())


def test_replaced_inputs_flow_through_every_operation():
    def model(x, i):
        m = ppl.Model()
        x, i = m.data("x", x, dims=("n", None)), m.data("i", i)
        b, z = m.prior("b", ppl.Normal(0, 1), shape=2), m.prior("z", ppl.Normal(0, 1), dims="n")
        mean = ((x - x.mean(0)) / x.std(0)) @ b + b[i] + np.flip(z).cumsum() + np.append(0, np.diff(z))
        m.observe("y", ppl.Normal(mean + np.zeros_like(z), 1), x[:, 0])
        return m

    new = {"x": np.arange(6).reshape(3, 2) ** 2, "i": [1, 1, 0]}
    m = model(np.eye(2), [0, 1])
    np.testing.assert_array_equal(m.fit(**QUICK, data=new)["z"], model(**new).fit(**QUICK)["z"])
    for data, cause in [
        (new | {"i": [0, 2, 0]}, "'i'.*row 1"),
        (new | {"x": np.full((3, 2), np.nan)}, "'x'.*missing"),
        ({"x": new["x"]}, "'i'.*broadcast"),
        ({"typo": 1}, "'typo'.*'x', 'i'"),
    ]:
        with pytest.raises(ppl.ModelError, match=cause):
            m.fit(data=data)


def test_labels_given_as_dims_are_copied_and_outlive_replaced_data():
    m, labels = ppl.Model(), list("rqp")
    a = m.prior("a", ppl.Normal(0, 1), dims={"g": labels})
    d = m.table(CLEAN)
    m.observe("y", ppl.Normal(a[d.group("g")], 1), d["y"])
    labels.reverse()
    assert list(m.fit(**QUICK, data={"g": ["p"], "y": [1]})["a"].g) == list("rqp")
    with pytest.raises(ppl.ModelError, match="no label 'z'"):
        m.fit(data={"g": ["z"], "y": [1]})


def test_the_table_that_set_the_labels_sets_them_again():
    m = ppl.Model()
    few, every = m.table({"g": ["q"]}, dim="few"), m.table({"g": list("pq")}, dim="every")
    m.derive("picked", m.prior("a", ppl.Normal(0, 1), dims=every.group("g"))[few.group("g")])
    fit = m.fit(**QUICK, data={"every": {"g": list("pqr")}})
    np.testing.assert_array_equal(fit["picked"], fit["a"].sel(g=["q"]))


def test_a_table_of_levels_is_replaced_with_the_rows():
    m = ppl.Model()
    u = m.table({"g": list("rqp"), "u": [1, 10, 100]}, dim="g")["u"]
    g = m.table(CLEAN).group("g")
    m.derive("by_row", (m.prior("a", ppl.Normal(0, 1), dims=g) * 0 + u)[g])
    fit = m.fit(**QUICK, data={"g": {"g": list("ts"), "u": [3, 4]}, "row": {"g": list("sst")}})
    np.testing.assert_array_equal(fit["by_row"][0, 0], [4, 4, 3])


@pytest.mark.parametrize("kind", [*FRAMES, lambda c: pd.DataFrame(c, copy=False)])
def test_data_is_copied_when_declared(kind):
    x, m = np.array([1.0, 2.0]), ppl.Model()
    d, b = m.table(kind({"x": x})), m.prior("b", ppl.Normal(0, 1))
    m.derive("total", 0 * b + d["x"] + m.data("input", x) + x)
    x[:] = 100
    for data in (None, {"input": [1, 2]}):
        np.testing.assert_array_equal(m.fit(**QUICK, data=data)["total"][0, 0], [3, 6])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("kind", FRAMES)
def test_models_and_fits_can_be_copied(clone, kind):
    m = multilevel(kind(CLEAN))
    fit, twin = m.fit(**QUICK), clone(m)
    pd.testing.assert_frame_equal(clone(fit).summary(), fit.summary())
    xarray.testing.assert_identical(twin.fit(**QUICK, data=CLEAN)["mean"], fit["mean"])
    twin.potential("extra", 1.0)
    assert [twin.log_density(POINT), m.log_density(POINT)] == pytest.approx([expected() + 1, expected()])


def test_a_deep_model_can_be_pickled():
    m = ppl.Model()
    total = b = m.prior("b", ppl.Flat())
    for _ in range(500):
        total = total + b
    m.potential("p", total)
    assert pickle.loads(pickle.dumps(m)).log_density({"b": 2}) == 1002


def test_init_chooses_each_chains_mode():
    m = ppl.Model()
    m.potential("wells", -((abs(m.prior("x", ppl.Flat())) - 50) ** 2))
    fit = m.fit(50, chains=2, init=[{"x": -50}, {"x": 50}], seed=1, check=False, method="nuts", cores=1)
    np.testing.assert_allclose(fit["x"].mean("draw"), [-50, 50], atol=1)


def test_thin_keeps_one_draw_in_so_many():
    m = multilevel(CLEAN)
    np.testing.assert_array_equal(m.fit(**QUICK, thin=3)["a"], m.fit(**QUICK | {"draws": 60})["a"][:, 2::3])
