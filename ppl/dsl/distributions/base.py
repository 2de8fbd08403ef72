"""What a family defines, and what follows from that definition."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import reduce
from operator import and_
from typing import Any, ClassVar, Self

import numpy as np

from ppl.dsl import axes as labelled
from ppl.dsl.axes import Axes
from ppl.dsl.checks import DataChecks, check_support
from ppl.dsl.expression import Expr, as_expr, mention
from ppl.dsl.math import where
from ppl.dsl.supports import REAL, Support
from ppl.errors import ModelError
from ppl.ir.graph import Array, Shape
from ppl.ir.interpret import evaluate


class Noise:
    """The base noises that every draw is written over."""

    def __init__(self, rng: np.random.Generator, shape: Shape) -> None:
        self.rng, self.shape = rng, shape

    def over(self, shape: Shape) -> Noise:
        """The same source, for draws of another shape."""
        twin = copy.copy(self)
        twin.shape = shape
        return twin

    def uniform(self) -> Expr:
        """Strictly between 0 and 1."""
        return as_expr((self.rng.integers(2**52, size=self.shape) + 0.5) / 2**52)

    def normal(self) -> Expr:
        return as_expr(self.rng.standard_normal(self.shape))

    def log_gamma(self, shape: Expr) -> Expr:
        """The logarithm of a Gamma(shape, 1) draw, which itself rounds to 0 when the shape is small."""
        boosted = self.rng.standard_gamma(evaluate(shape.node) + 1, self.shape)
        return as_expr(np.log(boosted)) - self.rng.standard_exponential(self.shape) / shape

    def poisson(self, mean: Expr) -> Expr:
        return as_expr(self.rng.poisson(evaluate(mean.node), self.shape))

    def binomial(self, n: Expr, p: Expr) -> Expr:
        return as_expr(self.rng.binomial(evaluate(n.node).astype(np.int64), evaluate(p.node), self.shape))


class Distribution:
    """A family of distributions with its parameters: a plain value that knows no model.

    A subclass passes its parameters by name to `__init__`, reads them back as `self[name]`, and defines:

    - `domains`: the support of each parameter that is not any real number;
    - `support`: that of its values, as an attribute or a property;
    - `formula(x)`: the log density at values in the support;
    - optionally `draw(noise)`, and `centre()` for a good place to start a chain.
    """

    domains: ClassVar[dict[str, Support]] = {}
    proper = True
    # How many last axes make one value. `formula` sums over them.
    event_rank = 0
    # Whether the last axis of every parameter lies within one distribution.
    vector_parameters = False

    def __init__(self, **parameters: Any) -> None:
        family = type(self).__name__
        self.parameters = {name: as_expr(value, f"The {name} of {family}") for name, value in parameters.items()}

    def __getitem__(self, name: str) -> Expr:
        return self.parameters[name]

    @property
    def support(self) -> Support:
        return REAL

    def formula(self, x: Expr) -> Expr:
        raise NotImplementedError(f"{type(self).__name__} must define formula(x), its log density.")

    def draw(self, noise: Noise) -> Expr:
        raise ModelError(f"{type(self).__name__} cannot be drawn from.")

    def centre(self) -> Any:
        return None

    def domain(self, name: str) -> Support:
        return self.domains.get(name, REAL)

    def one_of(self, **spellings: Any) -> dict[str, Any]:
        """The one of several ways to give a parameter that the caller used."""
        given = {name: value for name, value in spellings.items() if value is not None}
        if len(given) != 1:
            raise ModelError(f"{type(self).__name__} takes exactly one of {' or '.join(f'{n}=' for n in spellings)}.")
        return given

    def frame(self) -> tuple[Shape, Axes]:
        """The shape and axes that the parameters broadcast to."""
        return labelled.broadcast([(p.shape, p.axes) for p in self.parameters.values()])

    def replaced(self, replace: Callable[[Expr], Expr]) -> Self:
        twin = copy.copy(self)
        twin.parameters = {name: replace(value) for name, value in self.parameters.items()}
        return twin

    def check(self, data: DataChecks) -> None:
        """Refuse parameters that are missing, impossible or of shapes that disagree."""
        self.frame()
        for name, value in self.parameters.items():
            data.check(value, finite=not self.domain(name).infinite)
            check_support(value, self.domain(name), f"the {name} of {type(self).__name__}")

    def parameter_tests(self) -> list[Expr]:
        """What the parameters must satisfy for the density to exist, each in its parameter's shape."""
        return [test for name, value in self.parameters.items() for test, *_ in self.domain(name).conditions(value)]

    def _check_alone(self) -> None:
        try:
            self.check(DataChecks())
        except ModelError as error:
            raise ModelError(f"In {self}: {error}.") from None

    def log_density(self, x: Any) -> Any:
        """The log density at `x`, and -inf outside the support.

        It is an expression if `x` or a parameter belongs to a model, and otherwise an array.
        """
        self._check_alone()
        x = as_expr(x)
        inside = reduce(and_, (test for test, *_ in self.support.conditions(x)), abs(x) < np.inf)
        events = tuple(range(-self.event_rank, 0))
        tests = [(~inside).sum(events) == 0 if events else inside]
        tests += [(~test).sum(-1) == 0 if self.vector_parameters else test for test in self.parameter_tests()]
        density = where(reduce(and_, tests), self.formula(x), -np.inf)
        if density.owner is not None:
            return density
        return np.where(np.isnan(evaluate(x.node)).any(events), np.nan, evaluate(density.node))[()]

    def sample(self, shape: int | Shape | None = None, *, seed: Any = None) -> Array:
        """Independent draws. `shape` is their whole shape, by default that of the parameters."""
        self._check_alone()
        if not all(value.node.known for value in self.parameters.values()):
            raise ModelError(f"{self} depends on an unknown, so it cannot be sampled outside its model.")
        own = self.frame()[0]
        shape = own if shape is None else as_shape(shape)
        if not fits(own, shape) or (self.event_rank and own[-1] != shape[-1]):
            raise ModelError(f"{self} has shape {own}, which does not broadcast to {shape}.")
        draws = evaluate(self.draw(Noise(np.random.default_rng(seed), shape)).node)
        return draws.astype(np.int64 if self.support.whole else np.float64)

    def __repr__(self) -> str:
        def show(x: Expr) -> str:
            if x.owner is None:
                return f"array{list(x.shape)}" if x.shape else f"{float(x):g}"
            return x.detail["name"] if "name" in x.detail else f"f({mention(x)})"

        return f"{type(self).__name__}({', '.join(f'{name}={show(x)}' for name, x in self.parameters.items())})"


def as_shape(shape: Any) -> Shape:
    lengths = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not all(isinstance(n, int | np.integer) and not isinstance(n, bool) and n >= 0 for n in lengths):
        raise ModelError(f"a shape is made of whole numbers that are not negative, but this one is {shape!r}")
    labelled.check_size(result := tuple(map(int, lengths)))
    return result


def fits(inner: Shape, outer: Shape) -> bool:
    """Whether `inner` broadcasts up to `outer`."""
    return len(inner) <= len(outer) and all(a in (1, b) for a, b in zip(inner[::-1], outer[::-1], strict=False))
