"""Tables as people have them: every library agrees, and what a spreadsheet leaves behind is refused by name."""

import datetime
import decimal
import io
import itertools
import unicodedata
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
import xarray
from scipy import stats

import ppl

QUICK = {"draws": 10, "warmup": 10, "chains": 1, "seed": 1, "check": False, "method": "nuts"}
ROWS = {"g": ["q", "p", "q", "r"], "x": [1, 0, 0, 1], "y": [0.5, 1.5, -2.0, 4.0]}
LIBRARIES = {"pandas": pa.Table.to_pandas, "polars": pl.from_arrow, "pyarrow": lambda table: table}
READERS = [pd.read_csv, pl.read_csv, pyarrow.csv.read_csv]


def regression(frame, **options):
    m = ppl.Model()
    d = m.table(frame)
    g = d.group("g", **options)
    a, b = m.prior("a", ppl.Normal(0, 1), dims=g), m.prior("b", ppl.Normal(0, 1))
    m.observe("y", ppl.Normal(m.derive("mean", a[g] + b * d["x"]), 1), d["y"])
    return m


def labels_of(column, **options):
    return ppl.Model().table({"g": column}).group("g", **options).labels.tolist()


def ordered(items):
    """Three increasing labels, laid out as those of ROWS are."""
    return [items[k] for k in (1, 0, 1, 2)]


# The second and the third are both 01:30 in New York, either side of the end of summer time.
HOURS = [datetime.datetime(2021, 11, 7, hour, 30, tzinfo=datetime.UTC) for hour in (4, 5, 6)]
LABELS = {
    "text": pa.array(ROWS["g"]),
    "ordered, with an unused level": pa.DictionaryArray.from_arrays([2, 3, 2, 1], list("zrqp"), ordered=True),
    "chunks with their own dictionaries": pa.chunked_array(
        [pa.array(part).dictionary_encode() for part in (["q", "p"], ["q", "r"])]
    ),
    "integers": pa.array(ordered([9, 10, 2**60 + 1]), pa.uint64()),
    "decimals": pa.array(ordered([decimal.Decimal(x) for x in ("0.10", "2.00", "10.50")])),
    "dates": pa.array(ordered([datetime.date(2020, 1, day) for day in (1, 2, 3)])),
    "times": pa.array(ordered(HOURS), pa.timestamp("ns")),
    "zoned times": pa.array(ordered(HOURS), pa.timestamp("us", "America/New_York")),
    "durations": pa.array(ordered([datetime.timedelta(hours=h) for h in (1, 2, 30)])),
}


@pytest.mark.parametrize("kind", LABELS)
def test_a_fit_from_any_library_predicts_from_any_other(kind):
    y = pa.array([decimal.Decimal(str(value)) for value in ROWS["y"]])
    table = pa.table({"g": LABELS[kind], "x": pa.array(ROWS["x"]).cast(pa.bool_()), "y": y})
    readers = [
        *LIBRARIES.values(),
        lambda t: t.to_pandas(types_mapper=pd.ArrowDtype),
        lambda t: pl.from_arrow(t).lazy(),
    ]
    fits = [regression(read(table)).fit(**QUICK) for read in readers]
    plain = regression(ROWS).fit(**QUICK)
    for fit, read in itertools.product(fits, readers):
        xarray.testing.assert_identical(fit["a"], fits[0]["a"])
        assert list(fit.summary("a").index) == list(fits[0].summary("a").index)
        np.testing.assert_array_equal(fit["a"], plain["a"])
        np.testing.assert_allclose(fit.predict(read(table[2:]))["mean"], plain["mean"][..., 2:], rtol=1e-12)


def test_a_time_is_the_same_label_in_any_zone():
    local = [hour.astimezone(zoneinfo.ZoneInfo("America/New_York")) for hour in ordered(HOURS)]
    fit = regression(ROWS | {"g": local}).fit(**QUICK)
    np.testing.assert_allclose(fit.predict({"g": HOURS, "x": [0] * 3})["mean"], fit["a"])
    np.testing.assert_array_equal(fit["a"].sel(g=pd.Timestamp(HOURS[2])), fit["a"][..., 2])


