"""Choose where chains start on a rugged posterior.

The fit of an ODE to data has local modes, such as a wrong period or a flat line with all else put down to noise. Most
random starts lead to one, so that all of a few chains may agree on it, and some lie where a chain can only crawl.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ppl.backend.initialize import starting_points
from ppl.backend.job import Job
from ppl.backend.kernels.state import EXPLORE
from ppl.backend.rows import log_densities
from ppl.backend.tuning import Tuner
from ppl.ir.graph import Array

_CANDIDATES, _SCOUTS, _DRAWS, _DEPTH = 256, 28, 16, 4
# What their generators are for.
_DRAWING, _SCOUTING = 11, 12


def scouted(job: Job, init: Sequence[Mapping[str, Array]], rngs: Sequence[np.random.Generator]) -> Array:
    """As `starting_points`. If the model solves an ODE, they are where the best of many short chains ended."""
    target, settings = job.target, job.settings
    rugged = any(link.failures for block in target.blocks for link in block.density.links)
    if not rugged or all(target.swept.starts.keys() <= given.keys() for given in init) or len(init) > 1:
        return starting_points(target, init, rngs)
    points = starting_points(target, init, settings.generators(1, _DRAWING) * _CANDIDATES)
    ranked = points[np.argsort(-log_densities(target.start, points), kind="stable")]
    count = max(_SCOUTS, len(rngs))
    scouts = job.chains(np.resize(ranked, (count, ranked.shape[1])), settings.generators(count, _SCOUTING))
    job.expect(-(-count * _DRAWS // settings.chains))
    with np.errstate(all="ignore"):
        for block in scouts.blocks:
            Tuner(scouts, block)
            block.records["max_depth"] = min(_DEPTH, block.spec.settings.max_depth)
        scouts.adapt(EXPLORE, _DRAWS)
    ends = np.array(scouts.state[:, : target.swept.size])
    levels = log_densities(target.start, ends)
    # All that may be in a mode that matters take turns, so that R-hat can still report such modes.
    close = np.flatnonzero(levels >= levels.max() - 6 - 6 * math.sqrt(target.swept.size / 2))
    return ends[np.resize([levels.argmax(), *close[close != levels.argmax()]], len(rngs))]
