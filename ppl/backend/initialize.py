"""Find each chain a starting point with a finite density, or say which term prevents it."""

import itertools
import math
from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from ppl.analysis.conditionals import Conditional
from ppl.analysis.density import Term, element_bounds
from ppl.backend.assemble import Target
from ppl.dsl.arrays import first_true
from ppl.dsl.checks import locate
from ppl.dsl.distributions.base import fits
from ppl.errors import ModelError, SamplingError
from ppl.ir.dense import CHOLESKY, GAUSSIAN, Dense
from ppl.ir.graph import Array, walk
from ppl.ir.interpret import evaluate

# Chains start apart so that R-hat can tell whether they meet. Smaller radii suit unscaled predictors;
# larger ones reach a support that the data put far away.
_NEARER = [2.0 * 0.2**k for k in range(24)]
_SEARCH = [2.0, 0.1, 1.0, 4.0, 1e-3, 8.0, 2.0, 16.0, 1e-6, 40.0, 1e3, 1e6] * 40

Start = tuple[Array, float]
# Interpreting the priors' centres takes a tenth of a small fit, so a repeat fit remembers them.
_BASES: WeakKeyDictionary[Target, Start] = WeakKeyDictionary()


def starting_points(target: Target, given: Sequence[Mapping[str, Array]], rngs: Sequence[np.random.Generator]) -> Array:
    """The free coordinates of the unknowns in the sweep: for each chain, or for each given point if those are more."""
    if not target.swept.size:
        return np.empty((len(rngs), 0))
    with np.errstate(all="ignore"):
        searches = [_Search(target, values) for values in given]
        rngs = list(itertools.islice(itertools.cycle(rngs), max(len(rngs), len(given))))
        # Chains set out in opposite pairs, so that they rarely all fall to one side of a symmetry.
        ways = [sign * way for way in (rng.uniform(-1, 1, target.swept.size) for rng in rngs[::2]) for sign in (1, -1)]
        return np.array([search.start(rng, way)[0] for search, rng, way in zip(itertools.cycle(searches), rngs, ways)])


