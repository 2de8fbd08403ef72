"""Gets the reference's variables from a gradient sampler, drawing those that its model sums out."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..protocol import Draws, Target


def collect(target: Target | None, read: Callable[[str], NDArray[Any]], seed: int) -> Draws:
    """`read` gives the draws of a variable of the peer's model."""
    if target is None:
        return {"slope": read("slope")}
    return {
        name: _count(read("p_alive"), seed) if (target.posterior, name) == ("capture", "population") else read(name)
        for name in target.variables
    }


def _count(probabilities: NDArray[Any], seed: int) -> NDArray[Any]:
    """The sum of independent Bernoulli draws along the last axis."""
    return (np.random.default_rng(seed).random(probabilities.shape) < probabilities).sum(axis=-1)
