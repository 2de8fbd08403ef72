"""The declarations that make up a model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from ppl.dsl import axes as labelled
from ppl.dsl import missing as gaps
from ppl.dsl.axes import PLAIN, Axes, Axis
from ppl.dsl.checks import DataChecks, check_support
from ppl.dsl.dimensions import Dimensions
from ppl.dsl.distributions.base import Distribution, Indirect, as_shape, fits
from ppl.dsl.expression import Expr, as_expr, make, mention
from ppl.dsl.ordering import check_order
from ppl.dsl.table import Columns, Group, Table, as_labels
from ppl.errors import ModelError
from ppl.ir import graph
from ppl.ir.graph import Array, Shape

Kind = Literal["prior", "observe", "derive", "potential", "data"]


@dataclass(frozen=True, eq=False)
class Written:
    """What `observe` was given, with any gaps, and what it returned. If rows were left out, `kept` are the rest."""

    dist: Distribution
    value: Expr
    missing: str
    result: Expr
    kept: Array | None = None

    @property
    def seen(self) -> Expr:
        return _named(self.result.detail["name"], self.value, self.result.axes)


@dataclass(frozen=True, eq=False)
class Statement:
    """One declaration. `shape` and `dims` are as the user gave them, so that new data can change the rest.

    An observation has only the rows that count. The unknown that fills its gaps is `implied` by it.
    """

    kind: Kind
    name: str
    value: Expr
    dist: Distribution | None = None
    shape: Any = None
    dims: Any = None
    written: Written | None = None
    implied: bool = False

    def __getstate__(self) -> tuple[Any, ...]:
        # Pickle recurses, and a user's loop builds a deep graph. Saving arguments first keeps it shallow.
        exprs = graph.walk([self.value, *(self.dist.parameters.values() if self.dist else ())])
        return graph.walk(x.node for x in exprs), exprs, self.__dict__

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.__dict__.update(state[-1])


class Declarations:
    """Everything that a model is told. `ppl.Model` adds what can be done with it."""

    def __init__(self) -> None:
        self._statements: dict[str, Statement] = {}
        self._tables: dict[str, Table] = {}
        self._dimensions = Dimensions()
        self._checks = DataChecks()
        self._identity = object()

    def prior(self, name: str, dist: Distribution, *, shape: Any = None, dims: Any = None) -> Expr:
        """Declare an unknown, and return it as an expression.

        `shape` is its whole shape, by default that of `dist`. `dims` names its axes: each is a group, the
        name of a dimension, or None; or pass a dict from names to labels.
        """
        with self._declaring(name):
            self._check_distribution(dist)
            own = dist.frame()
            whole, axes = self._frame(own[0], shape, dims)
            if dist.any_length and shape is None and whole[-1] == 1:
                raise ModelError(f"{type(dist).__name__} needs shape= or dims= to give its length")
            if not fits(own[0], whole):
                raise ModelError(f"its distribution has shape {own[0]}, which does not broadcast to {whole}")
            axes = labelled.broadcast([(whole, axes), own])[1]
            self._check_events(dist, whole)
            check_order(dist, axes, self._tables.values())
            return self._add(Statement("prior", name, self._unknown(name, dist, whole, axes), dist, shape, dims))

    def _unknown(self, name: str, dist: Distribution, shape: Shape, axes: Axes) -> Expr:
        node, support = graph.variable(name, shape), dist.support
        node.whole_range = support.range() if support.whole else None
        detail = {"name": name, "simplex": support.total is not None and not support.whole}
        return Expr("unknown", node, axes, detail=detail, owner=self._identity)

    def observe(self, name: str, dist: Distribution, value: Any, *, missing: str = "error") -> Expr:
        """Declare that `value` was drawn from `dist`, and return it as an expression.

        `dist` broadcasts up to `value`, never the reverse. A missing value (NaN) is an error unless `missing` is:

        - "skip": leave out each row whose value or predictor is missing;
        - "impute": make the missing values unknowns, named `name + "_missing"`, which fill the gaps in the result.
        """
        with self._declaring(name):
            if not isinstance(missing, str) or missing not in gaps.WAYS:
                raise ModelError(f"missing must be {', '.join(map(repr, gaps.WAYS))}, not {missing!r}")
            if isinstance(value, Indirect) and isinstance(dist, Distribution):
                dist, value = value.observation(dist)
            value = self._own(as_expr(value, "its value"))
            if not value.node.known:
                raise ModelError(
                    f"an observation must be data, but this depends on an unknown, through {mention(value)}. "
                    "To score it anyway, use m.potential(name, dist.log_density(value))"
                )
            if value.levels:
                raise ModelError("a group holds labels, and an observation must be numbers")
            if missing == "error":
                gaps.refuse(value, self._checks)
                self._checks.check(value, finite=True)
            self._check_distribution(dist, values=missing == "error")
            own = dist.frame()
            if not fits(own[0], value.shape):
                raise ModelError(
                    f"its distribution has shape {own[0]}, which does not broadcast to its value's {value.shape}"
                )
            axes = labelled.broadcast([(value.shape, value.axes), own])[1]
            self._check_events(dist, value.shape)
            if missing != "error":
                return self._observe_with_gaps(name, dist, value, axes, missing)
            check_support(value, dist.support, f"a value of {type(dist).__name__}")
            result = _named(name, value, axes)
            return self._add(Statement("observe", name, result, dist, written=Written(dist, value, missing, result)))

    def _observe_with_gaps(self, name: str, given: Distribution, value: Expr, axes: Axes, missing: str) -> Expr:
        plan = gaps.Gaps.find(given, value, impute=missing == "impute")
        plan.check(self._checks)
        result, counted = value, plan.rows(plan.value)
        dist = plan.dist.selected(plan.batch, plan.kept) if plan.drops else plan.dist
        if unseen := plan.unknown(other := f"{name}_missing", axes):
            if other in self._statements:
                raise ModelError(f"its missing values need the name {other!r}, which is already used")
            unknown = self._add(Statement("prior", other, self._unknown(other, *unseen), unseen[0], implied=True))
            whole = gaps.merged(plan.value, plan.imputed, unknown)
            result, counted = whole if missing == "impute" else value, plan.rows(whole) if plan.partly else counted
        result = _named(name, result, axes)
        counted = _named(name, counted, counted.axes if plan.drops else axes)
        written = Written(given, value, missing, result, plan.kept if plan.drops else None)
        self._add(Statement("observe", name, counted, dist, written=written))
        return result

    def derive(self, name: str, expr: Any) -> Expr:
        """Name a quantity, to be computed from the draws when it is first asked for. Returns it."""
        with self._declaring(name):
            return self._add(Statement("derive", name, make("named", self._checked(expr), name=name)))

    def potential(self, name: str, expr: Any) -> None:
        """Add the sum of `expr` to the log density."""
        with self._declaring(name):
            self._add(Statement("potential", name, make("named", self._checked(expr), name=name)))

    def data(self, name: str, array: Any, *, dims: Any = None) -> Expr:
        """Declare an input that `fit(data={name: ...})` can replace, with an array of any length."""
        with self._declaring(name):
            given = as_expr(array, "its value")
            if given.owner is not None:
                raise ModelError(f"data must be an array, but this is an expression of {mention(given)}")
            axes = labelled.broadcast([self._frame(given.shape, given.shape, dims), (given.shape, given.axes)])[1]
            value = Expr("data", given.node, axes, detail={"name": name}, owner=self._identity, boolean=given.boolean)
            return self._add(Statement("data", name, value, dims=dims))

    def table(self, frame: Any, *, dim: str = "row") -> Table:
        """Declare a pandas, polars or pyarrow frame, or a dict of columns, whose rows run along `dim`.

        `fit(data=frame)` can replace it. Only the columns that the model uses are checked.
        """
        if not isinstance(dim, str) or dim in self._tables:
            raise ModelError(f"Each table needs a name of its own for its rows, but got dim={dim!r}.")
        columns = frame if isinstance(frame, Columns) else Columns(frame)
        if dim in self._dimensions.groups and not labelled.same_labels(
            columns.labels(dim), self._dimensions.labels(dim)
        ):
            raise ModelError(f"The rows of the table {dim!r} are not that group's levels, in order. Declare it first.")
        self._dimensions.row_labels[dim] = partial(columns.labels, dim)
        self._tables[dim] = Table(columns, dim, self._dimensions, self._identity)
        return self._tables[dim]

    @contextmanager
    def _declaring(self, name: str) -> Iterator[None]:
        """Name the variable in any error, and leave the model as it was."""
        if not isinstance(name, str):
            raise ModelError(f"A name must be a string, but got {name!r}.")
        if name in self._statements:
            raise ModelError(f"The name {name!r} is already used in this model.")
        before = dict(self._dimensions.lengths), dict(self._dimensions.groups)
        try:
            yield
        except ModelError as error:
            self._dimensions.lengths, self._dimensions.groups = before
            raise ModelError(f"In {name!r}: {str(error).rstrip('.')}.") from None

    def _add(self, statement: Statement) -> Expr:
        self._statements[statement.name] = statement
        return statement.value

    def _own(self, expr: Expr) -> Expr:
        if any(not isinstance(name, str) for name in expr.node.inputs):
            raise ModelError("an argument of the function given to ppl.scan or ppl.ode has no value outside it")
        if expr.owner not in (None, self._identity):
            raise ModelError(f"{mention(expr)} belongs to another model")
        return expr

    def _checked(self, value: Any) -> Expr:
        expr = self._own(as_expr(value, "its value"))
        self._checks.check(expr, finite=False)
        return expr

    def _check_distribution(self, dist: Distribution, *, values: bool = True) -> None:
        if not isinstance(dist, Distribution):
            raise ModelError(f"expected a distribution, such as ppl.Normal(0, 1), but got {dist!r}")
        for parameter in dist.parameters.values():
            self._own(parameter)
        if values:
            dist.check(self._checks)

    @staticmethod
    def _check_events(dist: Distribution, shape: Shape) -> None:
        if not dist.has_values_like(shape):
            own = dist.frame()[0][-dist.event_rank :]
            raise ModelError(f"each value of {type(dist).__name__} has shape {own}, which {shape} does not end in")

    def _frame(self, default: Shape, shape: Any, dims: Any) -> tuple[Shape, Axes]:
        """The shape and axes that `shape` and `dims` ask for."""
        whole = default if shape is None else as_shape(shape)
        if dims is None:
            return whole, (PLAIN,) * len(whole)
        if isinstance(dims, Mapping):
            for name, labels in dims.items():
                if not isinstance(labels, Iterable):
                    raise ModelError(f"a dict of dims gives lists of labels, but has {labels!r}")
                self._dimensions.register_labels(name, as_labels(labels))
        axes = tuple(map(self._axis, dims if isinstance(dims, tuple | list | Mapping) else [dims]))
        if shape is None:
            fallbacks = (None,) * (len(axes) - len(whole)) + whole
            lengths = [self._length(axis, fallback) for axis, fallback in zip(axes, fallbacks, strict=False)]
            whole = as_shape(lengths) if len(whole) <= len(axes) else whole
        if len(axes) != len(whole):
            raise ModelError(f"dims names {len(axes)} axes, but its shape is {whole}")
        for axis, length in zip(axes, whole, strict=True):
            self._dimensions.register(axis, length, f"the shape {whole}")
        return whole, axes

    def _axis(self, dim: Any) -> Axis:
        if isinstance(dim, Group):
            self._own(dim)
            return dim.levels
        if dim is not None and not isinstance(dim, str):
            raise ModelError(f"each of dims must be a group or a name, but got {dim!r}")
        return PLAIN if dim is None else self._dimensions.groups.get(dim) or Axis(dim)

    def _length(self, axis: Axis, fallback: int | None) -> int:
        table = self._tables.get(axis.name or "")
        length = self._dimensions.lengths.get(axis.name or "", table.columns.rows if table else fallback)
        if length is None:
            raise ModelError(f"the length of the dimension {axis.name!r} is not known yet. Give shape= as well")
        return length


def _named(name: str, value: Expr, axes: Axes) -> Expr:
    result = make("named", value, name=name)
    result.axes = axes
    return result


def snapshot(model: Declarations) -> Declarations:
    """The model as it is now, whatever is declared later."""
    twin = type(model).__new__(type(model))
    Declarations.__init__(twin)
    twin._statements, twin._tables, twin._identity = dict(model._statements), dict(model._tables), model._identity
    twin._dimensions.lengths, twin._dimensions.groups = dict(model._dimensions.lengths), dict(model._dimensions.groups)
    return twin


def statements(model: Declarations, *kinds: Kind) -> dict[str, Statement]:
    """A model's declarations of these kinds, or of all, in order."""
    return {name: s for name, s in model._statements.items() if not kinds or s.kind in kinds}
