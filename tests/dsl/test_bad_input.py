"""Wrong models and data are refused by name, and odd ones work."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl

FRAME = pd.DataFrame(
    {"x": [1.0, 2, 3], "gap": [1, np.nan, 3], "g": list("aba"), "h": list("uuv"), "lost": ["a", None, "b"]},
    index=[10, 20, 30],
)


def start():
    m = ppl.Model()
    d = m.table(FRAME)
    g = d.group("g")
    a, v, b = m.prior("a", ppl.Normal(0, 1), dims=g), m.prior("v", ppl.Flat(), shape=3), m.prior("b", ppl.Flat())
    other = ppl.Model().prior("other", ppl.Flat())
    return {**vars(ppl), "m": m, "d": d, "g": g, "a": a, "v": v, "b": b, "other": other, "np": np, "pd": pd}


REFUSED = {
    "m.observe('y', Normal(v, 1), [1, 2])": r"'y'.*\(3,\).*\(2,\)",
    "m.observe('y', Normal(v, 1), [[1], [2], [3]])": r"'y'.*\(3, 1\)",
    "m.observe('y', Normal(v, 1), 1)": "'y'.*shape",
    "m.observe('y', Normal(v, [1, 2]), [1, 2, 3])": "'y'.*broadcast",
    "m.observe('y', Normal(b, 1), [[1, 2], [3]])": "'y'.*rectangular",
    "m.observe('y', Normal(b, 1), [1, None])": "'y'.*missing.*row 1",
    "m.observe('y', Normal(b, 1), [1, pd.NA])": "'y'.*missing.*row 1",
    "m.observe('y', Normal(b, 1), np.ma.array([1, 2], mask=[0, 1]))": "'y'.*missing.*row 1",
    "m.observe('y', Normal(b, 1), [np.ma.array([1, 2], mask=[0, 1])])": r"'y'.*missing.*\(0, 1\)",
    "m.observe('y', Normal(b, 1), [1, np.inf])": "'y'.*infinite.*row 1",
    "m.observe('y', Normal(b, 1), [1, 10**400])": "'y'.*row 1",
    "m.observe('y', Normal(b, 1), [1, '2'])": "'y'.*text '2'.*row 1",
    "m.observe('y', Normal(b, 1), [1j])": "'y'.*complex",
    "m.observe('y', Normal(b, 1), {1, 2})": "'y'.*set",
    "m.observe('y', Normal(b, 1), pd.to_datetime(['2020']))": "'y'.*datetime",
    "m.observe('y', Normal(b, 1), np.broadcast_to(0.0, (10**6, 10**6)))": "'y'.*limits",
    "m.observe('y', Normal(0, 1), b)": "'y'.*unknown",
    "m.observe('y', Normal(b, 1), g)": "'y'.*labels",
    "m.observe('y', Normal(b * d['gap'], 1), d['x'])": r"'y'.*'gap'.*missing.*row 1 \(20\)",
    "m.observe('y', Normal(b * (d['gap'] > 0), 1), d['x'])": "'y'.*'gap'.*missing.*row 1",
    "m.observe('y', Normal(b * where(d['gap'] > 0, d['gap'], 0), 1), d['x'])": "'y'.*'gap'.*missing.*row 1",
    "m.observe('y', Normal(b * log(d['x'] - 2), 1), d['x'])": "'y'.*'x'.*row 0",
    "m.observe('y', Normal(b * log(d['x'] - 1), 1), d['x'])": "'y'.*'x'.*infinite.*row 0",
    "m.observe('y', Normal(exp(b * log(d['x'] - 2)), 1), d['x'])": "'y'.*'x'.*row 0",
    "m.observe('y', Normal(np.array([[1, 2, np.nan]]) @ v, 1), [1])": r"'y'.*missing.*\(0, 2\)",
    "m.observe('y', Normal(b * pd.Series([1, 2, 3]), 1), d['x'])": "'y'.*index",
    "m.observe('y', Poisson(b), [1, 2.5])": "'y'.*whole.*2.5 at row 1",
    "m.observe('y', Bernoulli(p=b), [1, 2])": "'y'.*at most 1.*row 1",
    "m.observe('y', Binomial([5, 3], p=b), [4, 4])": "'y'.*at most 3.*row 1",
    "m.observe('y', Binomial(2.5, p=b), 1)": "'y'.*n of Binomial.*whole",
    "m.observe('y', LogNormal(b, 1), [1, 0])": "'y'.*above 0.*row 1",
    "m.observe('y', Beta(b, 1), [0.5, 1])": "'y'.*below 1.*row 1",
    "m.observe('y', Uniform(0, b), [1, -1])": "'y'.*at least 0.*row 1",
    "m.observe('y', Normal(other, 1), 1)": "'y'.*'other'.*another model",
    "m.prior('y', Normal(0, [1, 0]))": "'y'.*sd.*row 1",
    "m.prior('y', Normal(np.nan, 1))": "'y'.*NaN",
    "m.prior('y', Normal(None, 1))": "'y'.*missing",
    "m.prior('y', Normal(0, np.inf))": "'y'.*infinite",
    "m.prior('y', Uniform(2, 1))": "'y'.*upper.*above 2",
    "m.prior('y', Uniform(0, np.inf))": "'y'.*infinite",
    "m.prior('y', Flat(lower=1, upper=1))": "'y'.*upper",
    "m.prior('y', Flat(lower=np.inf))": "'y'.*lower",
    "m.prior('y', Flat(upper=-np.inf))": "'y'.*upper",
    "m.prior('y', Bernoulli(p=1.5))": "'y'.*at most 1",
    "m.prior('y', Normal(g, 1))": "labels",
    "m.prior('y', Normal)": "'y'.*distribution",
    "m.prior('y', Flat(), shape=-1)": "'y'.*shape",
    "m.prior('y', Flat(), shape=2.0)": "'y'.*shape",
    "m.prior('y', Flat(), shape=(10**6, 10**6))": "'y'.*limits",
    "m.prior('y', Flat(), shape=(0, 10**30))": "'y'.*limits",
    "m.prior('y', Flat(), shape=(1,) * 70)": "'y'.*limits",
    "m.prior('y', Normal(v, 1), shape=2, dims='new')": "'y'.*broadcast",
    "m.prior('y', Flat(), shape=3, dims=g)": "'y'.*'g' has length 2",
    "m.prior('y', Flat(), dims='new')": "'y'.*'new'.*shape=",
    "m.prior('y', Flat(), dims={'new': ['p', 'p']})": "'y'.*repeat",
    "m.prior('y', Flat(), dims={'new': [['p'], ['q']]})": "'y'.*label",
    "m.prior('y', Flat(), dims={'new': ['p', None]})": "'y'.*missing",
    "m.prior('y', Flat(), dims={'row': list('pqr')})": "'y'.*labels.*no column 'row'",
    "m.prior('y', Flat(), dims={'new': 3})": "'y'.*labels",
    "m.prior('y', Flat(), dims={3: ['p', 'q']})": "'y'.*name",
    "m.prior('y', Flat(), shape=2, dims='chain')": "'y'.*'chain'",
    "m.prior('a', Flat())": "'a'.*already",
    "m.prior(3, Flat())": "string",
    "m.data('y', b)": "'y'.*expression",
    "m.derive('y', other)": "'y'.*another model",
    "m.potential('y', b + np.nan)": "'y'.*NaN",
    "b + other": "'b', 'other'.*different models",
    "v + [1, 2]": r"'v'.*\(3,\) and \(2,\)",
    "v @ [1, 2]": "'v'.*matrix product",
    "v + 'a'": "text",
    "v[3]": "'v'.*out of range",
    "v[0, 0]": "'v'.*too many",
    "v[[1, 2, 3]]": "'v'.*row 2.*1-based",
    "v[[0, -1]]": "'v'.*row 1.*negative",
    "v[[0, np.nan]]": "'v'.*row 1.*missing",
    "v[[0, 0.5]]": "'v'.*row 1.*whole",
    "v[[0, 1e30]]": "'v'.*row 1.*out of range",
    "v[[True, False]]": "'v'.*mask",
    "v[np.ma.array([True, False, False], mask=[0, 0, 1])]": "'v'.*row 2.*missing",
    "v[::0]": "'v'.*slice",
    "v[pd.Series(['a', 'b'])]": "'v'.*group",
    "v.sum(1)": "'v'.*axis",
    "v.reshape(2, 2)": "'v'.*reshaped",
    "np.diff(b)": "'b'.*axis",
    "np.diff(v, axis=1)": "'v'.*axis",
    "concatenate([b, v])": "'b'",
    "stack([])": "nothing",
    "a + d['x']": "'a', 'x'.*broadcast",
    "a[d.group('h')]": "'a'.*no label 'u'",
    "a + m.data('y', [1, 2], dims='h')[:]": "'a'.*each 'g'.*each 'h'",
    "a * pd.Series({'b': 1, 'a': 2})": "'a'.*order",
    "a[g][g]": "'a'.*each 'row'.*'g'",
    "m.data('y', [1, 2] * pd.Series({'b': 1, 'a': 2}))[g]": "'y'.*order",
    "b * g": "'g'.*labels",
    "d['nope']": "no column 'nope'",
    "d[0:2]": "by its name",
    "d['g']": "'g'.*group",
    "d.group('lost')": r"'lost'.*missing.*row 1 \(20\)",
    "d.group('h', levels=['u'])": "'h'.*no label 'v'",
    "g.column('x')": "'x'.*varies within 'a'.*row 2",
    "g.column('gap')": "'gap'.*missing.*row 1",
    "m.table([1, 2], dim='t')": "frame",
    "m.table({'x': 1.0}, dim='t')['x']": "'x'.*each row",
    "m.table({'k': 1.0}, dim='t').group('k')": "'k'.*each row",
    "m.table({'k': 'abc'}, dim='t').group('k')": "'k'.*each row",
    "m.table({'k': [1, 'a']}, dim='t').group('k')": "'k'.*int and str",
    "m.table(pd.DataFrame([[1, 2]], columns=['x', 'x']), dim='t')['x']": "'x'",
    "m.table({'x': [1]})": "'row'",
    "m.log_density({'b': 0})": "'a', 'v'",
    "m.log_density({'a': [1, 2, 3], 'v': 0, 'b': 0})": "'a'.*shape",
    "m.symbolic_gradient('y')": "'y'",
    "m.fit(0)": "draws",
    "m.fit(1e3)": "draws",
    "m.fit(chains=0)": "chains",
    "m.fit(thin=0)": "thin",
    "m.fit(warmup=-1)": "warmup",
    "m.fit(seed='a')": "seed",
    "m.fit(cores=0)": "cores",
    "m.fit(method='nutz')": "nutz",
    "m.fit(init={'y': 0})": "'y'",
    "m.fit(init=[{}])": "chains",
    "m.fit(init={'b': np.nan})": "'b'",
    "m.fit(data={'x': [1]})": "no column 'g'",
    "m.fit(data=3)": "frame",
    "Model().fit()": "unknown",
}


@pytest.mark.parametrize("text", REFUSED)
def test_refused_by_name_and_the_model_stays_usable(text):
    names = start()
    with pytest.raises(ppl.ModelError, match=REFUSED[text]):
        eval(text, names)
    m = names["m"]
    m.prior("z" if "m.data('y', [" in text else "y", ppl.Flat(), shape=7, dims="new")
    assert "[7]" in repr(m)


def test_a_declaration_that_failed_fails_again():
    names = start()
    mean = names["b"] * names["d"]["gap"]
    for _ in range(2):
        with pytest.raises(ppl.ModelError, match="missing"):
            names["m"].observe("y", ppl.Normal(mean, 1), [1, 2, 3])


def test_rows_that_are_left_out_may_be_missing():
    m = ppl.Model()
    d, b = m.table(FRAME), m.prior("b", ppl.Flat())
    present = ~np.isnan(d["gap"])
    m.observe("y", ppl.Normal(b * d["gap"][present], 1), d["x"][present])
    assert m.log_density({"b": 2}) == pytest.approx(stats.norm.logpdf([1, 3]).sum())
    m.potential("filled", b * ppl.where(np.isnan(d["gap"]), 10, d["gap"]))
    assert m.log_density({"b": 2}) == pytest.approx(stats.norm.logpdf([1, 3]).sum() + 28)


def test_too_many_draws_are_refused_before_any_is_made():
    with pytest.raises(ppl.SamplingError, match="GB"):
        start()["m"].fit(10**13)


def test_empty_tables_observations_and_unknowns_add_nothing():
    m = ppl.Model()
    d = m.table(FRAME.iloc[:0])
    g, b = d.group("g"), m.prior("b", ppl.Normal(0, 1))
    a = m.prior("a", ppl.Normal(b, 1), dims=g)
    none = m.prior("none", ppl.HalfNormal(1), shape=(2, 0))
    m.observe("y", ppl.Normal(a[g] + b * d["x"] + g.column("x")[g], 1), d["x"])
    m.observe("z", ppl.Poisson(ppl.exp(b)), [])
    m.derive("nothing", a * 2)
    m.potential("p", none.sum() + a @ a + none.cumsum(1))
    assert m.log_density({"b": 1, "a": [], "none": 1}) == pytest.approx(stats.norm.logpdf(1))
    fit = m.fit(seed=1, cores=1)
    assert fit["none"].shape == (4, 1000, 2, 0)
    assert list(fit.summary().index) == ["b"]
    assert fit.to_datatree()["posterior"]["nothing"].size == 0
    assert {s.name for s in m.symbolic_gradient("b").doit().free_symbols} == {"b"}
    assert "Poisson" in m._repr_latex_()


def test_a_long_python_loop():
    m, y = ppl.Model(), np.sin(np.arange(1200))
    b, state, expected = m.prior("b", ppl.Flat()), 0.0, 0.0
    for value in y:
        state, expected = b * state + value, 0.5 * expected + value
    m.potential("p", state)
    assert m.log_density({"b": 0.5}) == pytest.approx(expected)
    assert m.gradient({"b": 0.5})["b"] == pytest.approx(np.polyval(np.polyder(y), 0.5))
