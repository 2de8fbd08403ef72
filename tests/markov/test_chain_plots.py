"""The picture of the powers."""

import io
import sys

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

from ppl import MarkovChain

T = np.array([[0.9, 0.1], [0.5, 0.5]])


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize(("last", "count"), [(1, 1), (5, 5), (13, 12), (10**6, 12)])
def test_each_panel_shows_the_power_in_its_title(last, count):
    panels = [axes for axes in MarkovChain(T).plot_powers(last).axes if axes.images]
    exponents = [int(axes.get_title().strip("$T^{}")) for axes in panels]
    assert (exponents[0], exponents[-1], len(set(exponents))) == (1, last, count)
    for exponent, axes in zip(exponents, panels, strict=True):
        assert_allclose(axes.images[0].get_array(), np.linalg.matrix_power(T, exponent))


def test_labels_stay_text():
    labels = [r"$\nope$", "$5 to $10"]
    figure = MarkovChain(T, labels).plot_powers(2)
    figure.savefig(io.BytesIO())  # as mathtext, the first label would raise
    assert [text.get_text() for text in figure.axes[0].get_yticklabels()] == labels


def test_the_extra_is_named_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"\[plot\]"):
        MarkovChain(T).plot_powers(2)
