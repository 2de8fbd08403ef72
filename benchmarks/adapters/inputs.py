"""Data as the models take it: the tiny warm-up data set and the peers' design matrices."""

import inspect
from collections.abc import Callable
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import posteriors
from ..extra import MODELS
from ..protocol import CENTRED, Target

Data = SimpleNamespace
Matrix = NDArray[np.float64]
Effects = Callable[[str, Any, Any, int], Any]
"""Declares Normal group effects from their name, mean, sd and number."""

TINY_GROUPS = 40
ELECTION_FACTORS = ("age", "edu", "age_edu", "state", "region_full")

STARTS: dict[str, dict[str, Any]] = {
    "mixture": {"mu": [-2.0, 2.0], "sigma": [1.0, 1.0], "theta": 0.5},
    "arma": {"mu": 0.0, "phi": 0.5, "theta": 0.0, "sigma": 0.5},
    "hmm": {"mu": [3.0, 10.0], "stay": [0.5, 0.5]},
    "party": {"cuts": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0], "beta": [0.1] * 8},
    "top_coded": {"beta": [0.0] * 3, "shape": 1.0},
    "lynx_hare": {"theta": [0.6, 0.03, 0.8, 0.03], "z_init": [30.0, 4.0], "sigma": [0.5, 0.5]},
}
"""Rough starting values for every peer, where a random start can leave a chain in a minor mode."""


def peer_model(models: ModuleType, target: Target | None, further: ModuleType | None = None) -> Callable[[], Any]:
    """The function in `models` or `further` that declares the target, bound to its data and its form."""
    if target is None:
        return partial(models.tiny, tiny_data())
    declare = partial(
        getattr(further if target.posterior in MODELS else models, target.posterior),
        posteriors.catalogue().load(target.data),
    )
    if "effects" in inspect.signature(declare).parameters:
        return partial(declare, effects=models.centred if target.form == CENTRED else models.noncentred)
    return declare


def tiny_data() -> Data:
    """For a small regression with group effects."""
    rng, rows = np.random.default_rng(0), 3 * TINY_GROUPS
    group = np.arange(rows) % TINY_GROUPS
    return Data(x=rng.normal(size=(rows, 2)), group=group, y=rng.normal(rng.normal(size=TINY_GROUPS)[group]))


def kidiq_design(d: Data) -> Matrix:
    return _matrix(np.ones(d.N), d.mom_hs, d.mom_iq, d.mom_hs * d.mom_iq)


def diamonds_design(d: Data) -> Matrix:
    return _matrix(*map(_centred, d.X.T[1:]))


def autoregression_design(d: Data) -> Matrix:
    return _matrix(*(np.roll(d.y, lag + 1)[d.K :] for lag in range(d.K)))


def wells_design(d: Data) -> Matrix:
    distance, arsenic, schooling = _centred(d.dist) / 100, _centred(d.arsenic), _centred(d.educ) / 4
    return _matrix(distance, arsenic, schooling, distance * arsenic, distance * schooling, arsenic * schooling)


def rats_panel(d: Data) -> tuple[Matrix, Matrix]:
    """Centred ages and weights as (visit, rat) matrices, so that the effects broadcast."""
    order = np.argsort(d.rat, kind="stable")
    age, weight = (_matrix(*values[order].reshape(d.N, -1)) for values in (d.x - d.xbar, d.y))
    return age, weight


def seeds_design(d: Data) -> Matrix:
    return _matrix(np.ones(d.I), d.x1, d.x2, d.x1 * d.x2)


def peregrines_design(d: Data) -> Matrix:
    return _matrix(d.year, d.year**2, d.year**3)


def election_design(d: Data) -> Matrix:
    return _matrix(np.ones(d.N), d.black, d.female, d.v_prev_full, d.female * d.black)


def squared_gaps(d: Data) -> Matrix:
    return np.subtract.outer(d.x, d.x).astype(float) ** 2


def answers(d: Data) -> Matrix:
    """Every person answers every item, so as an (item, person) matrix the effects broadcast."""
    correct = np.full((d.I, d.J), np.nan)
    correct[d.ii - 1, d.jj - 1] = d.y
    return correct


def with_narrow_mean(free: Any, size: int) -> Any:
    """Scales the mean of `free`, whose sum has variance `size`, to the sd of 0.001 that `spatial` asks for.

    The posterior is the same, but the sampler is rid of the one narrow direction, which would set its step size.
    """
    return free + (0.001 * size**0.5 - 1) * free.mean()


def _centred(x: Matrix) -> Matrix:
    return x - float(x.mean())


def _matrix(*columns: NDArray[Any]) -> Matrix:
    return np.stack(columns, axis=1, dtype=np.float64)
