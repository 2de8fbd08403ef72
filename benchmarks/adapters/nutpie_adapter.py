"""PyMC models compiled with Numba and sampled by nutpie."""

from typing import Any

import numpy as np
import nutpie
import pyarrow
import pymc as pm
from numpy.typing import NDArray

from ..extra import with_pymc
from ..protocol import CHAINS, DRAWS, Draws, Sampler, Target
from . import pymc_models
from .inputs import STARTS, peer_model
from .recovery import collect


def declare(target: Target | None, adaptation: str = "diag") -> Sampler:
    declare_model = peer_model(pymc_models, target, with_pymc)
    length = target.draws if target else DRAWS
    with pm.Model() as model:
        declare_model()
    given = {name: np.array(value) for name, value in STARTS.get(target.posterior, {}).items()} if target else {}
    start = {"initial_points": given, "jitter_rvs": set()} if given else {}
    compiled = nutpie.compile_pymc_model(model, freeze_model=True, **start)

    def sample(seed: int) -> Draws:
        trace = nutpie.sample(
            compiled,
            draws=length,
            chains=CHAINS,
            cores=1,
            seed=seed,
            adaptation=adaptation,
            return_raw_trace=True,  # Labelling the draws can take a third of a small fit.
            progress_bar=False,
        )
        chains = [pyarrow.record_batch(chain)[-length:] for chain in trace.get_arrow_trace()[0]]
        return collect(target, lambda name: np.stack([_to_numpy(chain[name]) for chain in chains]), seed)

    return Sampler(sample)


def _to_numpy(column: Any) -> NDArray[np.float64]:
    """An Arrow column of scalars or lists as a (draw, element) array."""
    values = column.flatten() if pyarrow.types.is_nested(column.type) else column
    return np.asarray(values).reshape(len(column), -1)
