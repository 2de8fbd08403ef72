"""The public model: declarations, joined to the backend and its results.

The backend is imported on first use, since Numba, SymPy and xarray together take over a second to load.
"""

from __future__ import annotations

import gc
import math
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.backend.plan import Plan
from ppl.backend.points import read_point
from ppl.backend.samplers import read_method
from ppl.dsl.arrays import to_numbers
from ppl.dsl.distributions.bounded import Unnormalised
from ppl.dsl.math import external
from ppl.dsl.model import Declarations, snapshot, statements
from ppl.dsl.replace import with_data
from ppl.errors import ConvergenceWarning, ModelError
from ppl.ir.foreign import externals
from ppl.ir.graph import Array
from ppl.storage.paths import as_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ppl.backend.build import Compiler
    from ppl.results.fit import Fit
    from ppl.results.predictions import Predictions


class Model(Declarations):
    """A Bayesian model. Declare its priors and observations, then call `fit`."""

    _compiled: Compiler | None = None

    def fit(
        self,
        draws: int = 1000,
        *,
        chains: int = 4,
        warmup: int | None = None,
        thin: int = 1,
        seed: int | np.random.Generator | None = None,
        method: Any = "auto",
        data: Any = None,
        init: Any = None,
        until_ess: int | None = None,
        keep: str | Iterable[str] | None = None,
        check: bool = True,
        progress: bool | None = None,
        cores: int | None = None,
        executor: Any = None,
        store: str | os.PathLike[str] | None = None,
    ) -> Fit:
        """Sample the posterior. Ctrl-C returns the draws that all the chains have made, if there are any.

        Args:
            draws: The draws to keep from each chain.
            chains: The number of chains.
            warmup: The draws that each chain spends on adapting. By default, as many as it needs.
            thin: Keep one draw in this many. The chain runs for `draws * thin`.
            seed: The same seed gives the same draws on one kind of machine, wherever they are made or kept.
            method: "auto", "gibbs", "nuts", "hmc", "lookahead", "metropolis", "slice", "population", "ensemble", "smc",
                "laplace", "advi", "pathfinder" or a sampler such as `ppl.NUTS(...)`; or a dict to these from the name
                of an unknown, or from a tuple of names to be updated together.
            data: For this fit only: a dict of replacements for `data` inputs, or a frame for the table.
            init: Starting values by name, for some or all unknowns; or a list with a dict for each chain.
            until_ess: Go on drawing until every variable has this bulk and tail ESS, up to 100 times `draws`.
            keep: The unknowns and derived quantities to record. By default, every unknown.
            check: Look for signs of trouble, and issue each as a `ConvergenceWarning`.
            progress: Whether to show a bar. By default a fit that takes a while does, on a terminal or in a notebook.
            cores: The most threads to use. By default, one for each usable core.
            executor: A `concurrent.futures.Executor` or a Dask `Client`, whose workers advance the chains.
            store: A directory that receives the draws as they come. The same call goes on from what is there.
        """
        began = time.perf_counter()
        _import_quickly("ppl.results.fitting")
        from ppl.backend.job import Settings
        from ppl.results.fitting import Options, sampled

        model, path = self if data is None else with_data(self, data), None if store is None else as_path(store)
        if path is not None and seed is None:
            from ppl.storage.streaming import stored_seed

            seed = stored_seed(path)
        settings = Settings.read(
            draws=draws, chains=chains, warmup=warmup, thin=thin, seed=seed, cores=cores, progress=progress
        )
        compiler = model._compiler()
        requests = read_method(method, compiler.priors)
        plan, run = sampled(model, compiler, requests, settings, Options(init, until_ess, keep, executor, path))
        # After the kernels, so that pandas can reuse the memory that compiling them leaves free.
        _import_quickly("ppl.results.fit")
        from ppl.results.fit import Fit

        fit, made = Fit(snapshot(model), compiler, requests, plan, settings, run), time.perf_counter()
        if check:
            _complain(fit)
        now = time.perf_counter()
        setup = made - began - sum(run.timings.values())
        fit.timings = {"setup": setup, **run.timings, "checks": now - made, "total": now - began}
        return fit

    def prior_predict(self, draws: int = 1000, seed: int | np.random.Generator | None = None) -> Predictions:
        """Draws of every variable from the priors, by name, as one chain. They show what the model expects of data."""
        from ppl.backend.job import Settings
        from ppl.results import predictions

        settings = Settings.read(draws=draws, chains=1, warmup=0, thin=1, seed=seed, cores=1, progress=None)
        return predictions.prior(self, settings)

    def plan(self, method: Any = "auto") -> Plan:
        """Which sampler each unknown gets, and why. Print it."""
        from ppl.backend.assemble import planned

        compiler = self._compiler()
        return planned(compiler, read_method(method, compiler.priors)).scheme.plan

    def plot_graph(self, method: Any = "auto") -> Figure:
        """The variables and what each depends on, with the sampler that `plan(method)` gives each unknown."""
        from ppl.results.graph import plot_graph

        return plot_graph(statements(self), self.plan(method))

    def log_density(self, point: Any) -> float:
        """Log prior plus log likelihood, with every constant and no Jacobian; -inf outside the support.

        `point` maps the name of every unknown to its value, as declared.
        """
        return self._evaluate(point)[0]

    def gradient(self, point: Any) -> dict[str, Any]:
        """The gradient of `log_density` in each continuous unknown. It is NaN outside the support."""
        compiler = self._compiler()
        calls_out = any(link.may_fail for link in compiler.declared.links)
        for routine, _ in externals(compiler.addends()) if calls_out else ():
            if routine.grad is None:
                raise ModelError(f"{routine.name} gives no gradient. Pass grad= to ppl.external.")
        value, gradient = self._evaluate(point)
        gradient = gradient if value > -math.inf else np.full_like(gradient, np.nan)
        return {
            name: gradient[compiler.layout.part(name)].reshape(prior.value.shape)[()]
            for name, prior in compiler.priors.items()
            if prior.dist is not None and not prior.dist.support.whole
        }

    def symbolic(self) -> Any:
        """The log posterior, on its support, as a SymPy expression in the model's names."""
        from ppl.analysis import symbolic

        return symbolic.log_posterior(statements(self).values())

    def symbolic_gradient(self, name: str) -> Any:
        """SymPy's derivative of `symbolic()` in an unknown. For an array it is in the element at free indices."""
        from ppl.analysis import symbolic

        priors = statements(self, "prior")
        if name not in priors:
            raise ModelError(f"{name!r} is not an unknown. They are {', '.join(map(repr, priors))}.")
        return symbolic.derivative(statements(self).values(), priors[name])

    def _compiler(self) -> Compiler:
        from ppl.backend.build import Compiler

        # Declarations are only ever added, so their number tells whether the compiled code is current.
        if self._compiled is None or len(self._compiled.statements) != len(self._statements):
            self._compiled = Compiler(self._statements)
        return self._compiled

    def _evaluate(self, point: Any) -> tuple[float, Array]:
        compiler = self._compiler()
        values = read_point(compiler.priors, point, "The point")
        if absent := [name for name in compiler.priors if name not in values]:
            raise ModelError(f"The point has no value for {', '.join(map(repr, absent))}.")
        flat = np.concatenate([np.empty(0), *(values[name].ravel() for name in compiler.priors)])
        value, gradient = compiler.declared.caller()(flat)
        return -math.inf if math.isnan(value) else value, gradient

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_compiled": None}

    def __repr__(self) -> str:
        lines = [
            f"  {s.name}{list(s.value.shape) or ''} "
            + (f"~ {s.dist}" if s.dist else "")
            + f" ({s.kind})" * (s.kind != "prior")
            for s in statements(self).values()
        ]
        return "\n".join(["Model", *lines]).replace("  (", " (")

    def _repr_html_(self) -> str:
        from ppl.analysis.outline import model_html

        return model_html(statements(self))

    def _repr_latex_(self) -> str:
        from ppl.analysis.latex import latex

        return latex(statements(self).values())


