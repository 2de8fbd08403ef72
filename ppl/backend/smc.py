"""Sequential Monte Carlo, tempered from the prior to the posterior.

A pilot run chooses the powers, the proposals and the number of moves. The runs that count repeat its schedule, since
particles that had chosen their own proposals would bias the evidence.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from ppl.analysis.lower import Layout
from ppl.analysis.unconstrain import to_free
from ppl.backend import abi, build, spread
from ppl.backend.assemble import Target
from ppl.backend.blocks import assign
from ppl.backend.gradient_check import check_gradients
from ppl.backend.job import Job, Outcome
from ppl.backend.kernels import hmc, state
from ppl.backend.metric import Metric
from ppl.backend.own_kernels import use_own_kernel
from ppl.backend.rows import log_densities, map_rows
from ppl.backend.samplers import SMC, Request
from ppl.backend.tempering import POWER
from ppl.errors import SamplingError
from ppl.ir.graph import Array

_PARTICLES, _MOST_STAGES = 1000, 5000
_PILOT, FURTHER_RUNS = 0, 1
# The correlation with the points that were resampled at which the moves stop.
_FORGOTTEN = 0.2
_WIDER, _GUIDES = 3.0, 256
_SMALLEST_HAMILTONIAN, _GRADIENT_COST = 6, 2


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


def run(job: Job, requests: tuple[Request, ...], survey: Array | None) -> Outcome:
    """`survey` is some draws from the posterior, if an unknown cannot start from its prior."""
    settings, sampler = job.settings, job.target.scheme.sole
    assert isinstance(sampler, SMC)
    inputs = {} if survey is None else _wide_of(job.target, survey)
    annealing = Annealing(requests, sampler.particles or max(_PARTICLES, settings.draws), inputs)
    with np.errstate(all="ignore"):
        _Pilot(job, annealing, settings.generators(1, _PILOT)).run()
    runs = repeat(job, annealing, settings.generators(settings.chains))
    if -math.inf in annealing.log_evidences:
        raise _no_survivor(annealing)
    # With more draws than particles, each particle goes on alone.
    thin = settings.thin * (
        1 if settings.draws <= annealing.particles else sum(m.sweeps for m in annealing.stages[-1].moves)
    )
    job.expect(max(settings.draws, annealing.particles) * thin)
    job.start_sampling()
    trace, statistics = runs.chains.sample(settings.draws, thin)
    gap = float(np.ptp(annealing.log_evidences))
    findings = [
        f"The SMC runs disagree by {gap:.1f} on the log evidence, so some have missed part of the posterior of "
        f"{', '.join(job.target.swept.starts)}. Try method=ppl.SMC(particles={8 * annealing.particles})."
    ]
    return Outcome(runs.chains, trace, statistics, findings=findings * (gap > 3), annealing=annealing)


def repeat(job: Job, annealing: Annealing, rngs: Sequence[np.random.Generator]) -> "_Runs":
    """Follow the pilot's schedule, and add the runs' log evidences to `annealing`."""
    runs = _Runs(job, annealing, rngs)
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


def _no_survivor(annealing: Annealing) -> SamplingError:
    return SamplingError(
        f"None of {annealing.particles:,} draws from the prior has a finite likelihood, so SMC cannot start. "
        "Use priors that allow only what the data do, or more particles."
    )


class _Runs:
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
            guides = abi.address(stage.guides) + 8 * block.code.place.start
            assign(block.records, crowd=guides, walkers=len(stage.guides), pitch=stage.guides.shape[1])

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


class _Pilot(_Runs):
    step = 1.0

    def run(self) -> None:
        stages = self.annealing.stages
        while self.power < 1:
            gains = self.gains()
            if gains.max() == -math.inf:
                raise _no_survivor(self.annealing)
            if len(stages) == _MOST_STAGES:
                raise SamplingError(
                    f"SMC has not reached the posterior in {_MOST_STAGES:,} stages. Use tighter priors."
                )
            self.resample(min(self.power + _half_of_ess(gains[0], 1 - self.power), 1.0), gains)
            self.job.progress.stage = f"Tempering, at power {self.power:.2g}"
            stages.append(self._stage(stages[-1].metrics if stages else None))
            self.shape(stages[-1])
            self._mix(stages[-1].moves)
        check_gradients(self.chains)

    def _stage(self, earlier: list[Metric] | None) -> Stage:
        crowd, metrics = self.chains.crowd[0], []
        for k, block in enumerate(self.chains.blocks):
            x = crowd[:, block.code.place]
            plain = spread.diagonal(x - x.mean(axis=0), np.ones(block.size))
            metrics.append(plain if block.discrete else spread.estimate(x, earlier[k] if earlier else plain)[0])
        count = min(len(crowd), max(_GUIDES, 4 * crowd.shape[1]))
        return Stage(self.power, metrics, crowd.mean(axis=0), crowd[np.arange(count) * len(crowd) // count])

    def _mix(self, moves: list[Move]) -> None:
        """Try each kernel once. Go on with the one that forgets the most for its cost, until enough is forgotten."""
        size = self.target.swept.size

        def values() -> Array:
            return np.column_stack([self.chains.crowd[0], self.gains()[0]])

        low, middle, high = np.quantile(start := values(), [0.1, 0.5, 0.9], axis=0)

        def features(x: Array) -> Array:
            """Each value, the likelihood and their distances from the middle, bounded and standardised."""
            bounded = np.tanh((x - middle) / np.where(high > low, high - low, 1))
            both = np.hstack([np.abs(bounded), bounded])
            return np.nan_to_num((both - both.mean(axis=0)) / both.std(axis=0), posinf=0, neginf=0)

        first = last = features(start)
        worth, costs, spent = {}, {}, 0.0
        for kind in self._kernels():
            costs[kind] = self._record(moves, kind, 1)
            before, last = last, features(values())
            kept = (before * last).mean(axis=0)
            worth[kind] = -math.log(np.clip(max(kept.mean(), kept[-1]), 0.05, 0.9999)) / costs[kind]
        best, noise = max(worth, key=worth.__getitem__), math.sqrt(2 * math.log(2 * size) / len(start))
        # Separate modes are never forgotten, so past a fair effort the moves go on only while they pay.
        fair, sweeps, earlier = 16 * costs[best] if best == state.HMC else 16 + 6 * size, 1, 1.0
        while (left := (first * last).mean(axis=0).max()) > _FORGOTTEN + noise:
            if spent > fair and (earlier - left < 0.03 or spent > 16 * fair):
                break
            spent += self._record(moves, best, sweeps)
            last, sweeps, earlier = features(values()), sweeps + (sweeps + 1) // 2, left

    def _kernels(self) -> list[int]:
        if not self.main:
            return [state.ENSEMBLE]
        size, many = self.main.size, self.chains.walkers >= 10 * self.main.size
        usable = {
            state.INDEPENDENCE: many and size <= spread.LARGEST_DENSE,
            state.HMC: self.main.spec.smooth and (size >= _SMALLEST_HAMILTONIAN or not many),
            state.ENSEMBLE: True,
        }
        return [kind for kind in usable if usable[kind]]

    def _record(self, moves: list[Move], kind: int, sweeps: int) -> float:
        moves.append(Move(kind, sweeps, self.step / (self.main.size if self.main else 1) ** 0.25))
        self.job.progress.total += self.chains.walkers * sweeps
        acceptance, cost = self.move(moves[-1])
        if kind == state.HMC:
            self.step *= math.exp(1.5 * (acceptance - 0.8))
        return max(cost, 1.0)


def _half_of_ess(gains: Array, most: float) -> float:
    """The rise in power that leaves an effective sample of half the particles that are possible at all."""
    gains = gains[gains > -math.inf] - gains.max()

    def keeps_half(rise: float) -> bool:
        weights = np.exp(rise * gains)
        return bool(weights.sum() ** 2 >= 0.5 * len(gains) * (weights @ weights))

    # It may be anywhere down to 1e-300 under a vague prior, so the bisection is of its logarithm.
    low, high = -700.0, math.log(most)
    if keeps_half(most):
        return 1.0
    while high - low > 0.01:
        middle = (low + high) / 2
        low, high = (middle, high) if keeps_half(math.exp(middle)) else (low, middle)
    return math.exp(low)
