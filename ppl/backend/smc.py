"""Sequential Monte Carlo, tempered from the prior to the posterior.

A pilot run chooses the powers, the proposals and the number of moves. The runs that count repeat its schedule, since
particles that had chosen their own proposals would bias the evidence.
"""

import math
from collections.abc import Sequence

import numpy as np

from ppl.analysis.lower import Layout
from ppl.analysis.unconstrain import to_free
from ppl.backend import build, spread
from ppl.backend.assemble import Target
from ppl.backend.job import Job, Ready
from ppl.backend.particles import Annealing as Annealing
from ppl.backend.particles import Runs, no_survivor
from ppl.backend.pilot import Pilot
from ppl.backend.rows import map_rows
from ppl.backend.samplers import SMC, Request
from ppl.ir.graph import Array

_PARTICLES, _WIDER = 1000, 3.0
_PILOT, FURTHER_RUNS = 0, 1


def run(job: Job, requests: tuple[Request, ...], survey: Array | None) -> Ready:
    """`survey` is some draws from the posterior, if an unknown cannot start from its prior."""
    settings, sampler = job.settings, job.target.scheme.sole
    assert isinstance(sampler, SMC)
    inputs = {} if survey is None else _wide_of(job.target, survey)
    annealing = Annealing(requests, sampler.particles or max(_PARTICLES, settings.draws), inputs)
    with np.errstate(all="ignore"):
        Pilot(job, annealing, settings.generators(1, _PILOT)).run()
    runs = repeat(job, annealing, settings.generators(settings.chains))
    if -math.inf in annealing.log_evidences:
        raise no_survivor(annealing)
    # With more draws than particles, each particle goes on alone.
    thin = settings.thin * (
        1 if settings.draws <= annealing.particles else sum(m.sweeps for m in annealing.stages[-1].moves)
    )
    gap = float(np.ptp(annealing.log_evidences))
    findings = [
        f"The SMC runs disagree by {gap:.1f} on the log evidence, so some have missed part of the posterior of "
        f"{', '.join(job.target.swept.starts)}. Try method=ppl.SMC(particles={8 * annealing.particles})."
    ]
    return Ready(runs.chains, thin, findings=findings * (gap > 3), annealing=annealing)


def repeat(job: Job, annealing: Annealing, rngs: Sequence[np.random.Generator]) -> Runs:
    """Follow the pilot's schedule, and add the runs' log evidences to `annealing`."""
    runs = Runs(job, annealing, rngs)
    job.progress.total += len(rngs) * annealing.particles * sum(m.sweeps for s in annealing.stages for m in s.moves)
    with np.errstate(all="ignore"):
        for stage in annealing.stages:
            runs.resample(stage.power, runs.gains())
            runs.shape(stage)
            for move in stage.moves:
                runs.move(move)
    annealing.log_evidences += runs.log_evidences.tolist()
    return runs


def _wide_of(target: Target, survey: Array) -> dict[tuple[str], Array]:
    """The inputs of a path that starts from several times the survey's spread."""
    assert target.path is not None
    declared = {name: prior.value.node for name, prior in target.priors.items()}
    free = to_free(declared, target.transforms)
    draws = map_rows(
        build.compiled(build.values_program(Layout.of(declared), [free[n] for n in target.path.adrift]))[0], survey
    )
    x = draws.reshape(-1, draws.shape[2])
    centred = x - x.mean(axis=0)
    root = _WIDER * spread.diagonal(centred, np.ones(x.shape[1])).scale
    if x.shape[1] > spread.LARGEST_DENSE:
        return {("centre",): x.mean(axis=0), ("root",): root, ("whitener",): 1 / root}
    upper = np.linalg.qr(np.vstack([_WIDER * centred / math.sqrt(len(x)), np.diag(1e-9 * root)]), mode="r")
    root = np.transpose(upper) * np.sign(np.diag(upper))
    return {("centre",): x.mean(axis=0), ("root",): root.ravel(), ("whitener",): np.linalg.inv(root).ravel()}
