"""ppl's SMC, with the evidence, and its ADVI."""

from typing import Any

import numpy as np

import ppl

from .. import posteriors
from ..protocol import CHAINS, DRAWS, LOG_EVIDENCE, Draws, Sampler, Target

# The evidence takes this many runs whatever `chains` is, so their draws come at no further cost.
SMC_RUNS = 16


def tiny() -> Any:
    """Large enough for SMC to load its Hamiltonian kernel."""
    m = ppl.Model()
    m.observe("y", ppl.Normal(m.prior("x", ppl.Normal(0, 1), shape=8), 1), np.zeros(8))
    return m


def declare(target: Target | None, particles: int | None = None, full_rank: bool | None = None) -> Sampler:
    """SMC if it is given `particles`, and otherwise ADVI."""
    model = posteriors.registry()[target.posterior].model() if target else tiny()
    method = ppl.SMC(particles=particles) if particles else ppl.ADVI(full_rank=full_rank)
    chains = SMC_RUNS if particles else CHAINS
    timings: dict[str, float] = {}

    def sample(seed: int) -> Draws:
        fit = model.fit(DRAWS, chains=chains, seed=seed, method=method, cores=1, check=False, progress=False)
        timings.update(fit.timings)
        draws = {name: np.asarray(fit[name]) for name in (target.variables if target else ())}
        return draws | ({LOG_EVIDENCE: np.array(fit.evidence().log)} if particles and target else {})

    return Sampler(sample, lambda: timings["compile"])
