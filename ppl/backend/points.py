"""Values that a user gives for unknowns, as in `log_density` and `init`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.dsl.arrays import first_true, row_of, to_numbers
from ppl.dsl.distributions.base import fits
from ppl.dsl.model import Statement
from ppl.errors import ModelError
from ppl.ir.graph import Array


def read_point(priors: Mapping[str, Statement], point: Any, what: str) -> dict[str, Array]:
    """The given values, each broadcast to its unknown's shape."""
    if not isinstance(point, Mapping):
        raise ModelError(f"{what} must be a dict from the names of unknowns to values.")
    values = {}
    for name, given in point.items():
        if name not in priors:
            raise ModelError(
                f"{what} names {name!r}, which is not an unknown. They are {', '.join(map(repr, priors))}."
            )
        array, _ = to_numbers(given, f"The value of {name!r} in {what}")
        shape = priors[name].value.shape
        if not fits(array.shape, shape):
            raise ModelError(f"{name!r} has shape {shape}, but {what} gives it shape {array.shape}.")
        if np.isnan(array).any():
            raise ModelError(f"{what} gives {name!r} a missing value (NaN){row_of(first_true(np.isnan(array)))}.")
        values[name] = np.broadcast_to(array, shape)
    return values
