"""Try a cheaper kernel in the place of NUTS or slice sampling, and keep it if its warm-up draws show that it wins."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ppl.backend import metric, spread
from ppl.backend.blocks import Blocks, assign
from ppl.backend.chains import Window
from ppl.backend.kernels import hmc, state
from ppl.ir.graph import Array

LARGEST_INDEPENDENT, _LARGEST_WIDENED = 20, 3
_LOW_CORRELATION, _HIGH_CORRELATION = 0.6, 0.8
# In half periods, beside those of `hmc`.
_MEDIUM, _VERY_LONG = 0.6, 3.5
# The lag-one autocorrelation under NUTS that counts as slow.
_SLOW = 0.3
_CRAWLING, _LARGEST_ENSEMBLE = 0.2, 100
# A trial is noisy. Near a tie HMC is kept, since it estimates the spread of the faster coordinates better.
_MARGIN = 0.7
# An energy error this large is a near miss of a divergence.
NEAR_DIVERGENCE = 10.0

Trial = Callable[[], Window]


def is_gaussian(window: Window) -> bool:
    """Whether a few gradients are linear in the position, to within a small share of their variance."""
    if window.positions.shape[2] > LARGEST_INDEPENDENT:
        return False
    x, g = (a.reshape(-1, a.shape[2]) for a in (window.positions, window.gradients))
    x, g = ((a - a.mean(axis=0)) / a.std(axis=0) for a in (x, g))
    if len(x) < 8 * x.shape[1] or not np.isfinite(x + g).all():
        return False
    return bool(np.square(g - x @ np.linalg.lstsq(x, g)[0]).mean(axis=0).max() < 0.05)


def try_independence(block: Blocks, window: Window, trial: Trial) -> bool:
    """Fit a Student-t to `window`, and propose from it."""
    if block.size > LARGEST_INDEPENDENT:
        return False
    earlier = [replace(own, scale=scale.copy()) for own, scale in zip(block.metrics, block.scales, strict=True)]
    kind, target = block.kind, block.records["target_accept"][0]
    frequencies = block.records["frequency"].copy()
    x, g = (a.reshape(-1, block.size) for a in (window.positions, window.gradients))
    if not block.spec.smooth:
        fitted = None if block.shared else spread.quadratic_gradients(x, window.statistics["lp"].ravel())
        g = spread.gaussian_gradients(x) if fitted is None else fitted
    shape = metric.dense(x, g)
    # The proposal's tails must be heavier than the posterior's.
    excess = np.mean(((x - x.mean(axis=0)) / x.std(axis=0)) ** 4, axis=0).max() - 3
    if shape is None or not excess < 12:
        return False
    propose_about(block, shape, x, g, freedom=min(12 / max(excess, 1e-3), 3 + 2 * block.size))
    # The occasional NUTS step is there for the tails, so it treads carefully.
    steps = block.records["step_size"].copy()
    block.records["step_size"] = 0.6 / block.size**0.25
    statistics = trial().statistics
    proposed = statistics["tree_depth"] == 0
    rates = (statistics["acceptance_rate"] * proposed).sum(axis=1) / proposed.sum(axis=1)
    # In more dimensions, the same rate hides rarer and stickier regions that the proposal misses.
    # So it does among group effects, whose funnels are never quite straightened.
    needed = min(0.55 + 0.02 * block.size + 0.12 * bool(block.code.effects), 0.83)
    if rates.mean() > needed and rates.min() > needed - 0.15:
        block.records["repeats"] = 1 + (rates.mean() < 0.8) + (rates.mean() < 0.65)
        if rates.mean() > 0.8 and excess < 1.5:
            block.records["fallback_share"] /= 4
        if block.size <= _LARGEST_WIDENED and rates.mean() < 0.85:
            # A skewed posterior has one long tail, which a wider proposal covers at little cost.
            block.scales *= 1.25
            block.records["repeats"] += 1
        return True
    for chain, own in enumerate(earlier):
        block.set_metric([chain], own)
    block.use(kind, target_accept=target)
    assign(block.records, step_size=steps, frequency=frequencies)
    return False


def propose_about(block: Blocks, shape: metric.Metric, x: Array, gradients: Array, freedom: float) -> None:
    block.set_metric(range(block.count), shape)
    # The mean gradient is zero in the long run, so it corrects the mean position; exactly, for a Gaussian.
    correction = shape.scale * (shape.rotation(2) @ (shape.scale * gradients.mean(axis=0)))
    block.vectors[:, state.CENTRE] = x.mean(axis=0) + correction
    block.records["freedom"] = freedom
    block.try_out(state.INDEPENDENCE)


def try_hmc(block: Blocks, window: Window, trial: Trial) -> bool:
    """`window` ran under NUTS with the present metric."""
    steps = window.statistics["n_steps"].mean()
    slow = lag_correlation(window.positions) > _SLOW
    # A posterior that is wider than its curvature suggests gets a long trajectory, then a short one. Otherwise one or
    # two short ones cost no more than one of NUTS, whose half periods leave squares where they were.
    quarters = steps / (math.pi / 2 / block.records["step_size"].mean() + 0.5)
    block.try_out(state.HMC, repeats=2 if slow or quarters > 1.5 else 1)
    block.records["jitter"] = hmc.LONG if slow else _MEDIUM if quarters > 2.5 else hmc.SHORT
    tried = trial()
    mine, theirs = (max(lag_correlation(w.positions), lag_correlation(_distances(w))) for w in (tried, window))
    as_fast = (1 - mine) / (1 + mine) / tried.statistics["n_steps"].mean() > _MARGIN * (1 - theirs) / (
        1 + theirs
    ) / steps
    as_far = mine < max(_LOW_CORRELATION, min(theirs + 0.1, _HIGH_CORRELATION))
    # Unlike NUTS, it does not stop before a trajectory goes wrong, so it must hardly ever come near to that.
    safe = (
        np.mean(tried.statistics["max_energy_error"] > NEAR_DIVERGENCE) < 0.02
        and not tried.statistics["diverging"].any()
    )
    if safe and (mine < _HIGH_CORRELATION if slow else as_fast and as_far):
        block.records["on_trial"] = 1
        if mine > _LOW_CORRELATION:
            # How far a slow value gets grows as the square of the time, and the cost only as the time.
            block.records["jitter"] = _VERY_LONG
        return True
    block.use(state.NUTS)
    return False


def lengthen_trees(block: Blocks, window: Window) -> None:
    """With long steps NUTS stops after three, just past half a period. Seven shorter ones take a slow value further."""
    frequency, steps = block.records["frequency"], block.records["step_size"]
    judged = block.kind == state.NUTS and frequency.all() and window.positions.shape[1] > 10
    if judged and lag_correlation(window.positions) > _SLOW:
        steps[...] = np.minimum(steps, 0.8 / frequency)


def wants_walkers(block: Blocks, window: Window) -> bool:
    """Whether slice sampling crawls, as it does along a curved ridge or between modes, where an ensemble does not."""
    noise = math.sqrt(2 * math.log(2 * block.size) / window.positions[..., 0].size)
    slow = max(lag_correlation(window.positions), lag_correlation(_distances(window))) > _CRAWLING + noise
    return slow and not block.shared and block.size <= _LARGEST_ENSEMBLE


def _distances(window: Window) -> Array:
    return np.abs(window.positions - window.positions.mean(axis=(0, 1)))


def lag_correlation(values: Array) -> float:
    """The largest lag-one autocorrelation of any coordinate."""
    jumps = np.square(np.diff(values, axis=1)).mean(axis=(0, 1))
    return float(np.nan_to_num(1 - jumps / (2 * values.var(axis=(0, 1))), nan=1.0).max())
