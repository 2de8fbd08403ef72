"""Heat maps of a transition matrix's powers."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.figures import LITERAL, extra, new_figure, shortened
from ppl.ir.graph import Array
from ppl.markov.powers import power

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PLOTTED = 1000
_MAX_PANELS = 12
_MAX_TICKS = 12
_MAX_ANNOTATED = 6


def plot_powers(matrix: Array, labels: list[Any], last: int) -> "Figure":
    colors = extra("matplotlib.colors")
    exponents = _exponents(last)
    powers = [power(matrix, exponent) for exponent in exponents]
    rows = math.ceil(len(powers) / 4)
    columns = math.ceil(len(powers) / rows)
    figure = new_figure(2.7 * columns + 1.5, 2.8 * rows + 0.6)
    # One scale for all the panels. Its square root keeps the late, thinly spread powers visible.
    norm = colors.PowerNorm(0.5, 0, max(values.max() for values in powers))
    ticks = range(0, len(labels), math.ceil(len(labels) / _MAX_TICKS))
    names = [shortened(labels[tick], 20) for tick in ticks]
    rotation = 90 if max(map(len, names)) * len(names) > 24 else 0
    for panel, (exponent, values) in enumerate(zip(exponents, powers, strict=True)):
        axes = figure.add_subplot(rows, columns, panel + 1)
        image = axes.imshow(values, cmap="Blues", norm=norm)
        axes.set_title(f"$T^{{{exponent}}}$")
        axes.set_xticks(ticks, names, rotation=rotation, **LITERAL)
        axes.set_yticks(ticks, names, **LITERAL)
        axes.tick_params(labelleft=panel % columns == 0, labelbottom=panel + columns >= len(powers), length=0)
        if len(labels) <= _MAX_ANNOTATED:
            for (row, column), value in np.ndenumerate(values):
                colour = "white" if norm(value) > 0.65 else "black"
                axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, fontsize=8)
    figure.colorbar(image, ax=figure.axes, label="probability", shrink=0.8)
    figure.supxlabel("to state")
    figure.supylabel("from state")
    return figure


def _exponents(last: int) -> list[int]:
    """From 1 to `last`: all of them if they fit, and otherwise at even ratios."""
    exponents = [1]
    for left in range(min(last, _MAX_PANELS) - 1, 1, -1):
        exponents.append(max(exponents[-1] + 1, round(exponents[-1] * (last / exponents[-1]) ** (1 / left))))
    return [*exponents, last] if last > 1 else exponents