def sample(
    log_density: Callable[[Any], Any], init: Any, *, grad: Callable[[Any], Any] | None = None, **options: Any
) -> Fit:
    """Sample any density over a vector. The draws are `fit["x"]`.

    Args:
        log_density: A function of the vector, in Python or compiled by Numba. It need not be normalised, and returns
            -inf or NaN at a point that is impossible.
        init: Where to start: a vector at which the density is positive, or a row for each chain or walker.
        grad: The gradient of `log_density`. Without it, the default sampler is one that needs none.
        options: Those of `Model.fit`, such as `draws`, `method` and `seed`.
    """
    points = to_numbers(init, "init")[0]
    if points.ndim > 2 or not points.size:
        raise ModelError(
            f"init must be a vector, or have a row for each chain or walker, but has shape {points.shape}."
        )
    model = Model()
    x = model.prior("x", Unnormalised(), shape=points.shape[-1:])
    model.potential("log_density", external(log_density, x, grad=grad))
    check = options.pop("check", True)
    fit = model.fit(init=[{"x": row} for row in points] if points.ndim == 2 else {"x": points}, check=False, **options)
    if check:
        _complain(fit)
    return fit


def load(path: str | os.PathLike[str]) -> Fit:
    """Open what `Fit.save` or `Model.fit(store=)` wrote. Nothing in it is run as code."""
    from ppl.results import saved

    return saved.load(as_path(path), Model())


def compare(fits: Mapping[Any, Any], name: str | None = None) -> Any:
    """ArviZ's ranking of fits of the same rows by `loo`, or of results of their `loo` or `kfold`.

    `name` picks one of several observed variables.
    """
    from ppl.results import comparison

    return comparison.compare(fits, name)


def _import_quickly(name: str) -> None:
    """The cycle collector would search the libraries again and again as they load, for a tenth of a short script."""
    if name in sys.modules or not gc.isenabled() or gc.get_freeze_count():
        return
    gc.disable()
    try:
        import_module(name)
        # This moves everything to the oldest generation, unsearched.
        gc.freeze()
        gc.unfreeze()
    finally:
        gc.enable()


def _complain(fit: Fit) -> None:
    from ppl.results.checks import unfinished

    # Whoever presses Ctrl-C wants the draws now, and the checks may take long. `fit.warnings` still makes them.
    try:
        complaints = unfinished(fit._run) or fit.warnings
    except KeyboardInterrupt:
        complaints = ["The convergence checks were stopped. The draws are whole, and fit.warnings checks them."]
    for complaint in complaints:
        warnings.warn(complaint, ConvergenceWarning, stacklevel=3)
