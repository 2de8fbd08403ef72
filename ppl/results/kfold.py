"""K-fold cross-validation: refit without some rows, and score those."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl.backend.build import Compiler
from ppl.backend.job import Settings, whole_number
from ppl.backend.run import uninterrupted
from ppl.backend.samplers import Request, read_method
from ppl.dsl.arrays import is_missing
from ppl.dsl.expression import Expr
from ppl.dsl.model import Declarations, Statement, statements
from ppl.dsl.table import Columns
from ppl.errors import ConvergenceWarning, ModelError, SamplingError
from ppl.ir.graph import Array, Shape, walk
from ppl.ir.interpret import evaluate
from ppl.results.comparison import estimate, log_mean_exp, row_names, rows_to_leave_out
from ppl.results.fitting import Options, sampled
from ppl.results.pointwise import given_rows, observation, scores, selected

if TYPE_CHECKING:
    from ppl.results.fit import Fit

_OPTIONS = ("draws", "chains", "warmup", "thin", "method", "init", "progress", "cores")
_REFITS = 6  # the purpose of their random numbers
# A row's score is a mean over the draws. If fewer than this many carry it, it is noisy and too low.
_FEWEST_CARRYING = 5


def kfold(fit: "Fit", folds: Any, by: Any, name: str | None, seed: Any, options: Mapping[str, Any]) -> Any:
    s = observation(fit._statements, name)
    rows = rows_to_leave_out(s)
    if unknown := [option for option in options if option not in _OPTIONS]:
        raise ModelError(f"kfold takes {', '.join(_OPTIONS)} for its refits, but not {unknown[0]!r}.")
    if not s.value.node.known:
        raise ModelError(f"kfold cannot leave out rows of {s.name!r}, since some of them are only partly seen.")
    fit._recorded.require(fit._compiler.priors)
    given = asdict(fit._settings) | dict(options)
    requests = read_method(given.pop("method"), fit._compiler.priors) if "method" in given else fit._requests
    init = given.pop("init", None)
    settings = Settings.read(**given | {"seed": fit.seed if seed is None else seed})
    # Without a seed, every model of these rows gets the same folds, and so can be compared.
    fold_of = _folds(fit._model, s, folds, by, np.random.default_rng(0 if seed is None else settings.seed))
    if leak := _leak(fit._model, s):
        warnings.warn(f"{leak}, so kfold does not hide the held-out values of {s.name!r} entirely.", stacklevel=3)

    count, (each, within, carrying), troubles = int(fold_of.max()) + 1, np.empty((3, rows.size)), {}
    for k, rng in enumerate(settings.generators(count, _REFITS)):
        try:
            refit = _refit(fit, s, rows[fold_of != k], replace(settings, seed=int(rng.integers(2**63))), requests, init)
        except (ModelError, SamplingError) as error:
            raise type(error)(f"Without fold {k}, which holds {row_names(s, fold_of == k)}: {error}") from None
        if refit.warnings:
            troubles[k] = refit.warnings[0]
        draws = refit._recorded.count
        for part in scores(fit._compiler, s, refit._trace, rows[fold_of == k]):
            each[part.rows] = log_mean_exp(part.values)
            with np.errstate(invalid="ignore"):
                carrying[part.rows] = draws * np.exp(2 * each[part.rows] - log_mean_exp(2 * part.values))
    for part in scores(fit._compiler, s, fit._trace, rows):
        within[part.rows] = log_mean_exp(part.values)

    complaints = []
    if troubles:
        complaints.append(
            f"The refits without fold {', '.join(map(str, troubles))} (of {count}) may not have converged, and kfold "
            f"takes draws= and method= for them. The first says: {next(iter(troubles.values()))}"
        )
    if (few := ~(carrying >= _FEWEST_CARRYING)).any():
        complaints.append(
            f"Hardly any draw of a refit comes near {row_names(s, few)}, so elpd is noisy and likely too low. "
            "Pass more draws= to kfold."
        )
    for complaint in complaints:
        warnings.warn(complaint, ConvergenceWarning, stacklevel=3)
    return estimate(s, each, within, fold_of, n_samples=draws, warning=bool(complaints), good_k=None, n_folds=count)


def _refit(
    fit: "Fit", s: Statement, rows: Array, settings: Settings, requests: tuple[Request, ...], init: Any
) -> "Fit":
    """Every unknown stays, so one that only the other rows read is drawn from its prior."""
    assert s.written is not None
    fewer = replace(selected(s, rows), written=replace(s.written, kept=given_rows(s)[rows]))
    compiler = Compiler({**fit._statements, s.name: fewer}, fit._compiler.options)
    plan, found = sampled(fit._model, compiler, requests, settings, Options(init=init))
    return type(fit)(fit._model, compiler, requests, plan, settings, uninterrupted(found))


def _folds(model: Declarations, s: Statement, folds: Any, by: Any, rng: np.random.Generator) -> Array:
    """The fold of each row that counts, numbered in order of appearance."""
    if np.ndim(folds) or isinstance(folds, Expr):
        if by is not None:
            raise ModelError("With by=, folds must be a number. Labels in folds= already say which rows go together.")
        found = _numbered(model, s, folds, "folds")
    else:
        count = whole_number("folds", folds, 2)
        units = np.arange(given_rows(s).size) if by is None else _numbered(model, s, by, "by")
        found = pd.factorize(rng.permutation(units.max() + 1)[units] % count)[0]
    if not found.any():
        raise ModelError(f"Every row of {s.name!r} is in one fold, which leaves nothing to predict them from.")
    return found


def _numbered(model: Declarations, s: Statement, labels: Any, argument: str) -> Array:
    """A number for the label of each row that counts, in order of appearance."""
    assert s.written is not None
    shape = s.written.value.shape[: s.written.value.ndim - s.written.dist.event_rank]
    if isinstance(labels, str):
        values = _named(model, s, labels, shape)
    elif isinstance(labels, Expr):
        if not labels.node.known:
            raise ModelError(f"{argument}= must be a group or labels, but depends on an unknown.")
        values = evaluate(labels.node)
    else:
        values = _objects(Columns({argument: labels}), argument) if np.ndim(labels) == 1 else np.asarray(labels)
    if not values.ndim or values.shape != shape[: values.ndim]:
        raise ModelError(
            f"{argument}= needs a label for each row of {s.name!r}, {shape}, but has shape {values.shape}."
        )
    values = np.broadcast_to(values.T, shape[::-1]).T.ravel()[given_rows(s)]
    if (absent := np.array([is_missing(label) for label in values])).any():
        raise ModelError(f"{argument}= has no label for {row_names(s, absent)}.")
    return np.asarray(pd.factorize(values)[0])


def _objects(columns: Columns, name: str) -> Array:
    return np.fromiter(columns.labels(name), object)


def _named(model: Declarations, s: Statement, name: str, shape: Shape) -> Array:
    """A column, whether or not the model uses it; an input; or a dimension of the observation."""
    assert s.written is not None
    dims = [axis.name for axis in s.written.result.axes[: len(shape)]]
    for table in sorted(model._tables.values(), key=lambda table: table.dim not in dims):
        if name in table.columns.names:
            return _objects(table.columns, name)
    if name in (inputs := statements(model, "data")):
        return evaluate(inputs[name].value.node)
    if name in dims:
        return np.asarray(np.indices(shape)[dims.index(name)])
    raise ModelError(f"by={name!r} is not a column of a table, an input, or a dimension of {s.name!r}.")


def _leak(model: Declarations, s: Statement) -> str | None:
    """How the values of an observation reach the model other than through its own rows, if they are seen to."""
    assert s.written is not None
    parts = walk([s.written.value])
    if any(x.op == "standardize" or (x.op == "reduce" and x.size == 1) for x in parts):
        return "The outcome is computed from a statistic of all its rows, such as their mean"
    sources = {x.node for x in parts if not x.args and x.size > 1}
    outcome = {s.written.value.node, s.written.result.node} | (sources if len(sources) == 1 else set())
    for other in statements(model, "prior", "observe", "potential").values():
        dist = other.written.dist.unseen() if other.written else other.dist
        read = walk(dist.parameters.values() if dist else [other.value])
        if any(x.node in outcome for x in read):
            return f"{other.name!r} reads the outcome as a predictor"
    return None
