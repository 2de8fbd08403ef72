"""One ensemble of ppl, on the function that emcee gets or on the same density declared as a model."""

from typing import Any

import numpy as np

import ppl

from .. import posteriors
from ..protocol import Draws, Sampler, Target
from .densities import BEND, CORRELATION, SIZE, WALKERS, density_of

# They lie several moves apart, so this many hold about as many effective draws as emcee's run.
DRAWS_PER_WALKER = 250


def gaussian() -> Any:
    m = ppl.Model()
    x = m.prior("x", ppl.Flat(), shape=SIZE)
    m.potential("first", ppl.Normal(0, 1).log_density(x[0]))
    m.potential("rest", ppl.Normal(CORRELATION * x[:-1], variance=1 - CORRELATION**2).log_density(x[1:]))
    return m


def banana() -> Any:
    m = ppl.Model()
    along = m.prior("along", ppl.Normal(0, 1))
    m.derive("x", ppl.stack([along, m.prior("across", ppl.Normal(BEND * along**2, BEND))]))
    return m


def dugongs() -> Any:
    return posteriors.registry()["dugongs"].model()


MODELS = {"gaussian": gaussian, "banana": banana, "dugongs": dugongs}


def declare(target: Target | None, as_model: bool = False) -> Sampler:
    density = density_of(target)
    model = MODELS[target.posterior]() if target and as_model else None
    options: dict[str, Any] = {"draws": WALKERS * DRAWS_PER_WALKER, "method": ppl.Ensemble(walkers=WALKERS)}
    options |= {"chains": 1, "cores": 1, "check": False, "progress": False}

    def sample(seed: int) -> Draws:
        if model is None:
            return density.draws(ppl.sample(density.log_density, density.start(seed), seed=seed, **options)["x"].values)
        fit = model.fit(seed=seed, **options)
        return density.draws(np.dstack([fit[name].values for name in density.reference["variables"]]))

    return Sampler(sample)
