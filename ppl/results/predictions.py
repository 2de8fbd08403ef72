"""Draws from the prior and from the posterior predictive distribution."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray

from ppl.backend.job import Settings
from ppl.backend.simulation import Simulation
from ppl.dsl.expression import Expr, replay
from ppl.dsl.math import where
from ppl.dsl.model import Declarations, Statement, statements
from ppl.dsl.rebuild import FROZEN, Rebuilt
from ppl.errors import ModelError
from ppl.ir.graph import Array, Node
from ppl.ir.interpret import evaluate
from ppl.results import export
from ppl.results.diagnostics import check_interval, interval, interval_names
from ppl.results.draws import Draws
from ppl.results.variables import Labels

_DRAWS_AT_ONCE = 16


class Predictions(Mapping[str, xarray.DataArray]):
    """Draws by name, as (chain, draw, ...). Each is computed when it is first asked for, and all belong together."""

    def __init__(
        self,
        values: Mapping[str, Expr | ModelError],
        compute: Callable[..., Array],
        whole: set[str],
        rows: Mapping[str, Array],
    ) -> None:
        self._values, self._compute, self._whole, self._rows = values, compute, whole, rows
        self._found: dict[str, xarray.DataArray] = {}

    def __getitem__(self, name: str) -> xarray.DataArray:
        if name not in self._values:
            raise KeyError(f"There are no draws of {name!r}, only of {list(self)}.")
        if isinstance(value := self._values[name], ModelError):
            raise value
        if name not in self._found:
            draws = self._compute(value.node, repr(name))
            if name in self._whole and draws.min(initial=0) > -(2**62) and draws.max(initial=0) < 2**62:
                draws = _as_integers(draws)
            self._found[name] = export.labelled(self._labels(name), draws.reshape(draws.shape[:2] + value.shape))
        return self._found[name]

    def summary(self, name: str, *, prob: float = 0.89, kind: str = "eti") -> pd.DataFrame:
        """The mean, the sd and an interval of each element. A vector's rows are labelled as its elements are."""
        check_interval(prob, kind)
        found = self[name]
        draws = found.values.reshape(*found.shape[:2], -1)
        rows = found.indexes[found.dims[2]] if found.ndim == 3 else self._labels(name).rows()
        values = np.vstack([draws.mean(axis=(0, 1)), _spread(draws), interval(draws, prob, kind)]).T
        return pd.DataFrame(values, rows, ["mean", "sd", *interval_names(prob, kind)])

    def _labels(self, name: str) -> Labels:
        value = self._values[name]
        assert isinstance(value, Expr)
        labels = Labels.of(name, value)
        own = {dim: x for dim, x in self._rows.items() if dim in labels.coords and len(x) == len(labels.coords[dim])}
        return replace(labels, coords=labels.coords | own)

    def __iter__(self) -> Iterator[str]:
        return (name for name, value in self._values.items() if isinstance(value, Expr))

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<Predictions of {', '.join(self)}>"


def _as_integers(draws: Array) -> Array:
    """In the same memory."""
    whole = draws.view(np.int64)
    for source, target in zip(draws, whole, strict=True):
        for start in range(0, len(source), _DRAWS_AT_ONCE):
            target[start : start + _DRAWS_AT_ONCE] = source[start : start + _DRAWS_AT_ONCE].astype(np.int64)
    return whole


def _spread(draws: Array) -> Array:
    """The sd of each element, without a copy of them all."""
    parts = np.array_split(draws, draws.size // 2**20 + 1, axis=2)
    return np.concatenate([part.std(axis=(0, 1), ddof=1) for part in parts])


def _whole(model: Declarations) -> set[str]:
    return {name for name, s in statements(model).items() if s.dist and s.dist.support.whole}


def _row_labels(rebuilt: Rebuilt) -> dict[str, Array]:
    """The index of each new pandas frame, so that a result lines up with it."""
    found = {}
    for dim, columns in rebuilt.frames.items():
        index = columns.index
        if index is not None and index.nlevels == 1 and dim not in rebuilt.model._dimensions.groups:
            found[dim] = index.to_numpy()
    return found


def _in(s: Statement, error: ModelError) -> ModelError:
    hint = f" {FROZEN}" if "shape" in str(error) else ""
    return ModelError(f"In predicting {s.name!r}: {str(error).rstrip('.')}.{hint}")


def posterior(model: Declarations, draws: Draws, data: Any, new_levels: str, settings: Settings) -> Predictions:
    """An observed variable that cannot be predicted is an error now. A derived one is an error when it is asked for."""
    simulation = Simulation({name: draws.compiler.priors[name] for name in draws.unknowns}, model._identity)
    rebuilt = Rebuilt.on(model, data, new_levels, simulation.draw)
    # An old array would pass unseen beside new rows that are as many, or beside one.
    trial = rebuilt.longer(Simulation({}, model._identity).draw) if rebuilt.could_hide_old_rows else None
    values: dict[str, Expr | ModelError] = {}
    some_drawable = any(s.written and s.written.dist.unseen().drawable for s in statements(model).values())
    for name, s in statements(model, "observe", "derive").items():
        try:
            for each in filter(None, (rebuilt, trial)):
                value = each.outcome(s) if s.written else each.derived(s)
                values.setdefault(name, value)
        except ModelError as error:
            values[name] = _in(s, error)
            # A family that has no draws need not keep the others from being predicted.
            if s.written and (s.written.dist.unseen().drawable or not some_drawable):
                raise _in(s, error) from None

    def compute(node: Node, what: str) -> Array:
        draws.require(simulation.inputs(node))
        return simulation.run(node, what, draws.of_unknowns(), settings)

    return Predictions(values, compute, _whole(model), _row_labels(rebuilt))


def prior(model: Declarations, settings: Settings) -> Predictions:
    simulation, values = Simulation({}, model._identity), dict[str, Expr]()
    done: dict[int, Expr] = {}
    again = partial(replay, leaf=lambda leaf: leaf, done=done)
    for name, s in statements(model, "prior", "observe", "derive", "potential").items():
        try:
            if s.kind == "potential":
                raise ModelError("a potential changes the prior in a way that cannot be drawn from")
            if s.written:
                seen = s.written.seen
                values[name] = simulation.draw(s.written.dist.unseen().replaced(again), seen.shape, seen.axes)
                if s.written.missing == "impute":
                    gaps = np.isnan(known := evaluate(seen.node))
                    done[id(s.written.result)] = where(gaps, values[name], np.nan_to_num(known))
            elif s.dist is None:
                values[name] = again(s.value)
            elif not s.implied:
                values[name] = done[id(s.value)] = simulation.draw(s.dist.replaced(again), s.value.shape, s.value.axes)
                values[name].detail = s.value.detail
        except ModelError as error:
            raise _in(s, error) from None
    run = partial(simulation.run, trace=np.empty((1, settings.draws, 0)), settings=replace(settings, chains=1))
    return Predictions(values, run, _whole(model), {})
