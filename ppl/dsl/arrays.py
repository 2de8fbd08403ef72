"""Users' numbers, however they hold them, as float64 arrays."""

import decimal
import math
import numbers
import sys
from typing import Any

import numpy as np

from ppl.dsl.axes import check_size
from ppl.errors import ModelError
from ppl.ir.graph import Array


def row_of(position: tuple[Any, ...]) -> str:
    """Where an element is, for a message."""
    if not position:
        return ""
    return f" at row {position[0]}" if len(position) == 1 else f" at position {tuple(map(int, position))}"


def first_true(flags: Array) -> tuple[int, ...]:
    return tuple(int(k) for k in np.unravel_index(np.argmax(flags), np.shape(flags)))


def pandas_index(value: Any) -> Any:
    pandas = sys.modules.get("pandas")
    return value.index if pandas and isinstance(value, pandas.Series | pandas.DataFrame) else None


def is_missing(item: Any) -> bool:
    pandas = sys.modules.get("pandas")
    if item is None or item is np.ma.masked or (pandas and (item is pandas.NA or item is pandas.NaT)):
        return True
    return isinstance(item, float | np.floating | np.datetime64) and bool(item != item)


def to_numbers(value: Any, what: str) -> tuple[Array, bool]:
    """A private copy with NaN for whatever is missing, and whether the values were booleans."""
    if hasattr(value, "to_pylist") and getattr(value, "null_count", False):
        value = value.to_pylist()  # pyarrow hands NumPy an arbitrary entry for each null of a dictionary array
    has_masks = isinstance(value, list | tuple) and np.ma.MaskedArray in set(map(type, value))
    try:
        value = np.ma.array(value) if has_masks else value
        array = np.asarray(value)
    except ValueError as error:
        raise ModelError(f"{what} is not a rectangular array: its rows differ in length.") from error
    check_size(array.shape)
    if array.dtype.kind in "US" and isinstance(value, list | tuple):
        array = np.array(value, dtype=object)  # NumPy turned the numbers beside the text into text
    boolean = array.dtype.kind == "b"
    if array.dtype.kind in "biuf":
        result = array.astype(np.float64, order="C")
    else:
        items = list(array.ravel())
        boolean = bool(items) and all(isinstance(item, bool | np.bool_) for item in items)
        result = np.array([_number(item, what, k, array.shape) for k, item in enumerate(items)]).reshape(array.shape)
    if isinstance(value, np.ma.MaskedArray):
        result[np.ma.getmaskarray(value)] = np.nan
    return result, boolean


def _number(item: Any, what: str, offset: int, shape: tuple[int, ...]) -> float:
    if is_missing(item):
        return np.nan
    if isinstance(item, numbers.Real | decimal.Decimal | np.bool_) and not isinstance(item, np.timedelta64):
        try:
            return float(item)
        except OverflowError:
            return -math.inf if item < 0 else math.inf
    where = row_of(np.unravel_index(offset, shape))
    if isinstance(item, str | bytes):
        raise ModelError(
            f"{what} must be numbers, but holds the text {str(item)!r}{where}. "
            "Convert it to numbers or, if it holds labels, use table.group()."
        )
    raise ModelError(f"{what} must be real numbers, but holds a {type(item).__name__}{where}. Convert it to numbers.")
