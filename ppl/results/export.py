"""A fit in the layout that ArviZ reads."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray
from xarray.indexes import PandasIndex

from ppl.dsl.expression import Expr
from ppl.dsl.model import Statement
from ppl.ir.graph import Array, walk
from ppl.ir.interpret import evaluate
from ppl.results.variables import Labels

_COUNTS, _FLAGS = ("tree_depth", "n_steps"), ("diverging", "reached_max_treedepth")
SAMPLE_DIMS = ("chain", "draw")


def labelled(labels: Labels, values: Array) -> xarray.DataArray:
    """Draws, as (chain, draw, ...), or a single value."""
    leading = values.shape[: values.ndim - len(labels.coords)]
    coords = {**dict(zip(SAMPLE_DIMS, map(np.arange, leading), strict=False)), **labels.coords}
    # The usual constructor checks and copies for half a millisecond, which is much of a small fit.
    indexes: dict[Any, Any] = {dim: PandasIndex(pd.Index(x, dtype=x.dtype), dim, x.dtype) for dim, x in coords.items()}
    variables = {dim: index.create_variables()[dim] for dim, index in indexes.items()}
    data = xarray.Variable(tuple(coords), values, fastpath=True)
    return xarray.DataArray(data, variables, name=labels.name, indexes=indexes, fastpath=True)


def _dataset(arrays: Iterable[xarray.DataArray]) -> xarray.Dataset:
    """xarray keeps variables and dimensions in one namespace, so where two share a name one gets a suffix."""
    arrays = list(arrays)
    names, dims = {a.name for a in arrays}, {dim for a in arrays for dim in a.dims}

    def unused(name: str) -> str:
        return unused(name + "_") if name in names | dims else name

    return xarray.Dataset(
        {
            unused(f"{a.name}_values") if a.name in SAMPLE_DIMS else a.name: a.rename(
                {dim: unused(f"{dim}_dim") for dim in a.dims if dim in names and dim not in SAMPLE_DIMS}
            )
            for a in arrays
        }
    )


def _inputs(statements: Iterable[Statement]) -> dict[str, Expr]:
    roots = [x for s in statements for x in (s.value, *(s.dist.parameters.values() if s.dist else ()))]
    inputs: dict[str, Expr] = {}
    for x in walk(roots):
        if x.op in ("data", "column", "group"):
            name = f"{x.detail['name']}{'_index' * (x.op == 'group')}"
            inputs[f"{name}_{x.detail.get('table', 'data')}" if name in inputs else name] = x
    return inputs


def datatree(
    posterior: Iterable[xarray.DataArray],
    statistics: Mapping[str, Array],
    statements: Mapping[str, Statement],
    attributes: Mapping[str, Any],
) -> xarray.DataTree:
    def known(values: Mapping[str, Expr]) -> xarray.Dataset:
        return _dataset(
            labelled(Labels.of(name, x), evaluate(x.node).astype(np.int64 if x.levels else np.float64))
            for name, x in values.items()
        )

    groups = {
        "posterior": _dataset(posterior),
        "sample_stats": _dataset(
            labelled(
                Labels(name, {}),
                x.astype(bool if name in _FLAGS else np.int64 if name in _COUNTS else np.float64),
            )
            for name, x in statistics.items()
        ),
        "observed_data": known({name: s.value for name, s in statements.items() if s.kind == "observe"}),
        "constant_data": known(_inputs(statements.values())),
    }
    return xarray.DataTree.from_dict({name: g.assign_attrs(attributes) for name, g in groups.items() if g.data_vars})
