"""The evidence P(D): the integral of the priors times the likelihood."""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ppl.analysis.compress import grand_total
from ppl.backend import smc
from ppl.backend.approximate.pareto import LARGEST_FAIR_K
from ppl.backend.assemble import planned
from ppl.backend.build import Compiler
from ppl.backend.dispatch import dispatch
from ppl.backend.job import Settings
from ppl.backend.run import Run, uninterrupted, working
from ppl.backend.run import run as fresh_run
from ppl.backend.samplers import SMC, Request, read_method
from ppl.dsl.distributions.bounded import Unnormalised
from ppl.errors import ConvergenceWarning, ModelError, SamplingError
from ppl.ir.graph import Array
from ppl.results.bridge import bridge

# With four runs, two standard errors would cover the truth only 86% of the time.
_FEWEST_RUNS = 16
_AGREEMENT, _FAR = 2.5, 0.5
_ROUNDING = 1e-12
# Past this, the estimate rests on a few terms, and its error is itself no longer to be trusted.
_LARGEST_TRUSTED = 0.3


@dataclass(frozen=True)
class Evidence:
    """The logarithm of P(D), its standard error, and how it was found."""

    log: float
    error: float
    method: str


def evidence(compiler: Compiler, requests: tuple[Request, ...], settings: Settings, run: Run) -> Evidence:
    dists = {name: prior.dist for name, prior in compiler.priors.items()}
    if improper := [
        repr(n) for n, dist in dists.items() if dist and not (dist.proper or isinstance(dist, Unnormalised))
    ]:
        raise ModelError(
            f"The evidence is not defined under an improper prior. Give {', '.join(improper)} a proper one."
        )
    if run.annealing is None and isinstance(requests[0].sampler, SMC):
        # A stored fit does not hold its schedule, but its seed makes that again.
        run = uninterrupted(fresh_run(compiler, requests, planned(compiler, requests).target, settings, [{}]))
    found = _checked(compiler, settings, run, run.annealing) if run.annealing else _integrated(compiler, settings, run)
    if not found.error < _LARGEST_TRUSTED:
        remedy = "Use more particles" if run.annealing else "Ask for more draws, or fit with method='smc'"
        message = f"The evidence rests on too few draws, so its error may be well above {found.error:.2g}. {remedy}."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return found


def _checked(compiler: Compiler, settings: Settings, run: Run, annealing: smc.Annealing) -> Evidence:
    """Runs that fall behind their path all alike agree on too low a value, even if their draws are right."""
    try:
        other = _integrated(compiler, settings, run)
    except SamplingError:
        return _of_runs(compiler, settings, annealing)
    # If the runs so far lie well below a sound second opinion, more of them will not change that.
    if other.error < _LARGEST_TRUSTED and np.median(annealing.log_evidences) < other.log - _FAR - 3 * other.error:
        return other
    own = _of_runs(compiler, settings, annealing)
    agrees = abs(own.log - other.log) < _AGREEMENT * math.hypot(own.error, other.error)
    return other if other.error < _LARGEST_TRUSTED and not (agrees and own.error < _LARGEST_TRUSTED) else own


def _of_runs(compiler: Compiler, settings: Settings, annealing: smc.Annealing) -> Evidence:
    if (wanted := _FEWEST_RUNS - len(annealing.log_evidences)) > 0:
        with working(planned(compiler, annealing.requests).target, replace(settings, chains=wanted)) as job:
            smc.repeat(job, annealing, settings.generators(wanted, smc.FURTHER_RUNS))
    return _mean(np.array(annealing.log_evidences), "smc")


def _mean(logs: Array, method: str) -> Evidence:
    """From independent unbiased estimates."""
    log = float(special.logsumexp(logs)) - math.log(logs.size)
    return Evidence(log, float(np.exp(logs - log).std(ddof=1)) / math.sqrt(logs.size) + _rounding(log), method)


def _rounding(log: float) -> float:
    return _ROUNDING * (1 + abs(log))


def _integrated(compiler: Compiler, settings: Settings, run: Run) -> Evidence:
    automatic = planned(compiler, requests := read_method("auto", compiler.priors))
    scheme = automatic.scheme
    if (
        scheme.sweep
        and automatic.relaxed
        and (scheme.effects or any(automatic.relaxed.keys() & s.names for s in scheme.sweep))
    ):
        scheme = dispatch(compiler.statements, requests)  # the draws are not of the unknowns that it planned
    if not scheme.sweep:
        log = float(compiler.values(grand_total(scheme.remaining)).caller()(run.trace[0, 0])[1][0])
        return Evidence(log, _rounding(log), "exact")
    if run.temperature != 1:
        raise SamplingError(
            "The evidence needs draws from the posterior, but these have a temperature. Fit without one."
        )
    if run.log_weights is None:
        log, error = bridge(compiler, scheme, run.trace, settings.generators(1, smc.FURTHER_RUNS)[0])
        return Evidence(log, error + _rounding(log), "bridge sampling")
    if run.pareto_k is None or not run.pareto_k < LARGEST_FAIR_K:
        raise SamplingError("The approximation is too poor to give the evidence. Fit with method='auto' or 'smc'.")
    return _mean(run.log_weights, "importance sampling")
