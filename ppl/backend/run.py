"""One fit, from a compiled model to its draws."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from ppl.backend import approximate, crowds, selection, smc
from ppl.backend.assemble import Target, planned
from ppl.backend.blas import single_threaded
from ppl.backend.blocks import Blocks
from ppl.backend.build import Compiler
from ppl.backend.callbacks import counting
from ppl.backend.chains import Statistics
from ppl.backend.goal import Goal as Goal
from ppl.backend.job import FailedSolves, Job, Outcome, Settings, check_memory
from ppl.backend.kernels import state
from ppl.backend.progress import Progress
from ppl.backend.samplers import SMC, Approximation, Request, read_method
from ppl.backend.scouting import scouted
from ppl.backend.warmup import USUAL_LENGTH, WarmUp
from ppl.errors import ModelError, SamplingError
from ppl.ir.graph import Array

_SURVEY_DRAWS = 200

Init = Sequence[dict[str, Array]]


@dataclass(frozen=True)
class Kernel:
    """What warm-up settled on for a block of unknowns. `metric` is that of the first chain."""

    variables: tuple[str, ...]
    name: str
    metric: str
    max_depth: int


@dataclass(frozen=True)
class Run:
    """An `Outcome` without the chains' memory. Only at a `temperature` of 1 are its draws the posterior's."""

    trace: Array
    recorded: tuple[str, ...]
    statistics: Statistics
    warmup: int
    kernels: list[Kernel]
    timings: dict[str, float]
    findings: list[str]
    recovered: frozenset[str]
    temperature: float
    pareto_k: float | None
    log_weights: Array | None
    annealing: smc.Annealing | None
    failed_solves: FailedSolves
    interrupted: bool = False


def check_run_fits(size: int, settings: Settings) -> None:
    rows = settings.draws + 3 * state.LEVELS + 2 * (settings.warmup or USUAL_LENGTH)
    check_memory(
        settings.chains * (rows * (size + len(state.STATISTICS)) + 1024),
        f"The draws of {size:,} values",
        "Ask for fewer draws or chains: thin= stores fewer draws of a run as long.",
    )


@contextmanager
def working(target: Target, settings: Settings) -> Iterator[Job]:
    workers = min(settings.cores, settings.chains)
    with (
        single_threaded(target.links),
        Progress(0, settings.progress) as progress,
        counting(target.links) as tally,
        ThreadPoolExecutor(workers, "ppl", tally.join) if workers > 1 else nullcontext() as pool,
    ):
        yield Job(target, settings, progress, pool, tally)


def run(
    compiler: Compiler,
    requests: tuple[Request, ...],
    target: Target,
    settings: Settings,
    init: Init,
    goal: Goal | None = None,
) -> Run:
    began, sole = time.perf_counter(), target.scheme.sole
    if goal and sole:
        raise ModelError(f"until_ess goes on with Markov chains, which {sole.method} does not run. Ask for more draws.")
    survey = _survey(compiler, settings, init) if target.path and target.path.adrift else None
    with working(target, settings) as job:
        if isinstance(sole, Approximation) and target.blocks:
            outcome = approximate.run(job, init)
        else:
            outcome = smc.run(job, requests, survey) if isinstance(sole, SMC) else _markov_chains(job, init)
        outcome = goal.reach(job, outcome) if goal else outcome
    _check_defined(compiler, outcome.trace)
    blocks = [] if outcome.pareto_k is not None else outcome.chains.blocks
    return Run(
        outcome.trace,
        tuple(compiler.priors),
        _combined(blocks, outcome.statistics, outcome.trace.shape[:2]),
        outcome.warmup,
        [Kernel(b.spec.names, b.kernel_name, b.metrics[0].kind, b.spec.settings.max_depth) for b in blocks],
        {"warmup": job.warmed - began, "sampling": time.perf_counter() - job.warmed},
        outcome.findings + _failure_findings(job.failed_solves),
        frozenset(name for draw in target.scheme.recovery for name in draw.names),
        requests[0].sampler.temperature,
        outcome.pareto_k,
        outcome.log_weights,
        outcome.annealing,
        job.failed_solves,
    )


def _failure_findings(failed: FailedSolves) -> list[str]:
    if not failed.sampling:
        return []
    return [
        f"ppl.ode failed in {failed.sampling:,} of its solves while sampling. Each such point was rejected, so the "
        "draws may miss part of the posterior. If the solution cannot blow up or become undefined there, raise its "
        "max_steps; otherwise use priors that keep away from such values."
    ]


def _survey(compiler: Compiler, settings: Settings, init: Init) -> Array:
    """Some draws from the automatic plan, which show where the posterior lies."""
    requests = read_method("auto", compiler.priors)
    brief = replace(settings, draws=_SURVEY_DRAWS, warmup=None, thin=1)
    return run(compiler, requests, planned(compiler, requests).target, brief, init).trace


def _markov_chains(job: Job, init: Init) -> Outcome:
    target, settings = job.target, job.settings
    rngs = settings.generators(settings.chains)
    starts = scouted(job, init, rngs)
    chains = job.chains(starts[np.arange(len(rngs)) * len(starts) // len(rngs)], rngs)
    # Independent draws need neither warm-up nor thinning.
    length, thin = (settings.warmup, settings.thin) if target.scheme.sweep else (0, 1)
    job.expect((USUAL_LENGTH if length is None else length) + settings.draws * thin)
    warm_up = WarmUp(chains, length, job.expect)
    if target.scheme.sweep:
        warm_up.run()
    spacing, findings = crowds.gather(job, chains, starts)
    job.expect(settings.draws * thin * (spacing - 1))
    job.start_sampling()
    trace, statistics = chains.sample(settings.draws, thin * spacing)
    if selection.give_up_hmc(chains.blocks, statistics):
        job.expect(settings.draws * thin * spacing)
        trace, statistics = chains.sample(settings.draws, thin * spacing)
    return Outcome(chains, trace, statistics, warm_up.done, findings, thin=thin * spacing)


def _check_defined(compiler: Compiler, trace: Array) -> None:
    """A Markov kernel rejects an undefined point, but an exact draw has nothing to fall back on."""
    if not np.isnan(trace.max()):
        return
    for name in compiler.priors:
        if np.isnan(trace[..., compiler.layout.part(name)]).any():
            raise SamplingError(
                f"The conditional of {name!r} was undefined at some draws, so the posterior is probably improper, or "
                "other unknowns reached values too extreme to compute with. Give it and them proper, tighter priors."
            )


def _combined(blocks: list[Blocks], statistics: list[Statistics], shape: tuple[int, ...]) -> Statistics:
    """Those of the largest block that uses a gradient, with the trouble of all. Exact draws are always accepted."""
    if not blocks:
        return {"acceptance_rate": np.ones(shape), **{name: np.zeros(shape) for name in state.TOTALS}}
    main = max(range(len(blocks)), key=lambda k: (blocks[k].kind <= state.INDEPENDENCE, blocks[k].size))
    totals = {name: sum((own[name] for own in statistics), np.zeros(shape)) for name in state.TOTALS}
    return {name: values for name, values in (statistics[main] | totals).items() if name != "lp"}
