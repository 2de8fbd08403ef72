"""One ensemble of emcee on a NumPy function."""

import emcee
import numpy as np

from ..protocol import Draws, Sampler, Target
from .densities import WALKERS, density_of

BURN_IN, STEPS = 100, 2500
MOVES = {
    "stretch": [(emcee.moves.StretchMove(), 1.0)],
    "DE": [(emcee.moves.DEMove(), 1.0)],
    "DE and stretch": [(emcee.moves.DEMove(), 0.8), (emcee.moves.StretchMove(), 0.2)],
}


def declare(target: Target | None, moves: str = "stretch", vectorize: bool = False) -> Sampler:
    density = density_of(target)
    function = (vectorize and density.log_densities) or density.log_density

    def sample(seed: int) -> Draws:
        start = emcee.State(density.start(seed), random_state=np.random.RandomState(seed).get_state())
        ensemble = emcee.EnsembleSampler(
            WALKERS, start.coords.shape[1], function, moves=MOVES[moves], vectorize=vectorize
        )
        with np.errstate(all="ignore"):  # A vectorised function is evaluated outside its support too.
            ensemble.run_mcmc(start, BURN_IN + (STEPS if target else WALKERS))
        return density.draws(ensemble.get_chain(discard=BURN_IN).swapaxes(0, 1))

    return Sampler(sample)
