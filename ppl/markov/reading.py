"""Users' matrices, labels, distributions and counts, checked and copied."""

import numbers
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppl.dsl.arrays import to_numbers
from ppl.errors import ModelError
from ppl.ir.graph import Array
from ppl.markov.matrices import Matrix, edges, from_edges, normalised, with_values

ROUNDING_BELOW_ZERO = -1e-15  # 1 - 0.9 - 0.1 is negative


def name_of(states: pd.Index, position: int | np.integer) -> str:
    return repr(states[[int(position)]].tolist()[0])


def read_count(value: Any, what: str, least: int = 0) -> int:
    whole = isinstance(value, numbers.Integral) or (isinstance(value, float | np.floating) and value.is_integer())
    if not whole or isinstance(value, bool) or int(value) < least:
        raise ModelError(f"{what} must be a whole number, {least} or more, but is {value!r}.")
    return int(value)


def read_states(labels: Any, size: int, what: str = "states") -> pd.Index:
    if labels is None:
        return pd.RangeIndex(size)
    if not isinstance(labels, Iterable) or isinstance(labels, set | frozenset):
        raise ModelError(f"{what} must be a sequence of labels in order, but is a {type(labels).__name__}.")
    if isinstance(labels, pd.Index):
        states = labels.to_flat_index().copy(deep=True)
    else:
        states = pd.Index(list(labels), tupleize_cols=False)
    if len(states) != size:
        raise ModelError(f"{what} has {len(states)} labels, but there are {size} states.")
    if states.dtype == object and not all(isinstance(label, Hashable) for label in states):
        raise ModelError(f"{what} must be hashable labels, such as numbers, text or tuples.")
    if not states.is_unique:
        raise ModelError(f"{what} has the label {name_of(states, states.duplicated().argmax())} more than once.")
    return states


def tolerance_of(value: Any) -> float:
    """How far rounding may put a sum from 1. Narrow floats get more room."""
    dtypes = set(value.dtypes) if isinstance(value, pd.DataFrame) else {getattr(value, "dtype", None)}
    if isinstance(value, list | tuple):
        dtypes = {getattr(item, "dtype", None) for item in value}
    names = {str(dtype).lower() for dtype in dtypes}
    return 2e-3 if "float16" in names else 4e-6 if "float32" in names else 1e-8


def read_matrix(value: Any, labels: Any, what: str) -> tuple[Matrix, pd.Index]:
    """A transition matrix with its rows rescaled to sum to 1, and its states."""
    if isinstance(value, pd.DataFrame):
        value = _aligned(value, labels, what)
        labels = value.index
    given: Any = value if sparse.issparse(value) else to_numbers(value, what)[0]
    if given.ndim != 2 or given.shape[0] != given.shape[1] or not given.shape[0]:
        raise ModelError(f"{what} must be square, with a row and a column for each state, but has shape {given.shape}.")
    if given.dtype.kind == "c":
        raise ModelError(f"{what} must be real numbers, but is complex.")
    entries = sparse.coo_array(given)
    states = read_states(labels, given.shape[0])
    matrix = from_edges(entries.row, entries.col, entries.data.astype(np.float64), len(states))
    rows, columns, values = edges(matrix)
    if (wrong := _first_wrong(values, ROUNDING_BELOW_ZERO)) is not None:
        raise ModelError(
            f"{what} has {_described(values[wrong])} at row {name_of(states, rows[wrong])}, "
            f"column {name_of(states, columns[wrong])}. Its entries must be probabilities."
        )
    matrix = with_values(matrix, np.maximum(values, 0))
    _check_sums(matrix, states, tolerance_of(value), what)
    return normalised(matrix), states


def read_weights(value: Any, states: pd.Index, what: str) -> Array:
    """A number, 0 or more, for each state. A dict or Series goes by label, and states that it leaves out get 0."""
    labels = labels_of(value)
    weights, _ = to_numbers(list(value.values()) if isinstance(value, Mapping) else value, what)
    if weights.ndim != 1 or (labels is None and len(weights) != len(states)):
        raise ModelError(f"{what} needs a number for each of the {len(states)} states, but has shape {weights.shape}.")
    if labels is not None:
        given, weights = weights, np.zeros(len(states))
        weights[_positions(read_states(labels, len(given), what), states, what, "the states")] = given
    if (wrong := _first_wrong(weights, 0)) is not None:
        raise ModelError(f"{what} has {_described(weights[wrong])} at state {name_of(states, wrong)}.")
    if not weights.any():
        raise ModelError(f"{what} is 0 at every state.")
    return weights


