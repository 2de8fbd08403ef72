"""Users' numbers, however they hold them, as float64 arrays."""

import decimal
import math
import numbers
import re
import sys
from typing import Any

import numpy as np

from ppl.dsl.axes import check_size
from ppl.errors import ModelError
from ppl.ir.graph import Array

_NUMBER = re.compile(
    r"\s*([-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)|true|false)\s*", re.ASCII | re.IGNORECASE
)


def row_of(position: tuple[Any, ...], names: Any = None) -> str:
    """Where an element is, for a message, with its row's entry in `names` if that says more."""
    if not position:
        return ""
    where = f" at row {position[0]}" if len(position) == 1 else f" at position {tuple(map(int, position))}"
    if names is None:
        return where
    name = names[position[0] : position[0] + 1].tolist()[0]
    return where + ("" if isinstance(name, int) and name == position[0] else f" ({name!r})")


def first_true(flags: Array) -> tuple[int, ...]:
    return tuple(int(k) for k in np.unravel_index(np.argmax(flags), np.shape(flags)))


def pandas_index(value: Any) -> Any:
    pandas = sys.modules.get("pandas")
    return value.index if pandas and isinstance(value, pandas.Series | pandas.DataFrame) else None


def is_missing(item: Any) -> bool:
    pandas = sys.modules.get("pandas")
    if item is None or item is np.ma.masked or (pandas and (item is pandas.NA or item is pandas.NaT)):
        return True
    return isinstance(item, float | np.floating | np.datetime64 | np.timedelta64) and bool(item != item)


def to_numbers(value: Any, what: str, *, header: Any = None) -> tuple[Array, bool]:
    """A private copy with NaN for whatever is missing, and whether the values were all booleans.

    `header` is the name of the column that they are, if any.
    """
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
        read = list(map(_number, items))
        if bad := [k for k, number in enumerate(read) if number is None]:
            # One bad cell makes a reader take its whole column as text, so the cells before it are not at fault.
            at = next((k for k in bad if not _spells_a_number(items[k])), bad[0])
            where = row_of(np.unravel_index(at, array.shape), pandas_index(value))
            raise _not_a_number(items[at], what, where, header)
        result = np.array(read, np.float64).reshape(array.shape)
    if isinstance(value, np.ma.MaskedArray):
        result[np.ma.getmaskarray(value)] = np.nan
        boolean = boolean and not np.ma.is_masked(value)  # as a boolean, NaN would pass for True
    return result, boolean


def _number(item: Any) -> float | None:
    if is_missing(item):
        return np.nan
    if isinstance(item, numbers.Real | decimal.Decimal | np.bool_) and not isinstance(item, np.timedelta64):
        try:
            return float(item)
        except OverflowError:
            return -math.inf if item < 0 else math.inf
    return None


def _spells_a_number(item: Any) -> bool:
    """As a reader of files would see it. Python's `float` also takes underscores and the digits of other scripts."""
    return isinstance(item, str) and bool(_NUMBER.fullmatch(item))


def _not_a_number(item: Any, what: str, where: str, header: Any) -> ModelError:
    if not isinstance(item, str | bytes):
        return ModelError(
            f"{what} must be real numbers, but holds a {type(item).__name__}{where}. Convert it to numbers."
        )
    if _spells_a_number(item):
        remedy = "Its numbers are stored as text: convert them."
    elif item == header:
        remedy = "That row repeats the header: drop it, and convert the rest to numbers."
    elif re.fullmatch(r"\s*[-+]?[\d.]*\d,[\d,.]+\s*", str(item)):
        remedy = "Say whether the comma marks decimals or thousands when you read the file."
    else:
        remedy = "Convert it to numbers, with NaN for what is missing, or, if it holds labels, use table.group()."
    return ModelError(f"{what} must be numbers, but holds the text {str(item)!r}{where}. {remedy}")
