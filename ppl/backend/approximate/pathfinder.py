"""Multi-path Pathfinder (Zhang, Carpenter, Gelman and Vehtari 2022): a mixture of the paths' Gaussians, to resample."""

import numpy as np

from ppl.backend.approximate import advi, modes, paths
from ppl.backend.approximate.density import Density
from ppl.backend.approximate.gaussians import Gaussian
from ppl.backend.samplers import ADVI
from ppl.ir.graph import Array

# The sd of the log weights past which resampling cannot mend a Gaussian.
_MENDABLE = 1.0


def fit(density: Density, starts: Array, rng: np.random.Generator) -> tuple[list[Gaussian], list[str]]:
    found = paths.explore(density, starts, rng)
    candidates = list(found.candidates)
    if candidates[0].scatter > _MENDABLE:
        # In a hierarchy the paths run past the mass and into the funnel. The ELBO's own maximum does not.
        gaussian, unsettled = advi.refine(density, candidates[0].gaussian, rng, ADVI().is_full_rank(density.size))
        if not unsettled.any():
            candidates.append(paths.judged(density, gaussian, found.noise))
    findings = modes.several_modes(density, found.summits, "There may be others that no path found.")
    return [candidate.gaussian for candidate in paths.worthwhile(candidates)], findings
