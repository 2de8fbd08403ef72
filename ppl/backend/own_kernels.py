"""Give a block the kernel that was asked for, in the place of the one that it warmed up under."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.analysis.lower import Layout
from ppl.backend.blocks import Blocks, assign
from ppl.backend.kernels import hmc, state
from ppl.backend.metric import Metric
from ppl.backend.samplers import HMC, LookAhead
from ppl.dsl.arrays import to_numbers
from ppl.dsl.distributions.base import fits
from ppl.errors import ModelError
from ppl.ir.graph import Array

# A set number of adapted steps could take a whole period, so their size varies by this share.
_STEP_JITTER = 0.6


def use_own_kernel(block: Blocks) -> None:
    """An ensemble has to wait for its walkers."""
    method, sampler = block.spec.method, block.spec.settings
    if sampler.proposal is not None:
        block.use(state.PROPOSED)
    elif isinstance(sampler, HMC):
        _use_hamiltonian(block, sampler)
    elif method in ("metropolis", "population"):
        # The best rates and step for a Gaussian target (Gelman, Roberts and Gilks 1996).
        size = 1 if block.discrete else block.size
        kind = state.WALK if block.discrete else state.METROPOLIS
        block.use(
            kind,
            repeats=1 if sampler.method == "population" else min(4 * size, 200),
            target_accept=0.234 + 0.206 / size,
        )
        block.records["step_size"] = 2.38 / math.sqrt(size)
    elif method == "enumerate":
        block.use(state.ENUMERATE)
    elif method == "slice" and block.spec.smooth:
        block.use(state.SLICE)


def _use_hamiltonian(block: Blocks, sampler: HMC) -> None:
    looking = isinstance(sampler, LookAhead)
    target = 0.0 if sampler.step_size else sampler.target_accept or 0.8
    # With nothing set, a long trajectory for the slow directions is followed by a short one, as under "auto".
    block.use(
        state.LOOKAHEAD if looking else state.HMC, repeats=1 if looking or sampler.steps else 2, target_accept=target
    )
    jitter = (0.0 if sampler.step_size else _STEP_JITTER) if sampler.steps else hmc.SHORT if looking else hmc.LONG
    assign(block.records, leaps=sampler.steps or 0, jitter=jitter)
    if isinstance(sampler, LookAhead):
        assign(block.records, looks=sampler.looks, refresh=sampler.refresh)
    if sampler.mass is not None:
        chosen = read_mass(sampler.mass, block.code.layout)
        widths = block.scales / chosen.scale
        assign(block.records, time=widths.max(axis=1), step_size=block.records["step_size"] * widths.min(axis=1))
        block.set_metric(range(block.count), chosen)
    if sampler.step_size:
        assign(block.records, step_size=sampler.step_size, frequency=0)


def read_mass(mass: Any, layout: Layout) -> Metric:
    size, names = layout.size, ", ".join(map(repr, layout.starts))
    if isinstance(mass, Mapping):
        if mass.keys() != layout.starts.keys():
            raise ModelError(f"A dict of masses must name {names}, but names {', '.join(map(repr, mass))}.")
        mass = np.concatenate([_masses_of(name, mass[name], layout) for name in layout.starts])
    array = to_numbers(mass, "The mass")[0]
    if array.shape not in ((), (size,), (size, size)):
        raise ModelError(
            f"The mass of {names} must be a number, or have shape {(size,)} or {(size, size)}, not {array.shape}."
        )
    if array.ndim < 2 and ((array > 0) & np.isfinite(array)).all():
        return Metric.diagonal(np.broadcast_to(array**-0.5, size))
    if array.ndim == 2 and np.isfinite(array).all() and np.allclose(array, array.T, atol=0):
        values, vectors = np.linalg.eigh(array)
        if values[0] > 0:
            return Metric.of_factor(vectors / np.sqrt(values))
    raise ModelError(
        f"The mass of {names} must be positive and finite, and as a matrix symmetric and positive definite."
    )


def _masses_of(name: str, given: Any, layout: Layout) -> Array:
    array = to_numbers(given, f"The mass of {name!r}")[0]
    if not fits(array.shape, layout.shapes[name]):
        raise ModelError(f"{name!r} has shape {layout.shapes[name]}, but its mass has shape {array.shape}.")
    return np.broadcast_to(array, layout.shapes[name]).ravel()
