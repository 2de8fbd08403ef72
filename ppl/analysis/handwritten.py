"""A Gibbs step that the user wrote in Python."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.analysis.conditionals import Conditional
from ppl.analysis.lower import Layout
from ppl.analysis.unconstrain import Transform, to_free
from ppl.dsl.arrays import first_true, row_of
from ppl.dsl.model import Statement
from ppl.errors import ModelError, SamplingError
from ppl.ir import graph
from ppl.ir.foreign import name_of, packed, shown
from ppl.ir.graph import Array, Routine


class _Draw(Routine):
    """Its source is every unknown and then two uniform numbers, which seed the user's generator."""

    def __init__(self, function: Callable[..., Any], names: Sequence[str], priors: Mapping[str, Statement]) -> None:
        self.function, self.key = function, os.urandom(16)
        self.state = Layout.of({name: prior.value.node for name, prior in priors.items()})
        self.drawn = Layout.of({name: priors[name].value.node for name in names})
        self.supports = {name: prior.dist.support for name, prior in priors.items() if prior.dist}
        self.ranges = {name: self.supports[name].range() for name in names}
        self.parts = [(name, self.state.part(name), shape) for name, shape in self.state.shapes.items()]

    def _state(self, source: Array) -> dict[str, Any]:
        state = {}
        for name, part, shape in self.parts:
            value = source[part].astype(np.int64 if self.supports[name].whole else np.float64)
            state[name] = value.reshape(shape) if shape else value.item()
        return state

    def __call__(self, source: Array, mode: int) -> Array:
        rng = np.random.Generator(np.random.SFC64(source[-2:].view(np.uint32)))
        result = np.zeros(self.drawn.size + 1)
        try:
            values = self.function(self._state(source), rng)
            if not isinstance(values, Mapping) or values.keys() != self.ranges.keys():
                got = f"has {list(values)}" if isinstance(values, Mapping) else f"is {values!r}"
                raise ModelError(f"A Conditional must return a dict with {list(self.ranges)}, but its result {got}.")
            for name, value in values.items():
                result[self.drawn.part(name)] = self._checked(name, value)
        except Exception as error:
            state = ", ".join(f"{name} = {shown(value)}" for name, value in self._state(source).items())
            error.add_note(f"It was raised by {name_of(self.function)} where {state}.")
            raise
        return result

    def _checked(self, name: str, given: Any) -> Array:
        value, shape, support = np.asarray(given), self.drawn.shapes[name], self.supports[name]
        if value.dtype.kind not in "fiub" or (value.shape != shape and (value.size > 1 or np.prod(shape) > 1)):
            raise ModelError(f"{name!r} is numbers of shape {shape}, but its Conditional returned {given!r}.")
        low, high = self.ranges[name]
        if support.whole:
            inside = (low <= value) & (value <= high) & (value % 1 == 0)
        else:
            # A gamma or beta draw can round to its bound, which has no free coordinate.
            inside = (low <= value) & (value <= high) & np.isfinite(value)
            value = np.clip(value, np.nextafter(low + 1e-300, high), np.nextafter(high, low))
        if support.total is not None:
            inside &= np.abs(value.sum(axis=-1, keepdims=True) - 1) < 1e-6
        if not inside.all():
            at = first_true(~inside)
            raise SamplingError(
                f"The Conditional of {name!r} returned {np.asarray(given)[at]}{row_of(at)}, outside its support."
            )
        return value.ravel()


def handwritten(
    function: Callable[..., Any],
    names: Sequence[str],
    priors: Mapping[str, Statement],
    transforms: Mapping[str, Transform],
) -> Conditional:
    """All of its nodes are in free coordinates. An unknown whose bounds it moves keeps its declared value."""
    routine, draw = _Draw(function, names, priors), Conditional(tuple(names), "handwritten")
    source = packed([*(transforms[name].value for name in priors), draw.noise("uniform", (2,))])
    result = graph.extern(routine, source, np.array([graph.DRAW], np.int32), routine.drawn.size + 1)
    places = np.arange(routine.drawn.size)
    values = {
        name: graph.take(result, places[routine.drawn.part(name)].reshape(priors[name].value.shape)) for name in names
    }
    for name, support in routine.supports.items():
        if name not in values and not support.whole and not support.inputs().isdisjoint(values):
            values[name] = transforms[name].value
    draw.values.update(to_free(values, transforms))
    draw.names = tuple(draw.values)
    return draw