@pytest.mark.parametrize(
    "frame",
    [
        pl.LazyFrame(ROWS),
        pa.record_batch(ROWS),
        pl.DataFrame(ROWS).cast({"g": pl.Enum(list("zrqp"))}),
        pd.DataFrame(ROWS).to_dict("records"),
        pd.DataFrame(ROWS).set_index("g"),
        pd.DataFrame(ROWS).set_index(["g", "x"]),
        pd.DataFrame(ROWS).set_index("g", drop=False),
        pd.DataFrame(ROWS, index=[np.nan, 1, np.nan, 0]),
        pd.DataFrame(ROWS, index=pd.date_range("2020", periods=4, tz="UTC")[::-1]),
    ],
)
def test_other_frames_give_the_density(frame):
    a, b = np.array([0.1, 0.2, 0.7]), 0.3
    expected = stats.norm.logpdf(np.r_[a, b, ROWS["y"] - a[[1, 0, 1, 2]] - b * np.array(ROWS["x"])]).sum()
    assert regression(frame).log_density({"a": a, "b": b}) == pytest.approx(expected)


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("q,1,oops", "'y'.*'oops' at row 3"),
        ("q,1,n/a", "'y'.*row 3"),
        ('q,1,"1,5"', "'y'.*'1,5' at row 3.*comma"),
        ("q,1,1_5", "'y'.*'1_5' at row 3"),
        ("g,x,y", "'x'.*row 3.*repeats the header"),
        ("Total,6,7.5", "totals at row 3"),
        ("Grand total:,,7.5", "row 3"),
        ("q ,1,2", "'g'.*'q ' at row 3.*'q'.*spaces"),
        ("q\xa0,1,2", "'g'.*row 3.*spaces"),
        ("\x1b[32mq\x1b[0m,1,2", "'g'.*row 3.*invisible"),
        ("q\u200b,1,2", r"'g'.*u200b' at row 3.*Unicode"),
        (unicodedata.normalize("NFD", "é,1,2"), "'g'.*row 3.*Unicode"),
        *((f"{gap},1,2", "'g'.*missing.*row 3|'g'.*row 3.*missing") for gap in ("", " ")),
    ],
)
def test_a_bad_line_is_named_whoever_read_the_file(read, line, cause):
    text = f"g,x,y\nq,1,0.5\np,2,3\né,3,4\n{line}\n"
    with pytest.raises(ppl.ModelError, match=cause):
        regression(read(io.BytesIO(text.encode())))


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (pd.DataFrame(ROWS | {"x": ["1", None, "?", "2"]}, index=list("abcd")), r"'\?' at row 2 \('c'\)"),
        (ROWS | {"x": list("1234")}, "row 0.*stored as text"),
        (ROWS | {"x": ["True", "false", "maybe", "True"]}, "'maybe' at row 2"),
        (ROWS | {"g": ["q", "q\0", "p", "r"]}, "row 1.*invisible"),
        (ROWS | {"g": ["Oslo", "Bergen", "OSLO", "Oslo"]}, "'OSLO' at row 2.*'Oslo'.*case"),
        ({"g;x;y": [1]}, "separator ';'"),
        ({" G": [1]}, "Is it ' G'"),
        ({"Report": [1], "Unnamed: 1": [1]}, "title"),
        (pd.DataFrame(ROWS).iloc[0], "iloc"),
        (pd.DataFrame(ROWS | {"x": [1, 2, 4, 7]}, index=["a", "b", "c", "All"]), "totals at row 3"),
        (ROWS | {"x": [10.0, 3.33, 3.33, 3.33], "note": ["TOTAL", "", "", ""]}, "totals at row 0"),
    ],
)
def test_the_cause_is_named(frame, cause):
    with pytest.raises(ppl.ModelError, match=cause):
        regression(frame)


@pytest.mark.parametrize(
    "change", [{"g": ["BP", "Eni", "BP", "Total"]}, {"x": [1, 2, 4, 7]}, {"x": [1, 2, 4, 7], "z": ["total hip"] * 4}]
)
def test_one_sign_of_a_total_is_not_enough(change):
    assert np.isfinite(regression(ROWS | change).log_density({"a": 0, "b": 0}))


@pytest.mark.parametrize(
    "labels",
    [
        ["EU", "NA", "ZA"],
        ["+", "-"],
        ["1.1", "1.10"],
        ["Nan", "None", "null"],
        ["e", "é"],
        ["a b", "ab"],
        ["AA", "Aa", "aa"],
        ["07", "7"],
    ],
)
def test_labels_that_differ_are_kept(labels):
    assert labels_of(labels) == labels


def test_lookalikes_can_be_declared_to_differ():
    genotypes = ["aa", "aa ", "AA", ""]
    assert labels_of(genotypes, levels=genotypes) == genotypes
    m = regression(ROWS | {"g": genotypes}, exact=True)
    fit = m.fit(**QUICK, data=ROWS | {"g": ["b", "b ", "b", "c"]})
    assert list(fit["a"].g) == ["b", "b ", "c"]
    assert not fit.predict({"g": ["c "], "x": [0]}, new_levels="mean")["mean"].any()
    fit = regression(ROWS | {"g": genotypes}, levels=genotypes).fit(**QUICK)
    np.testing.assert_allclose(fit.predict({"g": genotypes, "x": [0] * 4})["mean"], fit["a"])


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (list("pqr"), "q "),
        (["Bergen", "Bodø", "Oslo"], "oslo"),
        (list("pqr"), ""),
        ([7, 8, 9], "007"),
        (["7", "8", "9"], 7),
        ([0.3, 0.5, 1], 0.1 + 0.2),
        ([datetime.date(2020, 1, day) for day in (1, 2, 3)], "2020-01-02"),
        (HOURS, HOURS[0].replace(tzinfo=None)),
    ],
)
def test_a_fitted_label_spelt_another_way_is_not_a_new_level(fitted, new):
    fit = regression(ROWS | {"g": ordered(fitted)}).fit(**QUICK)
    with pytest.raises(ppl.ModelError, match=r"'g'.*row 0.*exact=True"):
        fit.predict({"g": [new], "x": [0]}, new_levels="sample")


