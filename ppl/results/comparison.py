"""Leave-one-out cross-validation and the ranking of models, as ArviZ's results."""

import hashlib
import math
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray

from ppl.dsl.distributions.censored import Censored
from ppl.dsl.model import Statement
from ppl.errors import ConvergenceWarning, ModelError
from ppl.ir.graph import Array
from ppl.ir.interpret import evaluate
from ppl.results.pointwise import Scores, given_rows, observation, scores
from ppl.results.variables import Labels

if TYPE_CHECKING:
    from ppl.results.fit import Fit

_FEWEST_DRAWS, _MOST_NAMED = 25, 8


def log_mean_exp(values: Array) -> Array:
    """Down the first axis."""
    top = np.nan_to_num(values.max(axis=0), neginf=0)
    with np.errstate(divide="ignore"):
        return np.asarray(top + np.log(np.exp(values - top).mean(axis=0)))


def rows_to_leave_out(s: Statement) -> Array:
    if (count := given_rows(s).size) < 2:
        raise ModelError(f"{s.name!r} is a single value or series, which leaves nothing to predict it from.")
    return np.arange(count)


def row_names(s: Statement, chosen: Array) -> str:
    """The first few of the rows that count at which `chosen` holds, as the user knows them."""
    assert s.written is not None
    coords = list(Labels.of(s.name, s.written.result).coords.items())
    labels, rows = Labels(s.name, dict(coords[: len(coords) - s.written.dist.event_rank])), given_rows(s)[chosen]
    more = f" and {rows.size - _MOST_NAMED:,} more" * (rows.size > _MOST_NAMED)
    return ", ".join(map(labels.row, rows[:_MOST_NAMED])) + more


def estimate(s: Statement, each: Array, within: Array, folds: Array | None = None, **fields: Any) -> Any:
    """ArviZ's result, from each row's log predictive density when it is left out and when it is `within` the fit."""
    from arviz_stats import utils

    def by_row(values: Array) -> xarray.DataArray:
        return xarray.DataArray(values, {"row": given_rows(s)}, ["row"])

    scored = by_row(each).assign_attrs(outcome=_outcome(s))
    fields = {name: by_row(x) if name == "pareto_k" else x for name, x in fields.items()}
    with np.errstate(invalid="ignore"):
        fields |= {
            "elpd": float(each.sum()),
            "se": math.sqrt(each.size * each.var()),
            "p": float((within - each).sum()),
        }
    kind, own_class = ("loo", "ELPDDataLOO") if folds is None else ("loo_kfold", "ELPDDataLOOKFold")
    # ArviZ 1 has a class for each kind, where before it had a field.
    fields |= {} if hasattr(utils, own_class) else {"kind": kind}
    return getattr(utils, own_class, utils.ELPDData)(
        n_data_points=each.size,
        scale="log",
        elpd_i=scored if folds is None else scored.assign_coords(fold=("row", folds)),
        **fields,
    )


def loo(fit: "Fit", name: str | None, prefix: str = "") -> Any:
    """`prefix` opens any warning."""
    s = observation(fit._statements, name)
    rows, draws = rows_to_leave_out(s), fit._recorded.count
    if draws < _FEWEST_DRAWS:
        raise ModelError(f"loo needs at least {_FEWEST_DRAWS} draws, but the fit has {draws}.")
    sizes = fit._recorded.sizes(fit._recorded.unknowns, "ess_bulk")
    efficiency = float(np.nanmean(sizes)) / draws if np.isfinite(sizes).any() else 1.0
    each, within, shapes = np.empty((3, rows.size))
    for part in scores(fit._compiler, s, fit._trace, rows):
        weights, shapes[part.rows] = _smoothed(part, efficiency)
        each[part.rows] = log_mean_exp(weights + part.values) - log_mean_exp(weights)
        within[part.rows] = log_mean_exp(part.values)
    good = min(1 - 1 / math.log10(draws), 0.7)
    if (high := shapes > good).any():
        warnings.warn(
            f"{prefix}Pareto k is above {good:.2g} for {row_names(s, high)} (at most {shapes.max():.2g}). Such a row "
            "moves the posterior too far for loo to stand in for a refit, so elpd is likely too high. Use fit.kfold().",
            ConvergenceWarning,
            stacklevel=3 + bool(prefix),
        )
    return estimate(s, each, within, n_samples=draws, warning=bool(high.any()), good_k=good, pareto_k=shapes)


