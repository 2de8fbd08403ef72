"""The Laplace approximation: the Gaussian with the mode and the curvature of the density on the free scale."""

import math

import numpy as np

from ppl.backend.approximate import advi, modes
from ppl.backend.approximate.density import Density
from ppl.backend.approximate.gaussians import Gaussian, LowRank
from ppl.errors import SamplingError
from ppl.ir.graph import Array

# A Hessian by differences of differences takes 4 size**2 evaluations.
LARGEST, LARGEST_WITHOUT_GRADIENT = 5000, 300


def _check_size(size: int, smooth: bool) -> None:
    if size > (most := LARGEST if smooth else LARGEST_WITHOUT_GRADIENT):
        raise SamplingError(
            f"The Laplace approximation needs a dense Hessian, so it takes at most {most:,} values"
            f"{'' if smooth else ' without a gradient'}, but there are {size:,}. Use method='pathfinder' or 'advi'."
        )


def fit(density: Density, starts: Array, rng: np.random.Generator) -> tuple[list[Gaussian], list[str]]:
    """Of the modes that the starts reach, the one with the most mass."""
    _check_size(density.size, density.smooth)
    found, failed = modes.distinct(density, [modes.ascend(density, start, rng) for start in starts])
    if not found and not isinstance(failed[0][1], modes.FlatError) and density.smooth:
        # Most starts lead into a hierarchy's funnel, even where there is a peak among its mass. ADVI finds that mass.
        guide = LowRank.of(starts[0], density.scales(starts[0], np.ones(density.size), rng))
        centre = advi.refine(density, guide, rng, full_rank=False)[0].centre
        if density.at(centre)[0] > -math.inf:
            found = modes.distinct(density, [modes.ascend(density, centre, rng)])[0]
    if not found:
        raise failed[0][1]
    best = max(found, key=lambda mode: mode.summit.height + mode.gaussian.log_volume)
    findings = modes.several_modes(density, [mode.summit for mode in found], "The draws describe only the heaviest.")
    if any(summit.height > best.summit.height + 1 for summit, _ in failed):
        findings.append(
            "The mode is only a local one: from another start the density rose higher without reaching a peak, as it "
            "does where the scale of a centred hierarchy shrinks. Compare with method='auto'."
        )
    if best.misjudged.any():
        findings.append(
            f"The curvature at the mode says little about the spread of {density.names(best.misjudged)}, as at a kink "
            "or on a flat top, so the draws are far too narrow or too wide. Try method='advi' or 'auto'."
        )
    return [best.gaussian], findings
