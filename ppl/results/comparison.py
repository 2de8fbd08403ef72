"""Pointwise log likelihoods, and leave-one-out cross-validation on them by arviz-stats."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray

from ppl.backend import build
from ppl.backend.job import check_memory
from ppl.backend.rows import map_rows
from ppl.dsl.distributions.censored import Censored
from ppl.dsl.model import Statement
from ppl.errors import ModelError
from ppl.ir.graph import Array, Shape
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import broadcast
from ppl.results import export
from ppl.results.variables import Labels

# How many log likelihoods cross-validation holds at a time.
_AT_ONCE = 2**23


def observation(statements: Mapping[str, Statement], name: str | None) -> Statement:
    observed = {other: s for other, s in statements.items() if s.written}
    if name not in observed and (name is not None or len(observed) != 1):
        raise ModelError(f"name= must be one of the observed variables, which are {list(observed)}, but is {name!r}.")
    return observed[next(iter(observed)) if name is None else name]


def _batch(s: Statement) -> Shape:
    assert s.dist is not None
    return s.value.shape[: s.value.ndim - s.dist.event_rank]


def _rows(s: Statement) -> Array:
    """Where those that count lie among the rows that were given."""
    assert s.written is not None
    return np.arange(math.prod(_batch(s))) if s.written.kept is None else s.written.kept


def _pointwise(compiler: build.Compiler, s: Statement, trace: Array, rows: Array) -> Array:
    assert s.dist is not None
    batch = _batch(s)
    values = s.value.reshape(math.prod(batch), *s.value.shape[len(batch) :])[rows]
    node = broadcast(s.dist.selected(batch, rows).formula(values).node, rows.shape)
    return map_rows(build.compiled(build.values_program(compiler.layout, [node]))[0], trace)


def log_likelihood(compiler: build.Compiler, s: Statement, trace: Array) -> xarray.DataArray:
    assert s.written is not None
    rows, batch = _rows(s), _batch(s)
    check_memory(trace[..., 0].size * rows.size, f"The log likelihoods of {s.name!r}", "fit.loo() needs far less.")
    coords = dict(list(Labels.of(s.name, s.value).coords.items())[: len(batch)])
    labels = Labels(s.name, coords if s.written.kept is None else {f"{s.name}_row": rows})
    return export.labelled(
        labels, _pointwise(compiler, s, trace, np.arange(rows.size)).reshape(trace.shape[:2] + batch)
    )


def loo(compiler: build.Compiler, s: Statement, trace: Array, efficiency: float) -> Any:
    """`efficiency` is the share of the draws that are effective."""
    import arviz_stats

    rows, dim, parts = _rows(s), "row", []
    if rows.size < 2:
        raise ModelError(f"{s.name!r} is a single value or series, which leaves nothing to predict it from.")
    for some in np.array_split(np.arange(rows.size), math.ceil(trace[..., 0].size * rows.size / _AT_ONCE)):
        values = export.labelled(Labels("y", {dim: rows[some]}), _pointwise(compiler, s, trace, some))
        tree = xarray.DataTree.from_dict({"log_likelihood": values.to_dataset()})
        parts.append(replace(arviz_stats.loo(tree, pointwise=True, reff=efficiency), log_weights=None))
    each, shapes = (xarray.concat([getattr(part, field) for part in parts], dim) for field in ("elpd_i", "pareto_k"))
    return replace(
        parts[0],
        elpd=float(each.sum()),
        se=math.sqrt(rows.size * float(each.var())),
        p=sum(part.p for part in parts),
        n_data_points=rows.size,
        warning=any(part.warning for part in parts),
        elpd_i=each,
        pareto_k=shapes,
    )


def _seen(s: Statement) -> list[Array]:
    assert s.written is not None
    dist, rows = s.written.dist, _rows(s)
    parts = [dist["lower"], dist["upper"]] if isinstance(dist, Censored) else [s.written.value] * 2
    return [rows, *(np.broadcast_to(evaluate(x.node), s.written.value.shape).ravel() for x in parts)]


def check_same_rows(labels: Sequence[Any], observed: Sequence[Statement]) -> None:
    for label, s in zip(labels[1:], observed[1:], strict=True):
        if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(_seen(observed[0]), _seen(s), strict=True)):
            raise ModelError(
                f"{labels[0]!r} and {label!r} were not fitted to the same rows of the same outcome "
                f"({_rows(observed[0]).size:,} and {_rows(s).size:,} rows count), so they cannot be compared."
            )
