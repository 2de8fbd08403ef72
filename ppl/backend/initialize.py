"""Find each chain a starting point with a finite density, or say which term prevents it."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl.analysis.density import Term
from ppl.backend.build import Target
from ppl.backend.points import read_point
from ppl.dsl.arrays import first_true
from ppl.dsl.checks import locate
from ppl.errors import ModelError, SamplingError
from ppl.ir.graph import Array
from ppl.ir.interpret import evaluate

# Chains start apart so that R-hat can tell whether they meet. Smaller radii suit unscaled predictors;
# larger ones reach a support that the data put far away.
_NEARER = [2.0 * 0.2**k for k in range(24)]
_SEARCH = [2.0, 0.1, 1.0, 4.0, 1e-3, 8.0, 2.0, 16.0, 1e-6, 40.0, 1e3, 1e6] * 40

Start = tuple[Array, float, Array]


def starting_points(target: Target, init: Any, rngs: Sequence[np.random.Generator]) -> list[Start]:
    """For each chain: free coordinates, their log density and its gradient."""
    points = init if isinstance(init, list | tuple) else [{} if init is None else init]
    if points is init and len(points) != len(rngs):
        raise ModelError(f"init has {len(points)} points, but there are {len(rngs)} chains.")
    with np.errstate(all="ignore"):
        searches = [_Search(target, read_point(target.priors, point, "init")) for point in points]
        return [search.start(rng) for search, rng in zip(itertools.cycle(searches), rngs)]


class _Search:
    def __init__(self, target: Target, given: Mapping[str, Array]) -> None:
        self.target, self.given = target, given
        self.evaluate = target.density.caller()
        candidates = [self._at(point) for point in (self._prior_centre(), np.zeros(target.layout.size))]
        self.base = max(candidates, key=lambda start: start[1])

    def _named(self, point: Array) -> dict[str, Array]:
        layout = self.target.layout
        return {name: point[layout.part(name)].reshape(shape) for name, shape in layout.shapes.items()}

    def _free(self, name: str, value: Array, free: dict[str, Array]) -> Array:
        view = free[name]
        free[name] = value
        result = evaluate(self.target.transforms[name].inverse, free)
        free[name] = view
        return result

    def _prior_centre(self) -> Array:
        point = np.zeros(self.target.layout.size)
        free = self._named(point)
        for name, transform in self.target.transforms.items():
            value = self.given.get(name, evaluate(transform.centre, free) if transform.centre else None)
            if value is not None:
                centre = self._free(name, np.broadcast_to(value, free[name].shape), free)
                free[name][...] = np.where(np.isfinite(centre), centre, 0)
        return point

    def _at(self, point: Array) -> Start:
        free = self._named(point) if self.given else {}
        for name in filter(self.given.__contains__, free):
            free[name][...] = self._free(name, self.given[name], free)
        value, gradient = self.evaluate(point)
        usable = math.isfinite(value + gradient.sum() + point.sum())
        return point, value if usable else -math.inf, gradient

    def _around(self, centre: Array, radius: float, rng: np.random.Generator) -> Start:
        return self._at(centre + rng.uniform(-radius, radius, centre.size))

    def start(self, rng: np.random.Generator) -> Start:
        base = self.base
        for attempt, radius in enumerate(_SEARCH):
            if base[1] > -math.inf:
                break
            # Every other attempt moves all coordinates one way, which finds a corner of many dimensions.
            shift = rng.uniform(-radius, radius) if attempt % 24 >= 12 else 0.0
            base = self._around(self.base[0] + shift, min(radius, 0.1 * abs(shift)) if shift else radius, rng)
        if base[1] == -math.inf:
            raise self._failure()
        floor = base[1] - 1e3 * base[0].size - 100 * abs(base[1])
        for radius in _NEARER:
            start = self._around(base[0], radius, rng)
            if start[1] > floor:
                return start
        return base

    def _failure(self) -> Exception:
        free = self._named(self.base[0])
        for name, value in self.given.items():
            if (outside := ~np.isfinite(free[name])).any():
                at, prior = first_true(outside), self.target.priors[name]
                return ModelError(
                    f"init gives {name!r} the value {value[at]:g}{locate(at, prior.value.axes)}, "
                    f"which is not inside the support of {prior.dist}."
                )
        cause = next(filter(None, (self._fault(term, free) for term in self.target.terms)), "the gradient overflows")
        return SamplingError(
            f"No starting point with a finite density was found in {len(_SEARCH)} tries. At the first, {cause}. "
            "Check that the priors allow the data, or pass init=."
        )

    def _fault(self, term: Term, free: Mapping[str, Array]) -> str | None:
        statement = term.statement
        density = evaluate(term.density, free)
        for condition in term.conditions:
            density = np.where(evaluate(condition, free), density, -np.inf)
        density = np.broadcast_to(density, statement.value.shape)
        if np.isfinite(density).all():
            return None
        at = first_true(~np.isfinite(density))
        declared = {name: evaluate(t.value, free) for name, t in self.target.transforms.items()}
        parts = {"value": statement.value, **statement.dist.parameters} if statement.dist else {}
        values = [f"{k} {np.broadcast_to(evaluate(x.node, declared), density.shape)[at]:g}" for k, x in parts.items()]
        unknowns = [f"{name} = {np.array2string(value, threshold=6)}" for name, value in list(declared.items())[:8]]
        return (
            f"the log density of {statement.name!r} is {density[at]}{locate(at, statement.value.axes)}"
            + (f", with {', '.join(values)}" if values else "")
            + f" (where {', '.join(unknowns)})"
        )
