"""What all pictures share. Matplotlib is an extra, so it is imported when the first one is drawn."""

from __future__ import annotations

import importlib
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# For any text that holds a user's name or label, in which "$" would start a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def extra(module: str) -> Any:
    """A module of the `plot` extra."""
    try:
        importlib.import_module(module.partition(".")[0])
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'Plots need {module.partition(".")[0]}. In a clone of ppl, install the plot extra: pip install ".[plot]"'
        ) from error


def new_figure(width: float, height: float) -> Figure:
    """The size is in inches."""
    return shown_once(extra("matplotlib.pyplot").figure(figsize=(width, height), layout="constrained"))


def shown_once(figure: Figure) -> Figure:
    """A notebook shows a cell's value, and then every figure that is still open. So showing this one closes it."""
    if "inline" in extra("matplotlib").get_backend():
        vars(figure)["_repr_html_"] = partial(extra("matplotlib.pyplot").close, figure)
    return figure


def shortened(label: Any, most: int) -> str:
    """On one line, and cut in the middle, since labels often differ only in their ends."""
    text = " ".join(str(label).splitlines())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[most // 2 + 1 - most :]}"
