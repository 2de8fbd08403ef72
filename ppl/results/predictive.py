"""Posterior predictive checks: the data beside replicas of it that the fit draws."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ppl import markup
from ppl.backend.job import whole_number
from ppl.dsl.distributions.censored import Censored
from ppl.dsl.model import Statement
from ppl.errors import ModelError
from ppl.figures import LITERAL, extra, shortened
from ppl.ir.graph import Array
from ppl.ir.interpret import evaluate
from ppl.results import panels
from ppl.results.elements import Names
from ppl.results.survival import survival_curve
from ppl.results.variables import Labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from ppl.results.fit import Fit

# Bands come from this many replicas. Long data vary less from one to the next, and get fewer.
_REPLICAS, _FEWEST_REPLICAS, _MOST_NUMBERS = 400, 20, 4_000_000
_CURVES = 30
_FEW_ROWS = 20
_MOST_BINS = 30
_MOST_COLUMNS = 6
_BAND = (0.055, 0.5, 0.945)
_DATA = "black"


@dataclass(frozen=True)
class _Outcome:
    """Values of an observed variable that count, at `offsets` among those that were given."""

    title: str
    statement: Statement
    offsets: Array
    lower: Array
    upper: Array


def _outcomes(s: Statement) -> Iterator[_Outcome]:
    """Rows of short vectors are checked column by column, since each column has its own scale."""
    assert s.written is not None
    dist, seen = s.written.dist, s.written.seen
    bounds = (dist["lower"], dist["upper"]) if isinstance(dist, Censored) else (seen, seen)
    lower, upper = (np.broadcast_to(evaluate(x.node), seen.shape).ravel() for x in bounds)
    offsets = np.flatnonzero(~np.isnan(lower) & ~np.isnan(upper))
    if s.written.kept is not None:
        offsets = offsets[np.isin(offsets // math.prod(seen.shape[seen.ndim - dist.event_rank :]), s.written.kept)]
    parts = {s.name: offsets}
    if dist.event_rank == 1 and seen.ndim > 1 and seen.shape[-1] <= _MOST_COLUMNS:
        titles = Labels(s.name, dict(list(Labels.of(s.name, seen).coords.items())[-1:])).rows()
        parts = {title: offsets[offsets % len(titles) == k] for k, title in enumerate(titles)}
    return (_Outcome(title, s, at, lower[at], upper[at]) for title, at in parts.items() if at.size)


def _against(axes: Axes, x: Array, observed: Array, replicas: Array) -> None:
    low, middle, high = np.nanquantile(replicas, _BAND, axis=0)
    axes.vlines(x, low, high, color="C0", alpha=0.45, linewidth=5)
    axes.plot(x, middle, "_", color="C0", markersize=8)
    axes.plot(x, observed, "o", color=_DATA, markersize=4)


def _rows(axes: Axes, outcome: _Outcome, replicas: Array) -> None:
    """A few values have no distribution to speak of, so each is checked alone."""
    assert outcome.statement.written is not None
    labels, places = Labels.of("", outcome.statement.written.seen), np.arange(outcome.offsets.size)
    names = [shortened(labels.row(offset)[1:-1], 16) for offset in outcome.offsets]
    _against(axes, places, outcome.lower, replicas)
    axes.set_xticks(places, names, rotation=90 * (max(map(len, names)) * len(names) > 45), **LITERAL)
    axes.set(xlabel="row", ylabel="value", xlim=(-0.7, places.size - 0.3))


def _densities(axes: Axes, observed: Array, replicas: Array) -> None:
    some = replicas[:: math.ceil(len(replicas) / _CURVES)]
    for replica in some:
        panels.curve(axes, replica, alike=True, color=panels.colours(1)[0], alpha=0.3, width=0.8)
    far = panels.curve(axes, observed, alike=True, color=_DATA, width=2)
    ends = [*panels.bulk(observed), *panels.bulk(np.append(some[np.isfinite(some)], observed))]
    axes.set(xlim=(min(ends), max(ends)), ylim=(0, None), yticks=[], xlabel="value", ylabel="density")
    panels.own_up(axes, far)


def _counts(axes: Axes, observed: Array, replicas: Array) -> None:
    """Neighbouring values share a bin if there are many. The bins at the ends take whatever lies beyond."""
    ends = [*panels.bulk(observed), *np.nanquantile(replicas, [0.002, 0.998], method="nearest")]
    reach = max(ends[1] - ends[0], _MOST_BINS / 3)
    low, high = math.floor(max(min(ends), ends[0] - reach)), math.ceil(min(max(ends), ends[1] + reach))
    width = math.ceil((high - low + 1) / _MOST_BINS)
    starts = np.arange(low, high + 1, width)

    def tally(values: Array) -> Array:
        return np.bincount(np.searchsorted(starts[1:], values, "right"), minlength=starts.size)

    _against(axes, starts + (width - 1) / 2, tally(observed), np.array(list(map(tally, replicas))))
    axes.locator_params(integer=True)
    beyond = any(x.min() < low or x.max() >= starts[-1] + width for x in (observed, replicas))
    label = "value" + f", in bins of {width:,}" * (width > 1) + " (the ends include the tails)" * beyond
    axes.set(xlabel=label, ylabel="rows")


def _calibration(axes: Axes, observed: Array, replicas: Array) -> None:
    """Any model with an intercept gets the share of ones right, so rows are grouped by their predicted chance."""
    # Replicas that chose the groups would seem more extreme in them than they are.
    choosing, replicas = replicas[::2], replicas[len(replicas) > 1 :: 2]
    # Ties are broken at random, since rows are often sorted by their outcome.
    order = np.lexsort([np.random.default_rng(0).random(observed.size), choosing.mean(axis=0)])
    groups = np.array_split(order, min(observed.size // 10, 10))
    shares = np.column_stack([replicas[:, group].mean(axis=1) for group in groups])
    axes.plot([0, 1], [0, 1], ":", color="0.6", scalex=False, scaley=False)
    _against(axes, shares.mean(axis=0), np.array([observed[group].mean() for group in groups]), shares)
    axes.set(xlabel="predicted chance, in groups of rows", ylabel="share of ones")


def _survival(axes: Axes, outcome: _Outcome, replicas: Array, whole: bool) -> None:
    """Replicas are not censored, so the data's curve is estimated as if they were not either."""
    lower, upper = outcome.lower, outcome.upper
    if not whole:  # one that was censored at a time outlived those that ended at it
        lower = np.where((lower < upper) & np.isfinite(lower), np.nextafter(lower, math.inf), lower)
    known = np.concatenate([x[np.isfinite(x)] for x in (lower, upper)])
    known = known if known.size else replicas[np.isfinite(replicas)]
    low, high = min(known.min(), np.nanquantile(replicas, 0.02)), known.max()
    at = np.linspace(low, high, 200)
    for replica in replicas[:: math.ceil(len(replicas) / _CURVES)]:
        beyond = 1 - np.searchsorted(np.sort(replica), at, "right") / replica.size
        axes.plot(at, beyond, color="C0", alpha=0.3, linewidth=0.8, drawstyle="steps-post")
    x, y = survival_curve(lower, upper)
    axes.plot(x[np.isfinite(x)], y[np.isfinite(x)], color=_DATA, linewidth=2)
    axes.set(xlabel="value", ylabel="share above it, allowing for censoring", ylim=(-0.02, 1.02))


