"""A fit in the layout that ArviZ reads."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import xarray
from xarray.backends import BackendArray
from xarray.core import indexing
from xarray.indexes import PandasIndex

from ppl.dsl.expression import Expr
from ppl.dsl.model import Statement
from ppl.ir.graph import Array, walk
from ppl.ir.interpret import evaluate
from ppl.results.variables import Labels

_COUNTS, _FLAGS = ("tree_depth", "n_steps"), ("diverging", "reached_max_treedepth")
SAMPLE_DIMS = ("chain", "draw")


def _index(dim: str, labels: Array) -> PandasIndex:
    return PandasIndex(pd.Index(labels, dtype=labels.dtype), dim, labels.dtype)


@lru_cache(maxsize=8)
def _counting(dim: str, length: int) -> PandasIndex:
    return _index(dim, np.arange(length))


class _Unread(BackendArray):
    def __init__(self, draws: Any, shape: tuple[int, ...], dtype: Any) -> None:
        self._draws, self.shape, self.dtype = draws, (*draws.shape[:2], *shape), np.dtype(dtype)

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> Array:
        chosen = [np.arange(length)[part] for length, part in zip(self.shape, key, strict=True)]
        chains, draws, *rest = map(np.atleast_1d, chosen)
        offsets = np.ravel(np.ravel_multi_index(np.ix_(*rest), self.shape[2:])) if rest else np.zeros(1, int)
        values = np.asarray(self._draws[chains, draws, offsets], self.dtype)
        return values.reshape([len(own) for own in chosen if own.ndim])


def unread(draws: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """Stored (chain, draw, element) draws, of which xarray reads only the part that is selected."""
    return indexing.LazilyIndexedArray(_Unread(draws, shape, dtype))


def labelled(labels: Labels, values: Array) -> xarray.DataArray:
    """Draws, as (chain, draw, ...), or a single value."""
    leading = values.shape[: values.ndim - len(labels.coords)]
    # The usual constructor checks and copies for half a millisecond, which is much of a small fit.
    indexes: dict[Any, Any] = {dim: _counting(dim, n) for dim, n in zip(SAMPLE_DIMS, leading, strict=False)}
    indexes |= {dim: _index(dim, x) for dim, x in labels.coords.items()}
    variables = {dim: index.create_variables()[dim] for dim, index in indexes.items()}
    data = xarray.Variable(tuple(indexes), values, fastpath=True)
    return xarray.DataArray(data, variables, name=labels.name, indexes=indexes, fastpath=True)


def _dataset(arrays: Iterable[xarray.DataArray]) -> xarray.Dataset:
    """xarray has one namespace for variables and dimensions, and reads "/" as a path. Names give way to that."""
    arrays = list(arrays)
    names = {a.name for a in arrays}
    taken = names | {dim for a in arrays for dim in a.dims}

    def legal(name: Any, clashes: bool, suffix: str) -> Any:
        if not clashes and "/" not in name:
            return name
        name = name.replace("/", "_") + suffix * clashes
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    # Dimensions that share a name but not their labels must stay apart, or xarray would pad both with NaN.
    versions: dict[Any, list[tuple[pd.Index[Any], Any]]] = {}

    def dimension(dim: Any, index: "pd.Index[Any]") -> Any:
        known = versions.setdefault(dim, [])
        if not any(index.equals(other) for other, _ in known):
            known.append((index, legal(dim, dim in names or bool(known), "_dim")))
        return next(name for other, name in known if index.equals(other))

    return xarray.Dataset(
        {
            legal(a.name, a.name in SAMPLE_DIMS, "_values"): a.rename(
                {dim: dimension(dim, index) for dim, index in a.indexes.items() if dim not in SAMPLE_DIMS}
            )
            for a in arrays
        }
    )


def _inputs(statements: Iterable[Statement]) -> dict[str, Expr]:
    parts = [s.written or s for s in statements]
    roots = [x for s in parts for x in (s.value, *(s.dist.parameters.values() if s.dist else ()))]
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
        "observed_data": known({name: s.written.seen for name, s in statements.items() if s.written}),
        "constant_data": known(_inputs(statements.values())),
    }
    return xarray.DataTree.from_dict({name: g.assign_attrs(attributes) for name, g in groups.items() if g.data_vars})