def test_labels_compare_and_index_and_follow_new_data():
    m = ppl.Model()
    d = m.table(ROWS)
    g = d.group("g")
    a, beta = m.prior("a", ppl.Normal(0, 1), dims=g), m.prior("beta", ppl.Normal(0, 1), shape=2)
    m.derive("flags", (g == "q") + 10 * (g != "p") + 100 * g.isin(["p", "r"]) + 0 * beta[0])
    m.derive("contrast", a["r"] - a["q"])
    m.derive("product", d[["y", "x"]] @ beta)
    m.observe("y", ppl.Normal(a["q"] * (g == "q"), 1), d["y"])
    assert m.gradient({"a": 0, "beta": 0})["a"] == pytest.approx([0, -1.5, 0])
    assert "has_label" in str(m.symbolic())
    new = {"g": ["r", "q", "s", "p"], "x": [1, 2, 3, 4], "y": [4, 5, 6, 7]}
    fit, refit = m.fit(**QUICK), m.fit(**QUICK, data=new)
    np.testing.assert_array_equal(fit["flags"][0, 0], [11, 100, 11, 110])
    for source, draws in ((refit, refit), (fit, fit.predict(new, new_levels="sample"))):
        np.testing.assert_array_equal(draws["flags"][0, 0], [110, 11, 10, 100])
        np.testing.assert_allclose(draws["contrast"], source["a"].sel(g="r") - source["a"].sel(g="q"))
        np.testing.assert_allclose(draws["product"], source["beta"].values @ [new["y"], new["x"]])
    with pytest.raises(ppl.ModelError, match="'g' has the new level 's' at row 2"):
        fit.predict(new)
    with pytest.raises(ppl.ModelError, match="no label 'q'"):
        m.fit(data=new | {"g": list("rQsp")})
    for mistake in (lambda: g == "Q", lambda: a["Q"]):
        with pytest.raises(ppl.ModelError, match="no label 'Q', only 'p', 'q', 'r'"):
            mistake()
    with pytest.raises(ppl.ModelError, match="no labels"):
        beta["q"]


@pytest.mark.parametrize("left", [pd.DataFrame(np.eye(2)), pd.Series([1.0, 2.0])])
def test_an_operator_that_is_not_handed_over_says_what_to_write(left):
    v = ppl.Model().prior("v", ppl.Flat(), shape=2)
    with pytest.raises(TypeError, match="to_numpy"):
        left @ v


def walk(column, **options):
    m = ppl.Model()
    return m.prior("level", ppl.GaussianRandomWalk(1), dims=m.table({"t": column}).group("t", **options))


DOSES = ["low", "middle", "high"]


@pytest.mark.parametrize(
    "column",
    [
        ["Jan", "Feb", "Mar"],
        ["2 Jan 2024", "13 Feb 2024"],
        ["week 9", "week 10"],
        ["-2", "-1", "0.5"],
        ["0-4", "5-9", "10-14"],
        ["31/01/2024", "01/02/2024"],
        ["12/31/2023", "01/01/2024"],
        ["Q4 2023", "Q1 2024"],
        pd.Series(DOSES, dtype=pd.CategoricalDtype(DOSES, ordered=True)),
        pl.Series(DOSES, dtype=pl.Enum(DOSES)),
        pa.chunked_array([pa.DictionaryArray.from_arrays([0, 1, 2], DOSES, ordered=True)]),
    ],
)
def test_a_series_is_not_run_through_labels_in_the_order_of_the_alphabet(column):
    with pytest.raises(ppl.ModelError, match=r"'level'.*order of 't'.*levels="):
        walk(column)
    levels = column.to_pylist() if isinstance(column, pa.ChunkedArray) else list(column)
    assert walk(column, levels=levels).axes[0].labels.tolist() == levels


@pytest.mark.parametrize(
    "column",
    [list("abc"), ["2023-12-31", "2024-01-01"], ["2023Q4", "2024Q1"], ["w09", "w10"], ["01/30/2024", "01/31/2024"]],
)
def test_labels_that_sort_as_they_are_meant_need_no_levels(column):
    assert walk(column[::-1]).axes[0].labels.tolist() == column
