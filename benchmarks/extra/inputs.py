"""The data of the further models, as every library takes it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..adapters.inputs import Data

Array = NDArray[Any]
TOP_CODE = 5.0


def breeding(d: Data) -> Array:
    return np.column_stack([np.ones(d.nyears), d.year, d.year**2])


def answers(d: Data) -> Array:
    """(item, student)"""
    return np.ascontiguousarray(np.repeat(d.response, np.diff(d.culm, prepend=0), axis=0).T)


def shrubs(d: Data) -> Array:
    sizes = np.log([d.diam1, d.diam2, d.canopy_height, d.total_height, d.density])
    return np.column_stack([np.ones(d.N), *sizes, d.group])


def voters(d: Data) -> Array:
    ages = (d.age_discrete == k for k in (2, 3, 4))
    return np.column_stack([d.real_ideo, d.race_adj, *ages, d.educ1, d.gender, d.income])


def leanings(d: Data) -> Array:
    """Democrat, independent or Republican."""
    return np.digitize(d.partyid7, [2.5, 5.5])


def earners(d: Data) -> tuple[Array, Array]:
    """Predictors, and earnings in tens of thousands."""
    return np.column_stack([np.ones(d.N), d.height, d.male]), d.earn / 1e4
