"""Pictures of a fit's draws. Each takes variables or rows of the summary by name, and returns a matplotlib figure."""

from __future__ import annotations

import math
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from ppl.backend.job import whole_number
from ppl.errors import ModelError
from ppl.figures import LITERAL, extra, new_figure, shortened, shown_once
from ppl.ir.graph import Array
from ppl.results import panels
from ppl.results.diagnostics import check_interval, interval
from ppl.results.elements import Elements, Names, choose
from ppl.results.graph import plot_graph as graph_of
from ppl.results.predictive import plot_predictive as plot_predictive

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure

    from ppl.results.fit import Fit

# More than these would only paint over each other.
_MOST_POINTS = 4000
_MOST_CHAINS = 10

_DIMS = ("chain", "draw", "element")


def _divergences(flags: Array, marks: str) -> str:
    return f"{marks} mark divergences: {flags.sum():,} of {flags.size:,} draws." if flags.any() else ""


def _chains(shown: Elements) -> str:
    chains = len(shown.draws)
    if chains > _MOST_CHAINS:
        return f"Colours are the first {_MOST_CHAINS} of {chains} chains."
    return "Colours are chains." * (chains > 1)


def _interval(shown: Elements, prob: float, kind: str) -> tuple[Array, str]:
    check_interval(prob, kind)
    return interval(shown.draws, prob, kind), f"{100 * prob:g}% {'equal-tailed' if kind == 'eti' else 'shortest'}"


def _medians(shown: Elements) -> Array:
    with np.errstate(invalid="ignore"):
        return np.median(shown.draws, axis=(0, 1))


def plot_trace(fit: Fit, names: Names = None, *, most: int = 12) -> Figure:
    """Each chain's draws in order, with a black tick at each divergence. Chains that have mixed look alike."""
    shown = choose(fit, names, most)
    length, flags = shown.draws.shape[1], fit._statistics["diverging"] > 0
    step = math.ceil(length / _MOST_POINTS)
    data = panels.dataset(shown.draws[:_MOST_CHAINS, ::step], *_DIMS, draw=np.arange(0, length, step))
    figure, axes = panels.grid(shown.labels, 3.6, 1.7, 3)
    visuals = dict.fromkeys(("divergence", "title", "xlabel", "ticklabels"), False)
    style = {"trace": {"width": 0.6, "alpha": 0.7}}
    panels.draw("plot_trace", data, axes, panels.by_chain(data.sizes["chain"]), visuals=visuals | style)
    for each in axes if flags.any() else ():
        at = flags.nonzero()[1]
        each.scatter(at, np.full(at.size, 0.03), 60, "black", marker="|", transform=each.get_xaxis_transform())
        low, high = each.get_ylim()
        each.set_ylim(low - 0.1 * (high - low), high)
    thinned = f"One draw in {step} is shown." * (step > 1)
    return panels.caption(
        figure, "Draws in order.", _chains(shown), thinned, _divergences(flags, "Black ticks"), shown.left_out()
    )


def plot_posterior(fit: Fit, names: Names = None, *, prob: float = 0.89, kind: str = "eti", most: int = 12) -> Figure:
    """Each value's density, or bars if it is discrete, over its median and the interval of `summary`."""
    shown = choose(fit, names, most)
    (ends, words), medians = _interval(shown, prob, kind), _medians(shown)
    figure, axes = panels.grid(shown.labels, 2.8, 1.9, 4)
    for k, each in enumerate(axes):
        panels.marginal(each, shown.draws[..., k])
        each.plot(ends[:, k], [0, 0], color="0.3", linewidth=2.5, solid_capstyle="butt")
        each.plot(medians[k], 0, "o", color="0.3", markerfacecolor="white", markersize=5)
    return panels.caption(figure, f"Medians and {words} intervals.", shown.left_out())


def plot_forest(fit: Fit, names: Names = None, *, prob: float = 0.89, kind: str = "eti", most: int = 100) -> Figure:
    """A row for each value, with its median and intervals. Each array has its own scale, and the scalars share one."""
    panels.arviz()
    shown = choose(fit, names, most)
    outer, words = _interval(shown, prob, kind)
    inner, sizes = 0.5 if prob > 0.5 else prob / 2, Counter(shown.arrays)
    figure = new_figure(7, 0.2 * len(shown) + 0.5 * len(sizes) + 0.7)
    column = figure.subplots(len(sizes), squeeze=False, height_ratios=[n + 0.6 for n in sizes.values()])[:, 0]
    axes, places = dict(zip(sizes, column, strict=True)), np.empty(len(shown))
    for array, each in axes.items():
        rows = [k for k, other in enumerate(shown.arrays) if other == array]
        places[rows] = range(len(rows))
        panels.tidy(each)
        each.set_yticks(places[rows], [shortened(shown.labels[k], 40) for k in rows], fontsize=9, **LITERAL)
        each.set_ylim(len(rows) - 0.2, -0.8)
        each.grid(alpha=0.25)

    def bounds(ends: Array) -> xarray.Dataset:
        return panels.dataset(ends, "ci_bound", "element", ci_bound=["lower", "upper"])

    panels.draw(
        "plot_forest",
        panels.dataset(shown.draws, *_DIMS),
        [axes[array] for array in shown.arrays],
        {"aes": {"y": ["element"], "color": ["__variable__"]}, "y": places, "color": panels.colours(1)},
        combined=True,
        labels=[],
        visuals={
            "ticklabels": False,
            "remove_axis": False,
            "twig": {"width": 1},
            "trunk": {"width": 3},
            "point_estimate": {"size": 22},
        },
        # The summary's own intervals, and a median that is not rounded.
        stats={
            "twig": bounds(outer),
            "trunk": bounds(interval(shown.draws, inner, kind)),
            "point_estimate": panels.dataset(_medians(shown), "element"),
        },
    )
    return panels.caption(figure, f"Medians, with {100 * inner:g}% and {words} intervals.", shown.left_out())


