"""`pm.sample_smc`, charged only for its tempering stages: it compiles again at every call."""

from time import perf_counter
from typing import Any

import numpy as np
import pymc as pm
from scipy import special

from ..protocol import CHAINS, LOG_EVIDENCE, Draws, Sampler, Target
from . import pymc_models
from .inputs import peer_model
from .recovery import collect
from .stopwatch import Stopwatch


def declare(target: Target | None, kernel: str = "IMH", particles: int = 100) -> Sampler:
    with pm.Model() as model:
        peer_model(pymc_models, target)()
    watch = Stopwatch()
    base: Any = getattr(pm.smc, kernel)

    class Timed(base):
        def step(self) -> Any:
            start = perf_counter()
            statistics = super().step()
            watch.charged += perf_counter() - start
            return statistics

    def sample(seed: int) -> Draws:
        with watch:
            trace = pm.sample_smc(
                particles if target else 100,
                Timed,
                model=model,
                chains=CHAINS if target else 1,
                cores=1,
                random_seed=seed,
                progressbar=False,
                compute_convergence_checks=False,
                return_inferencedata=False,
            )
        logs = [stages[-1] for stages in trace.report.log_marginal_likelihood] if target else [0]
        draws = collect(target, lambda name: np.stack(trace.get_values(name, combine=False, squeeze=False)), seed)
        return draws | {LOG_EVIDENCE: np.array(special.logsumexp(logs, b=1 / CHAINS))}

    return Sampler(sample, untimed_seconds=lambda: watch.uncharged)
