"""Runs of particles that follow a schedule of powers and moves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from ppl.backend.blocks import assign
from ppl.backend.job import Job
from ppl.backend.kernels import hmc, state
from ppl.backend.metric import Metric
from ppl.backend.own_kernels import use_own_kernel
from ppl.backend.rows import log_densities
from ppl.backend.samplers import Request
from ppl.backend.tempering import POWER
from ppl.errors import SamplingError
from ppl.ir.graph import Array

_GRADIENT_COST = 2


@dataclass(frozen=True)
class Move:
    kind: int
    sweeps: int
    step: float


@dataclass(frozen=True)
class Stage:
    """`metrics` has one for each block. `centre` is the particles' mean, and `guides` are some of them to move by."""

    power: float
    metrics: list[Metric]
    centre: Array
    guides: Array
    moves: list[Move] = field(default_factory=list)


@dataclass
class Annealing:
    """All that another run needs, and the log evidence from each so far. `inputs` are those of the target's path."""

    requests: tuple[Request, ...]
    particles: int
    inputs: dict[tuple[str], Array]
    stages: list[Stage] = field(default_factory=list)
    log_evidences: list[float] = field(default_factory=list)


def no_survivor(annealing: Annealing) -> SamplingError:
    return SamplingError(
        f"None of {annealing.particles:,} draws from the prior has a finite likelihood, so SMC cannot start. "
        "Use priors that allow only what the data do, or more particles."
    )


class Runs:
    def __init__(self, job: Job, annealing: Annealing, rngs: Sequence[np.random.Generator]) -> None:
        self.job, self.annealing, self.target = job, annealing, job.target
        self.chains = job.chains(np.zeros(self.target.swept.size), rngs)
        for name, value in annealing.inputs.items():
            self.chains.state[:, self.target.state.part(name)] = value
        job.populate(self.chains, annealing.particles)
        job.progress.total += len(rngs) * annealing.particles
        self.chains.start_afresh()
        self.power, self.log_evidences = 0.0, np.zeros(len(rngs))
        self.main = next((block for block in self.chains.blocks if not block.discrete), None)
        for block in self.chains.blocks:
            use_own_kernel(block)
            block.records["target_accept"], block.records["max_depth"] = 0, 6

    def gains(self) -> Array:
        """Each particle's log weight for a whole unit of power."""
        return log_densities(self.target.whole, self.chains.crowd, int(self.chains.work[0]))

    def resample(self, power: float, gains: Array) -> None:
        """Systematically, which keeps the particles in the order of their ancestors."""
        crowd, count = self.chains.crowd, self.chains.walkers
        logs = (power - self.power) * gains
        totals = special.logsumexp(logs, axis=1)
        self.log_evidences += totals - math.log(count)
        for k in np.flatnonzero(totals > -math.inf).tolist():
            edges = np.cumsum(np.exp(logs[k] - totals[k]))
            crowd[k] = crowd[
                k, np.searchsorted(edges, (np.arange(count) + self.chains.rngs[k].random()) / count * edges[-1])
            ]
        self.power = self.chains.state[:, self.target.state.part(POWER.detail)] = power
        self.chains.place(crowd)

    def shape(self, stage: Stage) -> None:
        for block, metric in zip(self.chains.blocks, stage.metrics, strict=True):
            block.set_metric(range(block.count), metric)
            block.vectors[:, state.CENTRE] = stage.centre[block.code.place]
            block.guide(stage.guides)

    def move(self, move: Move) -> tuple[float, float]:
        """Returns the continuous block's mean acceptance, and its cost for each particle in densities."""
        if self.main:
            self.main.use(move.kind, repeats=_repeats(move.kind, self.main.size))
            assign(self.main.records, step_size=move.step, jitter=hmc.SHORT, freedom=8 + 2 * self.main.size)
        windows = self.chains.adapt(state.TUNE, 1, move.sweeps)
        found = windows[self.chains.blocks.index(self.main) if self.main else 0].statistics
        return found["acceptance_rate"].mean(), found["n_steps"].mean() * (
            _GRADIENT_COST if move.kind == state.HMC else 1
        )


def _repeats(kind: int, size: int) -> int:
    return min(2 + size // 2, 50) if kind == state.ENSEMBLE else 1
