"""Make the draws that are kept, once the chains are ready, and put them in a record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.analysis.lower import Layout
from ppl.backend.chains import Chains, Driver, Leg, Order, Statistics, named
from ppl.backend.job import Job, Ready
from ppl.backend.kernels import state
from ppl.errors import SamplingError
from ppl.ir.graph import Array


@dataclass(frozen=True)
class Batch:
    """The draws of some rounds from `start`, as (chain, walker, round, ...)."""

    start: int
    trace: Array
    statistics: Statistics

    @property
    def stop(self) -> int:
        return self.start + self.trace.shape[2]


def spaced(total: int, draws: int) -> Array | slice:
    """Which of the draws that lie walker by walker are kept, where the walkers made a few too many."""
    return slice(None) if total == draws else np.arange(draws) * total // draws


@dataclass
class Record:
    """Draws in memory; a store's record derives from it.

    It holds `rounds` of them. The chains stand after round `at`, which may be earlier in a run that was resumed.
    """

    rounds: int = 0
    at: int = 0
    _batches: list[Batch] = field(default_factory=list)

    def journal(self, driver: Driver) -> Driver:
        """What drives the chains, in the place of `driver`."""
        return driver

    def resume(self, job: Job) -> Ready | None:
        """The chains of an earlier run, if its warm-up was done."""
        return None

    def begin(self, job: Job, ready: Ready, summary: Callable[[], Any]) -> None:
        """`summary` gives the run so far, without its draws."""

    def room(self, draws: int, rounds: int) -> int:
        """How many rounds the next batch may have, on the way to `draws`, for which so many are needed in all."""
        return rounds - self.at

    def add(self, batch: Batch, chains: Chains | None) -> None:
        """`chains` stand at the batch's end, unless it was cut short. It may then have been added already."""
        self._batches = [*(b for b in self._batches if b.start < batch.start), batch]
        self.rounds = self.at = batch.stop

    def read(self, draws: int, rounds: int) -> tuple[Array, Statistics]:
        """As (chain, draw, ...), from the first `rounds`."""

        def joined(parts: Sequence[Array]) -> Array:
            whole = (parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2))[:, :, :rounds]
            total = whole.shape[1] * rounds
            return whole.reshape(len(whole), total, *whole.shape[3:])[:, spaced(total, draws)]

        names = self._batches[0].statistics
        return joined([b.trace for b in self._batches]), {
            name: joined([b.statistics[name] for b in self._batches]) for name in names
        }

    def end(self, run: Any) -> None:
        """It hears how the run turned out."""


@dataclass(frozen=True)
class Sampling:
    """`unknowns` are those that lead each row of the trace."""

    job: Job
    ready: Ready
    record: Record
    unknowns: Layout

    def extend(self, draws: int) -> tuple[Array, Statistics]:
        """The first `draws` of each chain, of which it makes those that the record lacks."""
        chains, record, rounds = self.ready.chains, self.record, -(-draws // self.ready.chains.walkers)
        self.job.expect(max(rounds - record.at, 0) * chains.walkers * self.ready.thin)
        while record.rounds < rounds:
            start, count = record.at, record.room(draws, rounds)
            leg = chains.begin(
                Order("sweep" if self.ready.sweeping else "recovery", state.SAMPLE, count, self.ready.thin)
            )
            try:
                chains.finish(leg)
                record.add(self._batch(start, leg), chains)
            except KeyboardInterrupt:
                if min(leg.done):
                    record.add(self._batch(start, leg), None)
                raise
        return record.read(draws, rounds)

    def _batch(self, start: int, leg: Leg) -> Batch:
        trace, *statistics = (x[:, :, : min(leg.done)] for x in leg.outputs)
        self._check_defined(trace)
        blocks = self.ready.moving
        if not blocks:
            # Exact draws are always accepted.
            shape = trace.shape[:3]
            return Batch(start, trace, {"acceptance_rate": np.ones(shape)} | {n: np.zeros(shape) for n in state.TOTALS})
        # Those of the largest block that uses a gradient, with the trouble of all.
        main = max(range(len(blocks)), key=lambda k: (blocks[k].kind <= state.INDEPENDENCE, blocks[k].size))
        each = list(map(named, statistics))
        totals = {name: sum((own[name] for own in each[1:]), each[0][name]) for name in state.TOTALS}
        return Batch(start, trace, {name: values for name, values in (each[main] | totals).items() if name != "lp"})

    def _check_defined(self, trace: Array) -> None:
        """A Markov kernel rejects an undefined point, but an exact draw has nothing to fall back on."""
        for name in self.unknowns.starts if np.isnan(trace.max(initial=0)) else ():
            if np.isnan(trace[..., self.unknowns.part(name)]).any():
                raise SamplingError(
                    f"The conditional of {name!r} was undefined at some draws, so the posterior is probably improper, "
                    "or other unknowns reached values too extreme to compute with. Give it and them proper, tighter "
                    "priors."
                )
