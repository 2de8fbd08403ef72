"""One fit, from a compiled model to its draws."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from ppl.analysis.lower import Layout
from ppl.backend import approximate, crowds, smc
from ppl.backend.assemble import Target, planned
from ppl.backend.blas import single_threaded
from ppl.backend.blocks import LONG
from ppl.backend.build import Compiler
from ppl.backend.callbacks import counting
from ppl.backend.chains import Statistics
from ppl.backend.goal import Goal
from ppl.backend.job import FailedSolves, Job, Ready, Settings, check_memory
from ppl.backend.kernels import state
from ppl.backend.local import Local
from ppl.backend.progress import Progress
from ppl.backend.samplers import SMC, Approximation, Request, read_method
from ppl.backend.sampling import Record, Sampling
from ppl.backend.scouting import scouted
from ppl.backend.warmup import USUAL_LENGTH, WarmUp
from ppl.errors import ModelError
from ppl.ir.graph import Array

if TYPE_CHECKING:
    from ppl.backend.remote import Workers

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
    """`trace` is (chain, draw, value), with the variables `recorded`. A `temperature` of 1 is the posterior's."""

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


@dataclass(frozen=True)
class Extras:
    """What few runs need. `recorded` names what the target records, if that is not just the unknowns."""

    recorded: tuple[str, ...] | None = None
    goal: Goal | None = None
    record: Record = field(default_factory=Record)
    workers: "Workers | None" = None


def check_run_fits(size: int, recorded: int, settings: Settings, *, stored: bool) -> None:
    """`size` counts the unknowns' values, and `recorded` those that are kept of each draw."""
    if not stored:
        check_memory(
            settings.chains * settings.draws * (recorded + len(state.STATISTICS)),
            f"{settings.chains * settings.draws:,} draws of {recorded:,} values",
            "Pass store= to put them on disk, keep= to record fewer variables, or fewer draws with thin=.",
        )
    # A chain's state, its own rows and its longest window; and the rows that each thread works in.
    window = 2 * (settings.warmup or USUAL_LENGTH) * (min(size, LONG) + len(state.STATISTICS))
    threads = min(settings.cores, settings.chains)
    check_memory(
        settings.chains * ((state.OWN_ROWS + 5) * size + window + 1024) + threads * (state.LEVELS + 8) * size,
        f"{settings.chains:,} chains of {size:,} values, as they warm up,",
        "Ask for fewer chains or cores.",
    )


@contextmanager
def working(target: Target, settings: Settings, workers: "Workers | None" = None) -> Iterator[Job]:
    with (
        single_threaded(),
        Progress(0, settings.progress) as progress,
        counting(target.links) as tally,
        ThreadPoolExecutor(settings.cores, "ppl", tally.join) as pool,
    ):
        local = Local(progress.advance, pool, settings.cores)
        yield Job(target, settings, progress, workers.driver(local, tally) if workers else local, tally)


def run(
    compiler: Compiler,
    requests: tuple[Request, ...],
    target: Target,
    settings: Settings,
    init: Init,
    extras: Extras | None = None,
) -> Run:
    """Ctrl-C gives the draws that all the chains have made, unless they have made none."""
    began, extras = time.perf_counter(), extras or Extras()
    goal, record, names = extras.goal, extras.record, extras.recorded or tuple(compiler.priors)
    if goal and (sole := target.scheme.sole):
        raise ModelError(f"until_ess goes on with Markov chains, which {sole.method} does not run. Ask for more draws.")

    def summary() -> Run:
        return Run(
            np.empty((settings.chains, 0, target.width)),
            names,
            {},
            ready.warmup,
            [Kernel(b.spec.names, b.kernel_name, b.metric_name, b.spec.settings.max_depth) for b in ready.moving],
            {"warmup": job.warmed - began, "sampling": time.perf_counter() - job.warmed},
            ready.findings + _failure_findings(job.failed_solves),
            frozenset(name for draw in target.scheme.recovery for name in draw.names),
            requests[0].sampler.temperature,
            ready.pareto_k,
            ready.log_weights,
            ready.annealing,
            job.failed_solves,
        )

    with working(target, settings, extras.workers) as job:
        job.driver = record.journal(job.driver)
        ready = record.resume(job) or _get_ready(job, compiler, requests, init)
        job.start_sampling()
        record.begin(job, ready, summary)
        unknowns = Layout.of({name: compiler.priors[name].value.node for name in names if name in compiler.priors})
        extend, interrupted = Sampling(job, ready, record, unknowns).extend, False
        try:
            trace, statistics, findings = goal.reach(extend, settings.draws) if goal else (*extend(settings.draws), [])
        except KeyboardInterrupt:
            if not record.rounds:
                raise
            interrupted, findings = True, []
            trace, statistics = record.read(record.rounds * ready.chains.walkers, record.rounds)
    found = summary()
    found = replace(
        found, trace=trace, statistics=statistics, findings=found.findings + findings, interrupted=interrupted
    )
    record.end(found)
    return found


def _get_ready(job: Job, compiler: Compiler, requests: tuple[Request, ...], init: Init) -> Ready:
    target, sole = job.target, job.target.scheme.sole
    if isinstance(sole, Approximation) and target.blocks:
        return approximate.run(job, init)
    if isinstance(sole, SMC):
        adrift = target.path and target.path.adrift
        return smc.run(job, requests, _survey(compiler, job.settings, init) if adrift else None)
    return _warm_up(job, init)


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
    brief = replace(settings, draws=_SURVEY_DRAWS, warmup=None, thin=1, progress=False)
    found = run(compiler, requests, planned(compiler, requests).target, brief, init)
    return uninterrupted(found).trace


def uninterrupted(found: Run) -> Run:
    """For a run that is only a step of something else, which Ctrl-C must stop too."""
    if found.interrupted:
        raise KeyboardInterrupt
    return found


def _warm_up(job: Job, init: Init) -> Ready:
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
    job.expect(-settings.draws * thin)  # they are counted again as they are made
    return Ready(chains, thin * spacing, warmup=warm_up.done, findings=findings)
