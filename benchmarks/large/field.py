"""The data of the large field, which both libraries read."""

import numpy as np
from numpy.typing import NDArray

SIDE, WARMUP, DRAWS = 100, 30, 10


def counts(side: int = SIDE) -> NDArray[np.int64]:
    rng = np.random.default_rng(0)
    return rng.poisson(np.exp(1 + 0.5 * rng.normal(size=(side,) * 3)))
