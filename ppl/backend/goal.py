"""Go on drawing until the effective sample is large enough."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ppl.backend.job import Job, Outcome
from ppl.ir.graph import Array

_MOST_TIMES, _MOST_BYTES = 100, 4e9
# An estimate of the ESS is noisy, so aim a little past it.
_MARGIN = 1.2


@dataclass(frozen=True)
class Goal:
    """`measure` gives the smallest ESS of a trace."""

    ess: int
    measure: Callable[[Array], float]

    def reach(self, job: Job, outcome: Outcome) -> Outcome:
        trace, statistics, chains = outcome.trace, outcome.statistics, outcome.chains
        most = max(int(min(_MOST_TIMES, _MOST_BYTES / trace.nbytes) * trace.shape[1]), trace.shape[1])
        # Too few draws have no ESS at all.
        while (found := self.measure(trace) if trace.shape[1] >= 4 else 1.0) < self.ess and trace.shape[1] < most:
            wanted = min(math.ceil(trace.shape[1] * min(_MARGIN * self.ess / found, 10)), most)
            # Draws that lie walker by walker cannot be added to at their end, so they are made anew.
            kept = trace.shape[1] * (chains.walkers == 1)
            job.expect((wanted - kept) * outcome.thin)
            more, extra = chains.sample(wanted - kept, outcome.thin)
            trace = np.concatenate([trace[:, :kept], more], axis=1)
            statistics = [
                {name: np.hstack([old[name][:, :kept], new[name]]) for name in old}
                for old, new in zip(statistics, extra, strict=True)
            ]
        short = f"until_ess stopped at its limit of {most:,} draws for each chain, with an ESS of {found:,.0f}."
        findings = outcome.findings + [short] * (found < self.ess)
        return replace(outcome, trace=trace, statistics=statistics, findings=findings)