def read_start(value: Any, states: pd.Index) -> Array:
    """A state or a distribution, as a distribution. A tuple that is a state's label means that state."""
    value = value.item() if isinstance(value, np.ndarray) and not value.ndim else value
    if isinstance(value, Hashable):
        position = states.get_indexer(pd.Index([value], tupleize_cols=False))[0]
        if position >= 0:
            return np.eye(1, len(states), position)[0]
        if not pd.api.types.is_list_like(value) or (isinstance(value, tuple) and len(value) != len(states)):
            raise ModelError(f"start is {value!r}, which is not among the states: {_some(states)}.")
    weights = read_weights(value, states, "start")
    if abs(weights.sum() - 1) > tolerance_of(value):
        raise ModelError(f"start must be a state or a distribution, but sums to {weights.sum():.12g}, not 1.")
    return weights / weights.sum()


def labels_of(value: Any) -> Any:
    """The labels of a dict or Series."""
    return value.keys() if isinstance(value, Mapping | pd.Series) else None


def reordering(own: pd.Index, states: pd.Index, what: str) -> Array | None:
    """Where each state is among a matrix's own labels. None if the order stands, or the states only name its rows."""
    if own.equals(states) or (_unlabelled(own) and set(own) != set(states)):
        return None
    return _positions(states, own, "states", f"the labels of {what}")


def _aligned(frame: pd.DataFrame, labels: Any, what: str) -> pd.DataFrame:
    """The frame with the same labels, in the same order, on both axes."""
    rows = read_states(frame.index, frame.shape[0], f"{what}'s index")
    columns = read_states(frame.columns, frame.shape[1], f"{what}'s header")
    if len(rows) == len(columns) and set(rows) != set(columns):
        if set(rows.map(str)) == set(columns):  # a CSV file's header is text, even where its index is not
            columns = rows[rows.map(str).get_indexer(columns)]
        elif _unlabelled(rows):
            rows = columns
        elif _unlabelled(columns):
            columns = rows
    _positions(columns, rows, f"{what}'s header", "its rows")
    frame = frame.iloc[:, _positions(rows, columns, f"{what}'s index", "its columns")]
    states = rows if labels is None else read_states(labels, len(rows))
    if (order := reordering(rows, states, what)) is not None:
        frame = frame.iloc[order, order]
    return frame.set_axis(states, axis=0)


def _unlabelled(labels: pd.Index) -> bool:
    return isinstance(labels, pd.RangeIndex) and labels.equals(pd.RangeIndex(len(labels)))


def _positions(labels: pd.Index, among: pd.Index, what: str, where: str) -> Array:
    positions = among.get_indexer(labels)
    if (positions < 0).any():
        raise ModelError(
            f"{what} has the label {name_of(labels, positions.argmin())}, which is not among {where}: {_some(among)}."
        )
    return positions


def _some(states: pd.Index) -> str:
    return ", ".join(map(repr, states[:6].tolist())) + (", ..." if len(states) > 6 else "")


def _first_wrong(values: Array, least: float) -> int | None:
    wrong = ~np.isfinite(values) | (values < least)
    return int(wrong.argmax()) if wrong.any() else None


def _described(value: float) -> str:
    if np.isnan(value):
        return "a missing value (NaN)"
    return f"a negative value ({value:g})" if value < 0 else "an infinite value"


def _check_sums(matrix: Matrix, states: pd.Index, tolerance: float, what: str) -> None:
    with np.errstate(over="ignore"):
        sums: Array = matrix.sum(axis=1)
    wrong = np.abs(sums - 1) > tolerance
    if not wrong.any():
        return
    row = wrong.argmax()
    if np.abs(matrix.sum(axis=0) - 1).max() <= tolerance:
        hint = "Its columns do sum to 1, so transpose it: row i holds the chances of moving from state i."
    elif sums[row] == 0:
        hint = "A state that is never left needs a 1 on the diagonal."
    else:
        hint = "If it holds counts or rounded figures, divide each row by its sum."
    raise ModelError(
        f"Each row of {what} must sum to 1, but row {name_of(states, row)} sums to {sums[row]:.12g}. {hint}"
    )
