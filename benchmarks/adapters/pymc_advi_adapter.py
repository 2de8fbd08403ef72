"""`pm.fit`, charged only for its iterations: it compiles again at every call."""

from time import perf_counter
from typing import Any

import numpy as np
import pymc as pm
import pytensor

from ..protocol import CHAINS, DRAWS, Draws, Sampler, Target
from . import pymc_models
from .inputs import peer_model
from .recovery import collect
from .stopwatch import Stopwatch

# Adam with a falling rate gets closer, in fewer iterations, than the default optimiser.
FIRST_RATE, LAST_RATE, STAIR = 0.03, 0.0003, 100


def declare(target: Target | None, full_rank: bool = True, iterations: int = 1) -> Sampler:
    with pm.Model() as model:
        peer_model(pymc_models, target)()
    watch = Stopwatch()

    def sample(seed: int) -> Draws:
        rate, times = pytensor.shared(np.float64(FIRST_RATE)), []

        def after_iteration(_approximation: Any, _losses: Any, done: int) -> None:
            times.append(perf_counter())
            if done % STAIR == 0:
                rate.set_value(FIRST_RATE * (LAST_RATE / FIRST_RATE) ** (done / iterations))

        with watch:
            approximation = pm.fit(
                iterations if target else 1,
                "fullrank_advi" if full_rank else "advi",
                model=model,
                random_seed=seed,
                obj_optimizer=pm.adam(learning_rate=rate),
                callbacks=[after_iteration],
                progressbar=False,
            )
            watch.charged = times[-1] - times[0]  # The first iteration compiles.
            posterior = approximation.sample(CHAINS * DRAWS, random_seed=seed).posterior
        return collect(target, lambda name: posterior[name].values, seed)

    return Sampler(sample, untimed_seconds=lambda: watch.uncharged)
