"""The graph of a model, and the notebook's views of models, plans and fits."""

import io
import itertools
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import patches, pyplot

import ppl
from ppl.analysis.outline import outline
from ppl.results.layers import arrange

TAG = "<script>&$\\bad{$"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def model():
    m = ppl.Model()
    d = m.table({"g": ["<i>", "b", "b"], "x": [0.0, 1, 2], "y": [0.1, 0.5, 2]})
    g, scale = d.group("g"), m.prior(TAG, ppl.HalfNormal(1))
    a, x = m.prior("a", ppl.Normal(0, scale), dims=g), m.prior("x", ppl.Normal(0, 1))
    m.observe("y", ppl.Normal(m.derive("mean", a[g] + x * d["x"]), scale), d["y"])
    m.potential("pull", -(scale**2))
    return m


def parsed(html):
    """It is well formed, and no name has become a tag."""
    root = ElementTree.fromstring(f"<div>{html}</div>")
    assert not {"script", "i"} & {element.tag for element in root.iter()}
    return root


def rows(root):
    return [[cell.text or "" for cell in row] for row in root.findall("table/tbody/tr")]


def boxes(figure):
    """The lines of text in each box, and where it lies."""
    (axes,) = figure.axes
    areas = [patch.get_bbox() for patch in axes.patches if isinstance(patch, patches.FancyBboxPatch)]
    return {tuple(t.get_text() for t in axes.texts if area.contains(*t.get_position())): area for area in areas}


def test_a_graph_has_each_variable_with_its_sampler_and_an_arrow_from_each_parent(model):
    figure = model.plot_graph({TAG: "slice", "a": "nuts", "x": "metropolis"})
    figure.savefig(io.BytesIO(), dpi=30)
    found = boxes(figure)
    scale, a, x = (TAG, "~ HalfNormal", "slice"), ("a", "~ Normal", "[g: 2]", "nuts"), ("x", "~ Normal", "metropolis")
    g, column, mean, y = ("g", "[row: 3]"), ("x", "[row: 3]"), ("mean", "[row: 3]"), ("y", "~ Normal", "[row: 3]")

    def box_at(point):
        return next(lines for lines, area in found.items() if area.padded(0.06).contains(*point))

    arrows = [p.get_path().vertices for p in figure.axes[0].patches if isinstance(p, patches.FancyArrowPatch)]
    assert sorted((box_at(points[0]), box_at(points[-3])) for points in arrows) == sorted(
        [(scale, a), (scale, y), (scale, ("pull",)), (a, mean), (g, mean), (x, mean), (column, mean), (mean, y)]
    )
    assert len(found) == 8
    assert not any(one.overlaps(other) for one, other in itertools.combinations(found.values(), 2))


def test_a_fit_draws_the_samplers_that_ran(model):
    assert ("x", "~ Normal", "nuts") in boxes(model.fit(10, method="nuts", seed=1, check=False).plot_graph())


def test_a_layout_undoes_crossings():
    layout = arrange({"a": [], "b": [], "c": ["b"], "d": ["a"]}, dict.fromkeys("abcd", 1), 0.5)
    assert layout.across["a"] == pytest.approx(layout.across["d"])
    assert abs(layout.across["c"] - layout.across["d"]) == pytest.approx(1.5)


def test_parents_are_found_through_scans_odes_and_gaps():
    m = ppl.Model()
    k, r = m.prior("k", ppl.HalfNormal(1)), m.prior("r", ppl.Uniform(0, 1))
    m.derive("path", ppl.ode(lambda t, y: [-k * y[0]], [1.0], [1.0, 2.0]))
    mean = ppl.scan(lambda state, x: r * state + x, 0.0, m.data("x", [1, 2]))
    m.observe("y", ppl.Normal(mean, 1), [1, np.nan], missing="impute")
    found = outline(m._statements)
    assert (set(found["path"].parents), set(found["y"].parents)) == ({"k"}, {"r", "x", "y_missing"})


def test_a_model_shows_its_declarations_and_equations(model):
    root = parsed(model._repr_html_())
    assert rows(root)[:2] == [
        [TAG, "unknown", "", "~ HalfNormal(scale=1)"],
        ["a", "unknown", "[g: 2]", f"~ Normal(mean=0, sd={TAG})"],
    ]
    assert root.find("details/div").text == model._repr_latex_()


def test_a_compound_is_written_with_its_parts():
    m = ppl.Model()
    m.prior("x", ppl.Mixture([0.5, 0.5], [ppl.Truncated(ppl.Normal(1, 2), lower=0), ppl.HalfNormal(3)]))
    assert (
        r"\mathrm{Mixture}\left(\mathrm{Truncated}\left(\mathrm{Normal}\left(\mathrm{mean}=1,\ \mathrm{sd}=2\right),\ "
        r"\mathrm{lower}=0\right),\ \mathrm{HalfNormal}\left(\mathrm{scale}=3\right),\ \mathrm{weights}="
    ) in m._repr_latex_()


def test_a_plan_shows_its_steps(model):
    plan = model.plan()
    assert [(row[1], row[3]) for row in rows(parsed(plan._repr_html_()))] == [
        (", ".join(step.variables), step.reason) for step in plan.steps
    ]


def test_a_fit_shows_its_warnings_summary_and_plan(model):
    fit = model.fit(20, seed=5, method="metropolis", check=False)
    root, summary = parsed(fit._repr_html_()), fit.summary()
    assert fit.warnings
    assert [item.text for item in root.iter("li")] == fit.warnings
    assert "4 chains of 20 draws" in root.find("p").text
    assert [row[0] for row in rows(root)] == list(summary.index)
    shown = np.array([row[1:5] for row in rows(root)], float)
    assert (np.abs(shown - summary.iloc[:, :4].to_numpy()) <= 0.05 * summary[["sd"]].to_numpy()).all()
    assert "metropolis" in rows(root.find("details"))[0][2]


def test_large_things_are_cut_short():
    m = ppl.Model()
    m.prior("wide", ppl.Normal(0, 1), shape=3000)
    root = parsed(m.fit(200, seed=1, check=False)._repr_html_())
    assert len(rows(root)) == 30
    assert all(words in "".join(root.itertext()) for words in ("30 of 3,000 values", "not been checked"))
    for k in range(100):
        m.derive(f"d{k}", k)
    assert "first 50 of 101 declarations" in m._repr_html_()
    with pytest.raises(ppl.ModelError, match="has 101"):
        m.plot_graph()