def plot_pairs(fit: Fit, names: Names = None, *, most: int = 5) -> Figure:
    """The draws of each value against each other. Divergences are red: where they gather, the sampler is in trouble."""
    arviz, shown = panels.arviz(), choose(fit, names, most)
    if (count := len(shown)) < 2:
        raise ModelError(f"plot_pairs needs at least two values, but has only {shown.labels[0]!r}.")
    flags = fit._statistics["diverging"].ravel() > 0
    step = math.ceil(flags.size / _MOST_POINTS)
    draws, side = shown.draws.reshape(-1, count), max(1.8 * count, 5.5)
    dots = {"size": 6, "alpha": 0.3, "color": panels.colours(1)[0]}
    with extra("arviz_base").rc_context({"plot.max_subplots": None}):
        matrix = arviz.plot_pair(
            panels.posterior(panels.dataset(draws[::step], "draw", "element")),
            sample_dims=["draw"],
            marginal_kind="ecdf",  # computed though it is not drawn, and a density would warn of constants
            backend="matplotlib",
            visuals={"scatter": dots, "dist": False, "xlabel": False, "ylabel": False},
            figure_kwargs={"figsize": (side, side), "layout": "constrained"},
        )
    figure = shown_once(matrix.viz["figure"].item())
    for k, axes in enumerate(figure.axes):
        row, column = divmod(k, count)
        if column > row:
            axes.set_visible(False)
            continue
        panels.tidy(axes)
        axes.locator_params(nbins=3)
        if column == row:
            panels.marginal(axes, draws[:, row])
        elif flags.any():
            axes.scatter(draws[flags, column], draws[flags, row], 12, "#d62728", linewidths=0, zorder=3)
        axes.tick_params(labelleft=column == 0)
        if row == count - 1:
            axes.set_xlabel(shortened(shown.labels[column], 22), fontsize=9, **LITERAL)
        if column == 0:
            axes.set_ylabel(shortened(shown.labels[row], 22), fontsize=9, **LITERAL)
    figure.align_labels()
    thinned = f"One draw in {step} is shown." * (step > 1)
    return panels.caption(figure, _divergences(flags, "Red dots"), thinned, shown.left_out())


def plot_autocorrelation(fit: Fit, names: Names = None, *, max_lag: int = 50, most: int = 12) -> Figure:
    """Each chain's correlation with itself some draws later. Independent draws stay mostly within the grey band."""
    shown = choose(fit, names, most)
    draws = shown.draws[:_MOST_CHAINS]
    lags, band = min(whole_number("max_lag", max_lag, 1) + 1, draws.shape[1]), 1.96 / math.sqrt(draws.shape[1])
    figure, axes = panels.grid(shown.labels, 2.8, 1.7, 4)
    visuals = dict.fromkeys(("ref_line", "credible_interval", "xlabel", "title"), False) | {"lines": {"width": 1}}
    with np.errstate(all="ignore"):  # a chain that never moves has no correlation
        data = panels.dataset(draws, *_DIMS)
        panels.draw("plot_autocorr", data, axes, panels.by_chain(len(draws)), max_lag=lags, visuals=visuals)
    for k, each in enumerate(axes):
        each.axhspan(-band, band, color="0.5", alpha=0.2, linewidth=0)
        each.set(xlim=(0, max(lags - 1, 1)), ylim=(min(each.get_ylim()[0], -0.25), 1.05))
        if not (finite := np.isfinite(draws[..., k]).all()) or panels.is_constant(draws[..., k]):
            each.text(
                0.5, 0.6, "constant" if finite else "not finite", transform=each.transAxes, ha="center", fontsize=9
            )
    return panels.caption(figure, "Autocorrelation by lag.", _chains(shown), shown.left_out())


def plot_graph(fit: Fit) -> Figure:
    """The model's variables and what each depends on, with the sampler that drew each unknown."""
    return graph_of(fit._statements, fit.plan)
