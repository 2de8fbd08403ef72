"""Print NumPyro's gradients per second on the field, from transitions that were compiled beforehand."""

import sys
from time import perf_counter

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.infer.hmc import hmc
from numpyro.infer.util import potential_energy

from ..memory import peak_megabytes
from .field import DRAWS, counts

numpyro.enable_x64()
numpyro.enable_validation(False)


def gradients_per_second(algorithm: str) -> float:
    y = jnp.asarray(counts())

    def model() -> None:
        x = numpyro.sample("field", dist.Normal(0, 1).expand(y.shape))
        numpyro.factor("smooth", -0.5 * sum(jnp.square(jnp.diff(x, axis=axis)).sum() for axis in range(3)))
        numpyro.sample("counts", dist.Poisson(jnp.exp(1 + x)), obs=y)

    initialise, transition = hmc(lambda x: potential_energy(model, (), {}, {"field": x}), algo=algorithm)
    # About the trajectories that ppl's warm-up arrives at.
    length = None if algorithm == "NUTS" else 1.0
    start = 0.3 * jax.random.normal(jax.random.key(0), y.shape)
    fixed = {"step_size": 0.02, "adapt_step_size": False, "adapt_mass_matrix": False, "trajectory_length": length}
    step = jax.jit(transition)
    state, steps = jax.block_until_ready(step(step(initialise(start, 0, **fixed)))), 0
    began = perf_counter()
    for _ in range(DRAWS):
        state = step(state)
        steps += int(state.num_steps)
    return steps / (perf_counter() - began)


if __name__ == "__main__":
    print(gradients_per_second(sys.argv[1].upper()), peak_megabytes())
