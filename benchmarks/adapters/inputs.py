"""Data as the models take it: the tiny warm-up data set and the peers' design matrices."""

from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import posteriors
from ..protocol import Target

Data = SimpleNamespace
Matrix = NDArray[np.float64]


def peer_model(models: ModuleType, target: Target | None) -> tuple[Callable[[Data], Any], Data]:
    """The function in `models` that declares the target, and its data."""
    if target is None:
        return models.tiny, tiny_data()
    return getattr(models, target.form), posteriors.catalogue().load(target.data)


def tiny_data() -> Data:
    """For a robust regression with group effects, which no sampler can solve in closed form."""
    rng = np.random.default_rng(0)
    return Data(x=rng.normal(size=(12, 2)), group=np.arange(12) % 3, y=rng.normal(size=12))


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


def _centred(x: Matrix) -> Matrix:
    return x - float(x.mean())


def _matrix(*columns: NDArray[Any]) -> Matrix:
    return np.stack(columns, axis=1, dtype=np.float64)
