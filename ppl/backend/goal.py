"""Go on drawing until the effective sample is large enough."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ppl.backend.chains import Statistics
from ppl.ir.graph import Array

_MOST_TIMES = 100
# An estimate of the ESS is noisy, so aim a little past it.
_MARGIN = 1.2


@dataclass(frozen=True)
class Goal:
    """`measure` gives the smallest ESS of a trace, which may grow to `most_bytes`."""

    ess: int
    measure: Callable[[Array], float]
    most_bytes: float

    def reach(
        self, extend: Callable[[int], tuple[Array, Statistics]], draws: int
    ) -> tuple[Array, Statistics, list[str]]:
        """`extend` gives so many draws of each chain. The result ends with any findings."""
        trace, statistics = extend(draws)
        most = max(int(min(_MOST_TIMES, self.most_bytes / max(8 * math.prod(trace.shape), 1)) * draws), draws)
        # Too few draws have no ESS at all.
        while (found := self.measure(trace) if draws >= 4 else 1.0) < self.ess and draws < most:
            draws = min(math.ceil(draws * min(_MARGIN * self.ess / found, 10)), most)
            del trace, statistics
            trace, statistics = extend(draws)
        short = f"until_ess stopped at its limit of {most:,} draws for each chain, with an ESS of {found:,.0f}."
        return trace, statistics, [short] * (found < self.ess)