def _check(axes: Axes, outcome: _Outcome, replicas: Array) -> None:
    assert outcome.statement.written is not None
    observed, whole = outcome.lower, outcome.statement.written.dist.support.whole
    if (outcome.lower != outcome.upper).any():
        _survival(axes, outcome, replicas, whole)
    elif observed.size <= _FEW_ROWS:
        _rows(axes, outcome, replicas)
    elif not whole:
        _densities(axes, observed, replicas)
    elif all(x.min() >= 0 and x.max() <= 1 for x in (observed, replicas)):
        _calibration(axes, observed, replicas)
    else:
        _counts(axes, observed, replicas)
    axes.xaxis.label.set_fontsize(9)
    axes.yaxis.label.set_fontsize(9)


def plot_predictive(
    fit: Fit, names: Names = None, *, seed: int | np.random.Generator | None = None, most: int = 6
) -> Figure:
    """Each observed variable, in black, beside replicas from the fit. Where the two part, the model is wrong.

    The picture suits the data: densities, counts, calibration for zeros and ones, survival curves under censoring, or
    an interval for each of a few rows. Rows that were skipped or imputed are left out. `seed` is by default the fit's.
    """
    observed = {name: s for name, s in fit._statements.items() if s.written}
    chosen = list(observed) if names is None else list(dict.fromkeys(fit._chosen(names)))
    if strangers := [name for name in chosen if name not in observed]:
        raise ModelError(f"{strangers[0]!r} is not observed. These are: {markup.listed(list(map(repr, observed)))}.")
    outcomes = [outcome for name in chosen for outcome in _outcomes(observed[name])]
    if not outcomes:
        raise ModelError("There are no observed values to check predictions against.")
    shown, line = outcomes[: whole_number("most", most, 1)], extra("matplotlib.lines").Line2D
    panels.arviz()
    rows = sum(s.written.value.size for s in {o.statement for o in shown} if s.written)
    wanted = min(max(_MOST_NUMBERS // rows, _FEWEST_REPLICAS), _REPLICAS)
    draws = fit._statistics["diverging"].size
    predictions = fit.thin(math.ceil(draws / wanted)).predict(seed=fit.seed if seed is None else seed)
    replicas = [predictions[outcome.statement.name].values for outcome in shown]
    count = math.prod(replicas[0].shape[:2])
    figure, axes = panels.grid([outcome.title for outcome in shown], 4.2, 3.3, 3)
    for each, outcome, values in zip(axes, shown, replicas, strict=True):
        _check(each, outcome, values.reshape(count, -1)[:, outcome.offsets])
    handles = [line([], [], color=_DATA, linewidth=2), line([], [], color="C0", alpha=0.5, linewidth=2)]
    figure.legend(handles, ["observed", "predicted"], loc="outside upper right", ncols=2, frameon=False, fontsize=9)
    bands = f"Bars hold 89% of {count} replicas." * any(each.collections for each in axes)
    left_out = f"Showing {len(shown)} of {len(outcomes):,} outcomes. Choose others by name, or raise most=."
    return panels.caption(figure, bands, left_out * (len(shown) < len(outcomes)))
