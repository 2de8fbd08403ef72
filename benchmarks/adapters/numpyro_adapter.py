"""NumPyro's NUTS with all chains in one compiled call, since its `MCMC` class recompiles for each chain."""

from typing import Any

import jax
import numpy as np
import numpyro
from jax.flatten_util import ravel_pytree
from numpyro.infer.hmc import hmc
from numpyro.infer.util import initialize_model, unconstrain_fn

from ..extra import with_numpyro
from ..protocol import CHAINS, DRAWS, Draws, Sampler, Target
from . import numpyro_models
from .inputs import STARTS, peer_model
from .recovery import collect

WARMUP = 1000

numpyro.enable_x64()
numpyro.enable_validation(False)


def declare(target: Target | None, dense_mass: bool = False) -> Sampler:
    declare_model = peer_model(numpyro_models, target, with_numpyro)
    length = target.draws if target else DRAWS
    given = {name: np.array(value) for name, value in STARTS.get(target.posterior, {}).items()} if target else {}

    def chain(key: Any) -> Any:
        start_key, chain_key = jax.random.split(key)
        model = initialize_model(start_key, declare_model, validate_grad=False)
        prototype, unravel = ravel_pytree(model.param_info.z)
        initialise, transition = hmc(lambda z: model.potential_fn(unravel(z)), algo="NUTS")

        def step(state: Any, _: None) -> tuple[Any, Any]:
            state = transition(state)
            return state, state.z

        # NumPyro's default start, without the retry loop that adds a second of compiling.
        start = jax.random.uniform(start_key, prototype.shape, minval=-2, maxval=2)
        if given:
            start, _ = ravel_pytree(unconstrain_fn(declare_model, (), {}, given))
        state = initialise(start, WARMUP, dense_mass=dense_mass, trajectory_length=None, rng_key=chain_key)
        _, positions = jax.lax.scan(step, state, length=WARMUP + length)
        return jax.vmap(lambda z: model.postprocess_fn(unravel(z)))(positions[WARMUP:])

    chains = jax.jit(lambda seed: jax.lax.map(chain, jax.random.split(jax.random.key(seed), CHAINS)))
    compiled = chains.lower(0).compile()

    def sample(seed: int) -> Draws:
        draws = compiled(seed)
        return collect(target, lambda name: np.asarray(draws[name]), seed)

    return Sampler(sample)
