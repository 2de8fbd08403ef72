"""Values that a user gives for unknowns, as in `log_density` and `init`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.dsl.arrays import first_true, row_of, to_numbers
from ppl.dsl.checks import check_support
from ppl.dsl.distributions.base import fits
from ppl.dsl.expression import as_expr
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


def read_init(priors: Mapping[str, Statement], init: Any, least: int) -> list[dict[str, Array]]:
    """One point for all the chains, or a list of at least `least`."""
    points = init if isinstance(init, list | tuple) else [{} if init is None else init]
    if points is init and len(points) < least:
        raise ModelError(f"init has {len(points)} points, but there are {least} chains.")
    given = [read_point(priors, point, "init") for point in points]
    for name, value in (pair for values in given for pair in values.items()):
        dist = priors[name].dist
        assert dist is not None
        try:
            check_support(as_expr(value), dist.support, f"The value of {name!r} in init")
        except ModelError as error:
            raise ModelError(f"{error}.") from None
    return given