class _Search:
    def __init__(self, target: Target, given: Mapping[str, Array]) -> None:
        self.target, self.layout = target, target.swept
        self.given = {name: value for name, value in given.items() if name in self.layout.starts}
        self.evaluate = target.start.caller()
        unknowns = target.scheme.unknowns
        self.discrete = element_bounds(
            {name: unknowns[name] for name in self.layout.starts if unknowns[name].whole_range}, target.scheme.terms
        )
        self.labels = [
            step for step in target.scheme.sweep if isinstance(step, Conditional) and step.names[0] in self.discrete
        ]
        # An unknown that is integrated out has no start. Where a prior's centre reads one, it reads 0.
        self.absent = {name: np.broadcast_to(0.0, shape) for name, shape in target.state.shapes.items()}
        self.base = (
            self._likeliest() if self.given else _BASES.get(target) or _BASES.setdefault(target, self._likeliest())
        )

    def _likeliest(self) -> Start:
        candidates = [self._at(point) for point in (self._prior_centre(), np.zeros(self.layout.size))]
        return max(candidates, key=lambda start: start[1])

    def _named(self, point: Array) -> dict[str, Array]:
        return self.absent | {
            name: point[self.layout.part(name)].reshape(shape) for name, shape in self.layout.shapes.items()
        }

    def _free(self, name: str, value: Array, free: dict[str, Array]) -> Array:
        view = free[name]
        free[name] = value
        result = evaluate(self.target.transforms[name].inverse, free)
        free[name] = view
        return result

    def _prior_centre(self) -> Array:
        point = np.zeros(self.layout.size)
        free = self._named(point)
        for name, transform in self.target.transforms.items():
            value = self.given.get(name, evaluate(transform.centre, free) if transform.centre else None)
            if value is not None and name in self.layout.starts:
                centre = self._free(name, np.broadcast_to(value, free[name].shape), free)
                free[name][...] = np.where(np.isfinite(centre), centre, 0)
        return point

    def _at(self, point: Array) -> Start:
        free = self._named(point) if self.given or self.discrete else {}
        for name, bounds in self.discrete.items():
            free[name][...] = np.clip(np.round(free[name]), *bounds)
        for name in filter(self.given.__contains__, self.target.transforms):
            free[name][...] = self._free(name, self.given[name], free)
        value, gradient = self.evaluate(point)
        usable = math.isfinite(value + gradient.sum() + point.sum())
        return point, value if usable else -math.inf

    def _around(self, centre: Array, radius: float, rng: np.random.Generator, way: Array | None = None) -> Start:
        point = centre + radius * (rng.uniform(-1, 1, centre.size) if way is None else way)
        for name, (lower, upper) in self.discrete.items():
            if radius == _NEARER[0] and ((upper - lower < 1e15) & (lower <= upper)).all():
                point[self.layout.part(name)] = np.ravel(rng.integers(lower, upper, endpoint=True))
        start = self._at(point)
        return self._relabelled(point, rng) if start[1] == -math.inf and self.labels else start

    def _relabelled(self, point: Array, rng: np.random.Generator) -> Start:
        """Chance alone will not find a possible value for each of many labels, but their conditionals will."""
        free = self._named(point)
        for draw in self.labels:
            (noise,), (name,) = draw.noises, draw.names
            uniform = {noise.node.detail: rng.random(noise.node.shape)}
            free[name][...] = evaluate(draw.values[name], {**self._declared(free), **uniform})
        return self._at(point)

    def _declared(self, free: Mapping[str, Array]) -> dict[str, Array]:
        return {name: evaluate(transform.value, free) for name, transform in self.target.transforms.items()}

    def start(self, rng: np.random.Generator, way: Array) -> Start:
        base, whole = self.base, self.given.keys() == self.layout.starts.keys()
        if whole and base[1] > -math.inf:
            return base
        for attempt, radius in enumerate(() if whole else _SEARCH):
            if base[1] > -math.inf:
                break
            # Every other attempt moves all coordinates one way, which finds a corner of many dimensions.
            shift = rng.uniform(-radius, radius) if attempt % 24 >= 12 else 0.0
            base = self._around(self.base[0] + shift, min(radius, 0.1 * abs(shift)) if shift else radius, rng)
        if base[1] == -math.inf:
            raise self._failure()
        floor = base[1] - 1e3 * base[0].size - 100 * abs(base[1])
        for radius in _NEARER:
            start = self._around(base[0], radius, rng, way)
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
        declared, terms = self._declared(free), self.target.scheme.terms
        cause = next(filter(None, (self._fault(term, declared) for term in terms)), "the gradient is not finite")
        if self.given.keys() == self.layout.starts.keys():
            return SamplingError(f"No chain can start at init: there {cause}. Start where the density is positive.")
        return SamplingError(
            f"No starting point with a finite density was found in {len(_SEARCH)} tries. At the first, {cause}. "
            "Check that the priors allow the data, or pass init=."
        )

    def _fault(self, term: Term, declared: Mapping[str, Array]) -> str | None:
        statement = term.statement
        density = evaluate(term.density, declared)
        for condition in term.conditions:
            density = np.where(_per_value(evaluate(condition, declared), term), density, -np.inf)
        density = np.broadcast_to(density, term.shape)
        if np.isfinite(density).all():
            return None
        at = first_true(~np.isfinite(density))
        parts = (
            {"value": statement.value, **statement.dist.parameters}
            if statement.dist
            and not statement.dist.event_rank
            and not any(map(statement.dist.rank, statement.dist.parameters))
            else {}
        )
        values = [f"{k} {np.broadcast_to(evaluate(x.node, declared), density.shape)[at]:g}" for k, x in parts.items()]
        unknowns = [f"{name} = {np.array2string(value, threshold=6)}" for name, value in list(declared.items())[:8]]
        return (
            f"the log density of {statement.name!r} is {density[at]}{locate(at, statement.value.axes)}"
            + (f", with {', '.join(values)}" if values else "")
            + f" (where {', '.join(unknowns)})"
            + _matrix_fault(term, declared)
        )


def _matrix_fault(term: Term, declared: Mapping[str, Array]) -> str:
    for node in walk([term.density, *term.conditions], lambda node: node.known):
        routine = node.detail[0] if node.op == "extern" else None
        if isinstance(routine, Dense) and routine.kind in (CHOLESKY, GAUSSIAN):
            failed, given = (np.isnan(evaluate(x, declared)).any() for x in (node, node.args[0]))
            if failed and not given:
                return ", since a matrix is not positive definite. A small number added to its diagonal may cure that"
    return ""


def _per_value(passed: Array, term: Term) -> Array:
    """A test of vectors, as one result for each."""
    while not fits(passed.shape, term.shape):
        passed = np.asarray(passed.all(axis=-1))
    return passed
