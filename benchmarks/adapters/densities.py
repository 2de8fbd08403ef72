"""The ensembles' targets as NumPy functions. Each takes a point, or a matrix with a point in each row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import posteriors
from ..protocol import CHAINS, Draws, Target
from .inputs import Matrix

WALKERS = 32
SIZE, CORRELATION = 5, 0.9
BEND = 0.5


@dataclass(frozen=True)
class Density:
    """A point holds the elements of the reference's variables, in order."""

    log_density: Callable[[Matrix], Any]
    reference: Any
    log_densities: Callable[[Matrix], Any] | None = None
    """For a matrix, where that needs different code."""

    def start(self, seed: int) -> Matrix:
        """A row for each walker, within a standard deviation of the posterior mean."""
        variables = self.reference["variables"].values()
        mean, sd = (np.concatenate([variable[moment] for variable in variables]) for moment in ("mean", "sd"))
        return np.random.default_rng(seed).uniform(mean - sd, mean + sd, (WALKERS, mean.size))

    def draws(self, points: Matrix) -> Draws:
        """From one ensemble's points, walker after walker. Its quarters stand for chains."""
        variables = self.reference["variables"]
        ends = np.cumsum([len(variable["mean"]) for variable in variables.values()])
        return dict(zip(variables, np.split(points.reshape(CHAINS, -1, ends[-1]), ends[:-1], axis=2), strict=True))


def gaussian() -> Density:
    """A stationary autoregression with unit variance."""
    precision = np.linalg.inv(CORRELATION ** np.abs(np.subtract.outer(range(SIZE), range(SIZE))))
    return Density(
        lambda x: -0.5 * (x @ precision @ x),
        _exact([0] * SIZE, [1] * SIZE),
        lambda x: -0.5 * (x @ precision * x).sum(axis=1),
    )


def banana() -> Density:
    def log_density(x: Matrix) -> Any:
        along, across = x.T
        return -0.5 * (along**2 + ((across - BEND * along**2) / BEND) ** 2)

    return Density(log_density, _exact([0, BEND], [1, BEND * 3**0.5]))


def dugongs() -> Density:
    d = posteriors.catalogue().load("dugongs_data")

    def inside(alpha: Any, beta: Any, tau: Any, squares: Any) -> Any:
        return (d.N / 2 + 1e-4 - 1) * np.log(tau) - tau * (squares / 2 + 1e-4) - (alpha**2 + beta**2) / 2e6

    def log_density(x: Matrix) -> Any:
        alpha, beta, decay, tau = x
        if not (0.5 < decay < 1 and tau > 0):
            return -np.inf
        residual = d.Y - alpha + beta * decay**d.x
        return inside(alpha, beta, tau, residual @ residual)

    def log_densities(x: Matrix) -> Any:
        alpha, beta, decay, tau = x.T
        residual = d.Y[:, None] - alpha + beta * decay ** d.x[:, None]
        return np.where(
            (decay > 0.5) & (decay < 1) & (tau > 0), inside(alpha, beta, tau, (residual**2).sum(0)), -np.inf
        )

    return Density(log_density, posteriors.reference("dugongs"), log_densities)


DENSITIES = {density.__name__: density for density in (gaussian, banana, dugongs)}


def density_of(target: Target | None) -> Density:
    return DENSITIES[target.posterior]() if target else Density(lambda x: -0.5 * (x**2).sum(-1), _exact([0], [1]))


def _exact(mean: list[float], sd: list[float]) -> Any:
    return {"variables": {"x": {"mean": mean, "sd": sd, "mean_error": 0, "sd_error": 0}}}
