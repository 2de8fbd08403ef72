"""What a family defines, and what follows from that definition."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from functools import reduce
from operator import and_
from typing import Any, ClassVar, Self

import numpy as np

from ppl.dsl import axes as labelled
from ppl.dsl.axes import Axes
from ppl.dsl.axes import fits as fits
from ppl.dsl.checks import DataChecks, check_support
from ppl.dsl.distributions import tails
from ppl.dsl.distributions.noise import Noise as Noise
from ppl.dsl.expression import Expr, as_expr, mention
from ppl.dsl.math import where
from ppl.dsl.special import refined
from ppl.dsl.supports import REAL, Support
from ppl.errors import ModelError
from ppl.ir.graph import Array, Shape
from ppl.ir.interpret import evaluate


class Distribution:
    """A family of distributions with its parameters: a plain value that knows no model.

    A subclass passes its parameters by name to `__init__`, reads them back as `self[name]`, and defines:

    - `domains`: the support of each parameter that is not any real number;
    - `support`: that of its values, as an attribute or a property;
    - `formula(x)`: the log density at values in the support;
    - optionally `draw(noise)`, and `centre()` for a good place to start a chain;
    - optionally `log_cdf_formula(x)` or `log_survival_formula(x)`, or both, in the place of a numerical integral.
    """

    domains: ClassVar[dict[str, Support]] = {}
    proper = True
    # How many last axes make one value. `formula` sums over them.
    event_rank = 0
    # How many last axes of a parameter lie within one distribution, where that is not 0.
    ranks: ClassVar[dict[str, int]] = {}
    # Whether a value's last axis may have any length where the parameters leave it at 1.
    any_length = False
    # Whether its log survival costs no more than its density.
    simple_survival = False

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

    def log_cdf_formula(self, x: Expr) -> Expr:
        """log P(X <= x), at values in the support that leave some of it on each side."""
        raise NotImplementedError

    def log_survival_formula(self, x: Expr) -> Expr:
        """log P(X > x), at the same values."""
        raise NotImplementedError

    def interval_formula(self, lower: Expr, upper: Expr) -> Expr:
        """log P(lower < X <= upper), for a family that has a better way than the difference of its tails."""
        raise NotImplementedError

    def integral(self, lower: Expr, upper: Expr) -> Expr:
        """The log probability of an interval within the support, for a family that defines neither tail."""
        return tails.numerical(self, lower, upper)

    def mass_formula(self, lower: Expr, upper: Expr) -> Expr:
        """What `log_mass` computes. A family that is built from others defines it from their `log_mass`.

        The bounds may be infinite, outside the support or out of order. For a discrete family they are whole.
        """
        return tails.from_tails(self, lower, upper)

    def quantile(self, below: Expr, above: Expr) -> Expr:
        """The value with these log probabilities below and above it. Only the smaller of them need be exact."""
        return tails.bisected(self, below, above)

    def log_mass(self, lower: Any = None, upper: Any = None) -> Expr:
        """log P(lower <= X <= upper), as an expression. None leaves a side open."""
        return tails.log_mass(self, lower, upper)

    def domain(self, name: str) -> Support:
        return self.domains.get(name, REAL)

    def rank(self, name: str) -> int:
        return self.ranks.get(name, 0)

    @property
    def drawable(self) -> bool:
        """A user's family must define `draw` itself: one that it inherits may belong to another density."""
        return self.proper and (type(self).__module__.startswith("ppl.") or "draw" in vars(type(self)))

    def unseen(self) -> Distribution:
        """The distribution of a value that is missing."""
        return self

    def one_of(self, **spellings: Any) -> dict[str, Any]:
        """The one of several ways to give a parameter that the caller used."""
        given = {name: value for name, value in spellings.items() if value is not None}
        if len(given) != 1:
            raise ModelError(f"{type(self).__name__} takes exactly one of {' or '.join(f'{n}=' for n in spellings)}.")
        return given

    def frame(self) -> tuple[Shape, Axes]:
        """The least shape of its values, and their axes: those of `batch`, then those of `event`."""
        (shape, axes), (event, event_axes) = self.batch(), self.event()
        return shape + event, axes + event_axes

    def batch(self) -> tuple[Shape, Axes]:
        """The array of distributions that the parameters describe."""
        ends = {name: max(p.ndim - self.rank(name), 0) for name, p in self.parameters.items()}
        return labelled.broadcast([(self[name].shape[:end], self[name].axes[:end]) for name, end in ends.items()])

    def event(self) -> tuple[Shape, Axes]:
        """One value of one distribution. A family with an `event_rank` defines it, and checks shapes here."""
        return (), ()

    def has_values_like(self, shape: Shape) -> bool:
        """Whether `shape` ends in the shape of one value."""
        own = self.frame()[0][len(self.frame()[0]) - self.event_rank :]
        ends = shape[len(shape) - self.event_rank :]
        return len(shape) >= self.event_rank and (ends == own or (self.any_length and fits(own, ends)))

    def selected(self, batch: Shape, rows: Array) -> Self:
        """The distributions at some flat offsets of the array of shape `batch` that it broadcasts to."""
        chosen, index = {}, [rows // math.prod(batch[k + 1 :]) % max(n, 1) for k, n in enumerate(batch)]
        for name, p in self.parameters.items():
            leading = p.shape[: max(p.ndim - self.rank(name), 0)]
            key = tuple(i if n > 1 else 0 for i, n in zip(index[len(batch) - len(leading) :], leading, strict=True))
            chosen[name] = p[key] if key else p
        return self.with_parameters(chosen)

    def keywords(self) -> dict[str, Any]:
        """The arguments that make it again, by name."""
        return dict(self.parameters)

    def with_parameters(self, parameters: dict[str, Expr]) -> Self:
        twin = copy.copy(self)
        twin.parameters = parameters
        return twin

    def replaced(self, replace: Callable[[Expr], Expr]) -> Self:
        return self.with_parameters({name: replace(value) for name, value in self.parameters.items()})

    def check(self, data: DataChecks) -> None:
        """Refuse parameters that are missing, impossible or of shapes that disagree."""
        self.frame()
        for name, value in self.parameters.items():
            data.check(value, finite=not self.domain(name).infinite)
            check_support(value, self.domain(name), f"the {name} of {type(self).__name__}")

    def parameter_tests(self) -> list[Expr]:
        """What the parameters must satisfy for the density to exist, each in its parameter's shape."""
        return [test for name in self.parameters for test in self._tests_of(name)]

    def _tests_of(self, name: str) -> list[Expr]:
        return [test for test, *_ in self.domain(name).conditions(self[name])]

    def is_defined(self) -> Expr:
        """Where all those tests pass, in the shape of `batch`."""
        tests = [_all(test, self.rank(name)) for name in self.parameters for test in self._tests_of(name)]
        return reduce(and_, tests) if tests else as_expr(True)

    def supports(self, x: Expr) -> Expr:
        """Where `x` is a value that it can take, with one answer for each value."""
        return _all(reduce(and_, (test for test, *_ in self.support.conditions(x)), abs(x) < np.inf), self.event_rank)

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
        if not self.has_values_like(x.shape):
            raise ModelError(f"Each value of {self} has shape {self.event()[0]}, which {x.shape} does not end in.")
        events = tuple(range(-self.event_rank, 0))
        density = where(self.supports(x) & self.is_defined(), self.formula(x), -np.inf)
        if density.owner is not None:
            return density
        return np.where(np.isnan(evaluate(x.node)).any(events), np.nan, evaluate(density.node))[()]

    def log_cdf(self, x: Any) -> Any:
        """log P(X <= x), exact far into both tails. It is an expression or an array, as `log_density` is."""
        return self._log_tail(as_expr(x), 0)

    def log_survival(self, x: Any) -> Any:
        """log P(X > x), exact far into both tails. It is an expression or an array, as `log_density` is."""
        return self._log_tail(as_expr(x), 1)

    def _log_tail(self, x: Expr, side: int) -> Any:
        self._check_alone()
        sides = tails.both(self, x)
        value = sides[side] if tails.has_tails(self) else refined(sides[side], sides[1 - side])
        value = where(self.is_defined(), value, -np.inf)
        if value.owner is not None:
            return value
        return np.where(np.isnan(evaluate(x.node)), np.nan, evaluate(value.node))[()]

    def sample(self, shape: int | Shape | None = None, *, seed: Any = None) -> Array:
        """Independent draws. `shape` is their whole shape, by default that of the parameters."""
        self._check_alone()
        if not all(value.node.known for value in self.parameters.values()):
            raise ModelError(f"{self} depends on an unknown, so it cannot be sampled outside its model.")
        own = self.frame()[0]
        shape = own if shape is None else as_shape(shape)
        if not fits(own, shape) or not self.has_values_like(shape):
            raise ModelError(f"{self} has shape {own}, which does not broadcast to {shape}.")
        draws = evaluate(self.draw(Noise(np.random.default_rng(seed), shape)).node)
        return draws.astype(np.int64 if self.support.whole else np.float64)

    def arguments(self) -> list[str]:
        def show(x: Expr) -> str:
            if x.owner is None:
                return f"array{list(x.shape)}" if x.shape else f"{float(x):g}"
            return x.detail["name"] if "name" in x.detail else f"f({mention(x)})"

        return [f"{name}={show(x)}" for name, x in self.parameters.items()]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.arguments())})"


def _all(test: Expr, rank: int) -> Expr:
    """Over the last `rank` axes."""
    return (~test).sum(tuple(range(-min(rank, test.ndim), 0))) == 0 if rank and test.ndim else test


class Indirect:
    """What is known of some values that were not all seen exactly. `observe` takes it in the place of the values."""

    def observation(self, dist: Distribution) -> tuple[Distribution, Expr]:
        """A distribution and values that give the same likelihood as it does under `dist`. NaN marks a missing row."""
        raise NotImplementedError


def as_shape(shape: Any) -> Shape:
    lengths = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not all(isinstance(n, int | np.integer) and not isinstance(n, bool) and n >= 0 for n in lengths):
        raise ModelError(f"a shape is made of whole numbers that are not negative, but this one is {shape!r}")
    labelled.check_size(result := tuple(map(int, lengths)))
    return result
