"""Frames of any library, as columns by name."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.dsl.arrays import pandas_index
from ppl.errors import ModelError


def columns_by_name(frame: Any) -> Mapping[Any, Any]:
    if isinstance(frame, Mapping):
        return frame
    if isinstance(frame, np.ndarray) and frame.dtype.names:
        return {name: frame[name] for name in frame.dtype.names}
    if isinstance(frame, list | tuple) and frame and all(isinstance(row, Mapping) for row in frame):
        names = dict.fromkeys(name for row in frame for name in row)
        return {name: [row.get(name) for row in frame] for name in names}
    if (index := pandas_index(frame)) is not None:
        if frame.ndim == 1:
            raise ModelError("A table is a frame, but this is a Series. For one row, write frame.iloc[[k]].")
        # narwhals refuses a frame in which a name repeats, even one that the model never uses.
        columns = {name: frame[name] for name in frame.columns}
        # groupby and set_index move labels to the index, and pyarrow makes columns of them again.
        for level, name in enumerate(index.names):
            if name is not None and name not in columns:
                columns[name] = index.get_level_values(level).to_series(index=index)
        return columns
    if (pyarrow := sys.modules.get("pyarrow")) and isinstance(frame, pyarrow.RecordBatch):
        frame = pyarrow.table(frame)
    import narwhals.stable.v2 as narwhals

    try:
        whole = narwhals.from_native(frame)
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"A table is a pandas, polars or pyarrow frame, or a dict of columns, with distinct names: {error}"
        ) from error
    whole = whole.collect() if isinstance(whole, narwhals.LazyFrame) else whole
    return {column.name: column.to_native() for column in whole.iter_columns()}


def ordered_categories(column: Any) -> list[Any] | None:
    """The categories of a column that says that they are ordered."""
    import narwhals.stable.v2 as narwhals

    series = narwhals.from_native(column, series_only=True, pass_through=True)
    if isinstance(series, narwhals.Series) and narwhals.is_ordered_categorical(series):
        return series.cat.get_categories().to_list()
    return None