def _smoothed(part: Scores, efficiency: float) -> tuple[Array, Array]:
    """Log weights and Pareto k. Weights with only a few values have no tail to fit: k is 0 if they are even enough."""
    from arviz_stats.base import array_stats

    weights, shapes, draws = -part.values, np.full(part.rows.size, np.nan), len(part.values)
    tail = min(3 * math.sqrt(draws / efficiency), draws / 5)
    varied = (weights >= weights.max(axis=0) - part.error).sum(axis=0) < tail
    if varied.any():
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            smooth, shapes[varied] = array_stats.psislw(part.values.T[varied], r_eff=efficiency, axis=-1)
        weights[:, varied] = smooth.T
    # Weights that are all about equal can look heavy-tailed, as where a row's likelihood is near its highest.
    even = (shapes > 0.5) & (weights.max(axis=0) - weights.min(axis=0) < math.log(2))
    plain = even | ~np.isfinite(shapes) | np.isnan(weights).any(axis=0)
    weights[:, plain] = -part.values[:, plain]
    effective = draws * np.exp(2 * log_mean_exp(weights[:, plain]) - log_mean_exp(2 * weights[:, plain]))
    shapes[plain] = np.where(effective >= tail, 0, np.inf)
    return weights, shapes


def _outcome(s: Statement) -> str:
    """A digest of the rows that count and of what was seen in them."""
    assert s.written is not None
    dist, value, rows = s.written.dist, s.written.value, given_rows(s)
    digest = hashlib.sha256(rows.astype(np.int64).tobytes())
    for x in [dist["lower"], dist["upper"]] if isinstance(dist, Censored) else [value] * 2:
        seen = np.broadcast_to(evaluate(x.node), value.shape)
        # NaN has many bit patterns, and zero has two.
        digest.update(np.where(np.isnan(seen), np.nan, seen + 0.0).tobytes())
    return digest.hexdigest()


def compare(entries: Mapping[Any, "Fit | Any"], name: str | None) -> pd.DataFrame:
    import arviz_stats

    if not isinstance(entries, Mapping) or len(entries) < 2:
        raise ModelError("compare takes a dict from labels to at least two fits, or results of their loo or kfold.")
    (first, (outcome, count, folds)), *others = ((k, _basis(k, entry, name)) for k, entry in entries.items())
    for label, (own_outcome, own_count, own_folds) in others:
        if own_outcome != outcome:
            raise ModelError(
                f"{first!r} and {label!r} were not fitted to the same rows of the same outcome "
                f"({count:,} and {own_count:,} rows count), so they cannot be compared."
            )
        if not np.array_equal(own_folds, folds):
            raise ModelError(
                f"{first!r} and {label!r} were not scored on the same folds, so they cannot be compared. "
                "Pass the result of kfold for each fit, with the same folds, by and seed."
            )
    results = {}
    for label, entry in entries.items():
        results[label] = loo(entry, name, f"In {label!r}: ") if hasattr(entry, "loo") else entry
        if not math.isfinite(results[label].elpd):
            raise ModelError(f"{label!r} finds some row impossible when it is left out, so it cannot be ranked.")
    return arviz_stats.compare(results)


def _basis(label: Any, entry: Any, name: str | None) -> tuple[str, int, Array]:
    """The outcome's digest, the number of rows, and their folds. In loo each row is a fold."""
    if hasattr(entry, "loo"):
        try:
            s = observation(entry._statements, name)
            rows = rows_to_leave_out(s)
        except ModelError as error:
            raise ModelError(f"In {label!r}: {error}") from None
        return _outcome(s), rows.size, rows
    each: Any = getattr(entry, "elpd_i", None)
    if "outcome" not in getattr(each, "attrs", {}):
        raise ModelError(
            f"{label!r} must be a fit, or the result of its loo or kfold, but is a {type(entry).__name__}."
        )
    return each.attrs["outcome"], each.size, np.asarray(each.coords.get("fold", np.arange(each.size)))
