"""Grids of panels, and how arviz-plots is told to draw in them. It sees numbers only, and never a user's names."""

from __future__ import annotations

import math
import sys
import textwrap
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.figures import LITERAL, extra, new_figure, shortened
from ppl.ir.graph import Array

if TYPE_CHECKING:
    import xarray
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_BARS = 60


def arviz() -> Any:
    extra("matplotlib")
    if sys.version_info < (3, 12):
        # Its last release for Python 3.11 takes this module to be loaded, which from matplotlib 3.11 on it is not.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            extra("matplotlib.style.core")
    return extra("arviz_plots")


def colours(count: int) -> list[str]:
    """The first of the style's colours, as text, since arviz-plots 0.8 misreads them as triples."""
    return [extra("matplotlib.colors").to_hex(f"C{k}") for k in range(count)]


def by_chain(count: int) -> dict[str, Any]:
    return {"aes": {"color": ["chain"]}, "color": colours(count)}


def grid(titles: Sequence[str], width: float, height: float, across: int) -> tuple[Figure, list[Axes]]:
    """A panel of about this size for each title."""
    arviz()
    rows = math.ceil(len(titles) / across)
    columns = math.ceil(len(titles) / rows)
    figure = new_figure(max(width * columns, 5.5), max(height * rows + 0.5, 3))
    panels = [figure.add_subplot(rows, columns, k + 1) for k in range(len(titles))]
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(shortened(title, int(11 * width)), fontsize=10, **LITERAL)
        tidy(axes)
    return figure, panels


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    axes.locator_params(nbins=5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.get_offset_text().set_fontsize(8)


def caption(figure: Figure, *sentences: str) -> Figure:
    text = textwrap.fill(" ".join(filter(None, sentences)), int(14 * figure.get_figwidth()))
    figure.supxlabel(text, fontsize=8.5, alpha=0.75, **LITERAL)
    return figure


def dataset(values: Array, *dims: str, **coords: Any) -> xarray.Dataset:
    import xarray

    counting = {dim: np.arange(n) for dim, n in zip(dims, values.shape, strict=True)}
    return xarray.Dataset({"x": (dims, np.where(np.isfinite(values), values, np.nan))}, counting | coords)


def posterior(data: xarray.Dataset) -> xarray.DataTree:
    import xarray

    return xarray.DataTree.from_dict({"posterior": data})


def draw(plot: str, data: xarray.Dataset, panels: Sequence[Axes], mapped: Any = None, **options: Any) -> None:
    """Run a plot of arviz-plots with each `element` in its panel. `mapped` are the arguments for its aesthetics."""
    import xarray

    targets = np.empty(len(panels), object)
    targets[:] = panels
    viz = xarray.Dataset(
        {"figure": np.array(panels[0].figure, object), "plot": ("element", targets)}, {"element": data["element"]}
    )
    collection = arviz().PlotCollection(data, xarray.DataTree(viz), backend="matplotlib", **(mapped or {"aes": {}}))
    tree, sample_dims = posterior(data), [dim for dim in data.dims if dim != "element"]
    getattr(arviz(), plot)(tree, plot_collection=collection, backend="matplotlib", sample_dims=sample_dims, **options)


def bulk(values: Array) -> tuple[float, float]:
    """The range of finite values, less any so far out that they would squeeze the rest into a line."""
    least, low, high, most = np.quantile(values, [0, 0.02, 0.98, 1])
    reach = high - low or math.inf
    return max(least, low - reach), min(most, high + reach)


def is_constant(values: Array) -> bool:
    """But for rounding."""
    return bool(np.ptp(values) <= 1e-13 * np.abs(values).max())


def _silverman(values: Array) -> float:
    spread = min(values.std(), np.ptp(np.quantile(values, [0.25, 0.75])) / 1.34 or math.inf)
    return float(max(0.9 * spread * values.size**-0.2, np.ptp(values) / 500))


def curve(axes: Axes, values: Array, *, alike: bool = False, **style: Any) -> int:
    """A kernel estimate of the density of the bulk of the values. Returns how many lie too far out to be drawn.

    ArviZ's bandwidth finds narrow modes, but varies between samples that are to be compared. `alike` is for those.
    """
    if not (values := values[np.isfinite(values)]).size:
        return 0
    low, high = bulk(values)
    if is_constant(near := values[(low <= values) & (values <= high)]):
        axes.axvline(near[0], color=style["color"])
    else:
        hidden = ("credible_interval", "point_estimate", "point_estimate_text", "title", "remove_axis")
        visuals = {"dist": style, **dict.fromkeys(hidden, False)}
        stats = {"dist": {"bw": _silverman(near)} if alike else {}}
        draw("plot_dist", dataset(near[:, None], "draw", "element"), [axes], kind="kde", visuals=visuals, stats=stats)
    return values.size - near.size


def own_up(axes: Axes, far: int, lost: int = 0) -> None:
    """Say what the panel leaves out, in room made above it."""
    if words := [f"{n:,} {fault}" for n, fault in ((lost, "not finite"), (far, "too far out to draw")) if n]:
        axes.text(1, 1, ", ".join(words), transform=axes.transAxes, ha="right", va="top", fontsize=8, alpha=0.75)
        axes.set_ylim(None, 1.15 * axes.get_ylim()[1])


def marginal(axes: Axes, draws: Array) -> None:
    """A bar for each value if there are few, and otherwise a density."""
    values = draws[np.isfinite(draws)]
    axes.spines["left"].set_visible(False)
    axes.set_yticks([])
    distinct, counts = np.unique(values, return_counts=True)
    whole, far = bool((distinct % 1 == 0).all()), 0
    if not values.size:
        axes.set_xticks([])
    elif is_constant(values):
        axes.vlines(values[0], 0, 1, color="C0", linewidth=3)
        axes.set_xticks([values[0]], [f"{values[0]:.6g}"])
    elif distinct.size <= (_MOST_BARS if whole else min(_MOST_BARS, values.size // 20)):
        axes.bar(distinct, counts / values.size, 0.8 * np.diff(distinct).min(), color="C0", edgecolor="C0", alpha=0.6)
        axes.locator_params("x", integer=whole)
    else:
        far = curve(axes, values, color=colours(1)[0])
    axes.set_ylim(-0.06 * axes.get_ylim()[1], None)
    own_up(axes, far, draws.size - values.size)
