"""A picture of a model's variables, what each depends on, and each unknown's sampler. Lengths are in inches."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

from ppl.backend.plan import Plan
from ppl.dsl.model import Statement
from ppl.errors import ModelError
from ppl.figures import LITERAL, extra, new_figure, shortened
from ppl.results.layers import Layout, arrange

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_NODES = 100
_LINE, _PADDING, _GAP = 0.16, 0.09, 0.18
_STYLES: dict[str, dict[str, Any]] = {
    "prior": {"facecolor": "#dcebf7", "edgecolor": "#1f77b4"},
    "observe": {"facecolor": "#d4d4d4", "edgecolor": "#222222"},
    "derive": {"facecolor": "white", "edgecolor": "#555555", "linestyle": "--"},
    "potential": {"facecolor": "#fde6cc", "edgecolor": "#d9730d"},
    "data": {"facecolor": "#f6f6f6", "edgecolor": "#bbbbbb"},
}


def plot_graph(statements: Mapping[str, Statement], plan: Plan) -> Figure:
    from ppl.analysis.outline import KINDS, outline

    patches, variables = extra("matplotlib.patches"), outline(statements)
    if len(variables) > _MOST_NODES:
        raise ModelError(
            f"A graph has room for {_MOST_NODES} variables, but the model has {len(variables):,}. "
            "Declare those that are alike as one array, or print the model and its plan."
        )
    samplers = {name: step.method for step in plan.steps for name in step.variables}
    figure = new_figure(1, 1)
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    texts = {}
    for key, v in variables.items():
        sampler = samplers.get(v.name, "") if v.kind == "prior" else ""
        lines: list[tuple[str, dict[str, Any]]] = [
            (v.name, {"fontsize": 10, "fontweight": "bold", "color": "black"}),
            (v.family and f"~ {v.family}", {"fontsize": 8, "color": "black"}),
            (v.shape, {"fontsize": 8, "color": "0.35"}),
            (sampler, {"fontsize": 8, "fontstyle": "italic", "color": "#0b5394"}),
        ]
        texts[key] = [
            axes.text(0, 0, shortened(line, 36), ha="center", va="center", **style, **LITERAL)
            for k, (line, style) in enumerate(lines)
            if line or not k
        ]
    widths = {key: max(t.get_window_extent().width for t in texts[key]) / figure.dpi + 2 * _PADDING for key in texts}
    heights = {key: _LINE * len(texts[key]) + _PADDING for key in texts}
    layout = arrange({key: v.parents for key, v in variables.items()}, widths, _GAP)
    left = min(x - widths.get(key, 0) / 2 for key, x in layout.across.items())
    right = max(x + widths.get(key, 0) / 2 for key, x in layout.across.items())
    # Wider layers lie further apart, or their edges would run nearly level.
    band = max(heights.values())
    pitch = band + min(0.3 + 0.04 * (right - left), 1.5)
    for key, v in variables.items():
        x, y, width, height = layout.across[key], pitch * layout.layer[key], widths[key], heights[key]
        corner, style = (x - width / 2, y - height / 2), "round,pad=0,rounding_size=0.08"
        axes.add_patch(patches.FancyBboxPatch(corner, width, height, boxstyle=style, zorder=2, **_STYLES[v.kind]))
        for k, text in enumerate(texts[key]):
            text.set_position((x, y + _LINE * (k - (len(texts[key]) - 1) / 2)))
    _edges(axes, layout, widths, heights, pitch)

    kinds = [kind for kind in _STYLES if any(v.kind == kind for v in variables.values())]
    handles = [patches.Patch(label=KINDS[kind], **_STYLES[kind]) for kind in kinds]
    axes.legend(handles=handles, loc="lower center", ncols=len(kinds), frameon=False, fontsize=8)
    width, top = max(right - left + 0.4, 5), -band / 2 - 0.15
    bottom = pitch * max(layout.layer.values()) + band / 2 + 0.5
    axes.set(xlim=((left + right - width) / 2, (left + right + width) / 2), ylim=(bottom, top))
    figure.set_size_inches(width, bottom - top)
    return figure


def _edges(
    axes: Axes, layout: Layout, widths: Mapping[Hashable, float], heights: Mapping[Hashable, float], pitch: float
) -> None:
    """An edge bends only between layers, so it never passes behind a box."""
    path, arrow = extra("matplotlib.path").Path, extra("matplotlib.patches").FancyArrowPatch
    band = max(heights.values())
    for parent, *waypoints, child in layout.routes:
        # Edges arrive side by side, in the order in which they come.
        sources = sorted(layout.across[route[-2]] for route in layout.routes if route[-1] == child)
        turn = (sources.index(layout.across[[parent, *waypoints][-1]]) + 0.5) / len(sources) - 0.5
        x, y = layout.across[parent], pitch * layout.layer[parent]
        points, codes = [(x, y + heights[parent] / 2)], [path.MOVETO]
        for node in (*waypoints, child):
            to, middle = layout.across[node] + 0.85 * turn * widths.get(node, 0), y + pitch / 2
            points += [(x, y + band / 2), (x, middle), (to, middle - 0.1), (to, y + pitch - band / 2 - 0.08)]
            codes += [path.LINETO, *[path.CURVE4] * 3]
            x, y = to, y + pitch
        route = path([*points, (x, y - heights[child] / 2)], [*codes, path.LINETO])
        axes.add_patch(arrow(path=route, arrowstyle="-|>", mutation_scale=9, color="0.4", linewidth=0.9))
