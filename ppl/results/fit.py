"""The result of a fit.

What needs xarray is imported on first use, so that a script that only prints a summary does not wait for it.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl.analysis.compress import grand_total
from ppl.backend.build import Compiler, optimised
from ppl.backend.job import Settings, check_memory, whole_number
from ppl.backend.kernels.state import TOTALS
from ppl.backend.plan import Plan
from ppl.backend.run import Run
from ppl.backend.samplers import Request
from ppl.dsl.model import Declarations
from ppl.dsl.replace import with_data
from ppl.errors import ModelError
from ppl.ir.graph import Array
from ppl.results import checks, plots, views
from ppl.results.diagnostics import COLUMNS, check_interval, interval, interval_names
from ppl.results.draws import Draws, by_value
from ppl.results.elements import Names
from ppl.results.evidence import Evidence, evidence
from ppl.results.hidden import hidden_labels
from ppl.results.variables import Labels
from ppl.storage.paths import as_path

if TYPE_CHECKING:
    import xarray

    from ppl.results.estimates import Estimate
    from ppl.results.predictions import Predictions

_LABELS = 4  # the purpose of their random numbers


class Fit:
    """Draws from a posterior. `fit[name]` is a labelled array of an unknown or of a derived quantity.

    `plan`, `seed`, `warmup` (draws for each chain), `kernels` (what warm-up chose) and `timings` (seconds)
    tell what ran. `pareto_k` is None unless the draws are from an approximation: under 0.7, that is a fair one.
    An `interrupted` fit has the draws that were made before it was stopped.
    `failed_solves` counts the solves of ODEs that failed, as `.warmup` and `.sampling`.
    """

    def __init__(
        self,
        model: Declarations,
        compiler: Compiler,
        requests: tuple[Request, ...],
        plan: Plan,
        settings: Settings,
        run: Run,
    ) -> None:
        self.plan, self.seed, self.warmup, self.kernels = plan, settings.seed, run.warmup, run.kernels
        self.timings, self.pareto_k = dict(run.timings), run.pareto_k
        self.failed_solves, self.interrupted = run.failed_solves, run.interrupted
        self._model, self._requests, self._settings, self._run = model, requests, settings, run
        self._compiler, self._statements, self._statistics = compiler, compiler.statements, run.statistics
        self._recorded = Draws(compiler, run.trace, run.recorded, settings.cores)
        self._names, self._draws = self._recorded.names, self._recorded.of
        self._warnings: list[str] | None = None
        self._evidence: Evidence | None = None

    @property
    def model(self) -> Any:
        """A copy of the model as it was fitted, with the data that it was fitted to."""
        return with_data(self._model, {})

    @property
    def _trace(self) -> Array:
        """Every unknown, in the compiler's layout."""
        self._recorded.require(self._compiler.priors)
        return self._recorded.of_unknowns()

    def __getitem__(self, name: str) -> xarray.DataArray:
        """The draws, as (chain, draw, ...), on the declared scale."""
        from ppl.results import export

        draws, labels = self._draws(name), self._labels(name)
        whole = self._statements[name].value.node.whole_range
        if not isinstance(draws, np.ndarray):
            return export.labelled(labels, export.unread(draws, labels.shape, np.int64 if whole else np.float64))
        if whole and np.abs(draws).max(initial=0) < 2**62:
            draws = draws.astype(np.int64)
        return export.labelled(labels, draws.reshape(draws.shape[:2] + labels.shape))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __repr__(self) -> str:
        chains, draws = self._recorded.shape
        head = f"<Fit: {chains} chains of {draws} draws of {', '.join(self._names)}>"
        return "\n".join([head, *(self._warnings or checks.unfinished(self._run) + self._run.findings)])

    @property
    def warnings(self) -> list[str]:
        """What is wrong with the fit, in plain sentences. Empty if nothing was found."""
        if self._warnings is None:
            self._warnings = checks.complaints(self._recorded, self._run)
        return self._warnings

    def summary(self, names: Names = None, *, prob: float = 0.89, kind: str = "eti") -> pd.DataFrame:
        """One row for each element, with ArviZ's columns, unrounded.

        The interval holds `prob` of the draws. `kind` is "eti" for equal tails or "hdi" for the shortest.
        """
        check_interval(prob, kind)
        chosen = self._chosen(names)
        blocks = [
            np.vstack(
                [
                    found["mean"],
                    found["sd"],
                    by_value(partial(interval, prob=prob, kind=kind), self._draws(name)),
                    *(found[column] for column in COLUMNS[2:]),
                ]
            )
            for name, found in zip(chosen, self._recorded.diagnosed(chosen), strict=True)
        ]
        columns = [*COLUMNS[:2], *interval_names(prob, kind), *COLUMNS[2:]]
        rows = [row for name in chosen for row in self._labels(name).rows()]
        return pd.DataFrame(np.hstack(blocks).T if blocks else None, index=rows, columns=columns, dtype=float)

    def predict(
        self, data: Any = None, *, new_levels: str = "error", seed: int | np.random.Generator | None = None
    ) -> Predictions:
        """Draws of the observed and derived variables, by name: one for each draw of the fit.

        Args:
            data: New predictors, as for `Model.fit`, in any number of rows. By default, those that were fitted.
            new_levels: For a group's label that the fit has not seen: "error"; "sample", to draw its effects from their
                prior; or "mean", to put them at its centre.
            seed: The same seed gives the same draws.
        """
        from ppl.results import predictions

        return predictions.posterior(self._model, self._recorded, data, new_levels, self._seeded(seed))

    def log_likelihood(
        self, name: str | None = None, *, data: Any = None, new_levels: str = "error", seed: Any = None
    ) -> xarray.DataArray:
        """Of each row of an observed variable that counts, at each draw. With one such variable, no name is needed.

        `data` gives new rows with their outcomes. It, `new_levels` and `seed` are as for `predict`.
        """
        from ppl.results import pointwise

        observed = pointwise.observation(self._statements, name)
        if data is None:
            return pointwise.log_likelihood(self._compiler, observed, self._trace)
        return pointwise.on_new_rows(self._model, observed, self._trace, data, new_levels, self._seeded(seed))

    def loo(self, name: str | None = None) -> Any:
        """Leave-one-out cross-validation by Pareto-smoothed importance sampling, with `.elpd`, `.se`, `.pareto_k`."""
        from ppl.results import comparison

        return comparison.loo(self, name)

    def kfold(
        self, folds: Any = 10, *, by: Any = None, name: str | None = None, seed: Any = None, **options: Any
    ) -> Any:
        """Cross-validation by refitting without each fold in turn, with `.elpd` and `.se`.

        Args:
            folds: How many, or the label of each row's fold.
            by: Keeps groups whole: a group, the name of a column, or a label for each row.
            name: The observed variable, if there are several.
            seed: For the folds and the refits. Without it, all models of the same rows get the same folds.
            options: For the refits: `draws`, `chains`, `warmup`, `thin`, `method`, `init`, `progress`, `cores`.
        """
        from ppl.results import kfold

        return kfold.kfold(self, folds, by, name, seed, options)

    def labels(self, name: str) -> xarray.DataArray:
        """For a `Mixture`, `ZeroInflated` or `HiddenMarkov` variable: a draw of its hidden labels for each draw."""
        from ppl.results import export

        rng = self._settings.generators(1, _LABELS)[0]
        return export.labelled(*hidden_labels(self._compiler, name, self._trace, rng))

    def expect(self, function: Callable[[Fit], Any]) -> Estimate:
        """The posterior mean of `function(draws)`, as `.value`, with its Monte Carlo standard `.error`.

        `draws[name]` is (chain, draw, ...), and so is what the function returns. A probability is the mean of a test.
        """
        from ppl.results import estimates

        return estimates.expectation(function(self), self._recorded.shape, self._settings.cores)

    def cov(self, *names: str) -> xarray.DataArray:
        """The posterior covariance of the elements of these variables, or of all unknowns, as (row, column)."""
        from ppl.results import estimates

        chosen = list(dict.fromkeys(names or self._recorded.unknowns or self._recorded.usual))
        parts = list(map(self._draws, chosen))
        size = sum(part.shape[2] for part in parts)
        check_memory(2 * size**2, f"The covariances of {size:,} values", "Name fewer variables.")
        draws = np.concatenate(list(map(np.asarray, parts)), axis=2)
        return estimates.covariance(draws, [row for name in chosen for row in self._labels(name).rows()])

    def autocorrelation(self, name: str, max_lag: int | None = None) -> xarray.DataArray:
        """The correlation between draws of a chain that lie `lag` apart, as (lag, ...), pooled over the chains."""
        from ppl.results import estimates, export

        draws, labels = self._draws(name), self._labels(name)
        lags = draws.shape[1] if max_lag is None else min(whole_number("max_lag", max_lag, 0) + 1, draws.shape[1])
        lag = "lag_" if "lag" in labels.coords else "lag"
        values = by_value(partial(estimates.autocorrelations, lags=lags), draws).reshape(lags, *labels.shape)
        return export.labelled(Labels(name, {lag: np.arange(lags), **labels.coords}), values)

    def thin(self, step: int | None = None) -> Fit:
        """A fit of every `step`-th draw. By default they lie far enough apart to be nearly independent."""
        if step is None:
            time = self._recorded.count / self._recorded.smallest_ess(self._run.recorded)
            # Draws an autocorrelation time apart still have a correlation of about 0.14.
            step = max(math.floor(1.5 * time - 0.4), 1)
        step = whole_number("step", step, 1)
        starts = np.arange(0, self._recorded.shape[1], step)
        statistics = {
            name: np.add.reduceat(x, starts, axis=1) if name in TOTALS else x[:, starts]
            for name, x in self._statistics.items()
        }
        run = replace(self._run, trace=self._run.trace[:, starts], statistics=statistics, timings=self.timings)
        return Fit(self._model, self._compiler, self._requests, self.plan, self._settings, run)

    def evidence(self) -> Evidence:
        """`.log` of P(D) and its standard `.error`. For `ppl.sample` it is the density's normalising constant.

        It comes from the runs of SMC; or is exact, where the whole model integrates out; or else from bridge sampling,
        or from the importance weights of an approximation.
        """
        self._evidence = self._evidence or evidence(
            self._compiler, self._requests, self._settings, replace(self._run, trace=self._trace)
        )
        return self._evidence

    def to_datatree(self, names: Names = None) -> xarray.DataTree:
        """The draws, the sampler's statistics and the data, in the groups that ArviZ reads."""
        from ppl.results import export

        attributes = {
            "inference_library": "ppl",
            "sampling_time": self.timings["sampling"],
            "tuning_steps": self.warmup,
        }
        posterior = (self[name].copy(deep=isinstance(self._draws(name), np.ndarray)) for name in self._chosen(names))
        statistics = self._statistics
        # The log density needs every unknown, and any Python of the model's, which a loaded fit does not have.
        with suppress(ModelError):
            total = grand_total(optimised(self._compiler.addends()))
            statistics = {"lp": self._recorded.computed(total)[..., 0], **statistics}
        return export.datatree(posterior, statistics, self._statements, attributes)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Store the draws, the data and the model in a Zarr directory, for `ppl.load`.

        The directory appears whole or not at all. With `overwrite` it may replace a stored fit, but nothing else.
        """
        from ppl.results import saved

        saved.save(self, as_path(path), overwrite)

    plot_trace = plots.plot_trace
    plot_posterior = plots.plot_posterior
    plot_pairs = plots.plot_pairs
    plot_forest = plots.plot_forest
    plot_autocorrelation = plots.plot_autocorrelation
    plot_predictive = plots.plot_predictive
    plot_graph = plots.plot_graph
    _repr_html_ = views.fit_html

    def _chosen(self, names: Names) -> list[str]:
        return list(self._recorded.usual) if names is None else [names] if isinstance(names, str) else list(names)

    def _seeded(self, seed: Any) -> Settings:
        return Settings.read(**asdict(self._settings) | {"seed": seed, "progress": None})

    def _labels(self, name: str) -> Labels:
        return Labels.of(name, self._statements[name].value)
