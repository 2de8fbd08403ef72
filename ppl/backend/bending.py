"""Choose in warm-up the bend of each bounded unknown above the groups. `analysis.bends` has the formulas."""

from dataclasses import replace

import numpy as np

from ppl.analysis import bends
from ppl.analysis.bends import Bend
from ppl.backend.blocks import Blocks
from ppl.backend.chains import Chains, Window
from ppl.backend.rows import map_rows
from ppl.ir.graph import Array

_SIZES = np.array([0, 0.25, -0.25, 0.6, -0.6, 1.2, -1.2, 2.5, -2.5])
_RELUCTANCE = 0.005
# A bend makes a wall steeper, and warm-up seldom gets far enough into a tail to meet one.
_LARGEST_AT_A_WALL = 0.25
# In standard deviations: a near and a far point in the lower tail, then in the upper.
_PROBES = np.array([-5.0, -10.0, 5.0, 10.0])


def rebend(chains: Chains, block: Blocks, window: Window) -> Window:
    """Take the bend under which the gradient is most nearly linear, and return the window in the new coordinates."""
    code, state = block.code, chains.target.state
    at = np.concatenate([np.arange(block.size)[code.layout.part(name)] for name in code.bent])
    parts = [[state.part(node.detail) for node in bends.inputs(code.unknowns[name])] for name in code.bent]
    slots = np.hstack([[np.arange(part.start, part.stop) for part in own] for own in parts])
    present = Bend(*chains.state[0, slots])
    seen = ..., np.searchsorted(block.watched, at)
    u, slopes = (a.reshape(-1, len(at)) for a in present.undo(window.positions[seen], window.gradients[seen]))
    mean, sd = u.mean(axis=0), u.std(axis=0)

    # These proportions suit the logarithm of a half-normal. Arrays are (size, draw, unknown).
    sizes = _SIZES[:, None, None] + np.zeros(len(at))
    tried = Bend(sizes, mean + 0.55 * np.sign(sizes) * sd, 1.1 * sd / np.sqrt(1 + 2 * np.abs(sizes)))
    w, g = tried.do(u, slopes)
    x, y = (a - a.mean(axis=1, keepdims=True) for a in (w, g))
    misfit = (x * y).sum(axis=1) / np.sqrt((x * x).sum(axis=1) * (y * y).sum(axis=1))
    if not np.isfinite(misfit).all():
        return window
    below, above = _walls(chains, block, present, at, mean + _PROBES[:, None] * sd)
    barred = (np.abs(sizes) > _LARGEST_AT_A_WALL) & np.where(sizes > 0, below, above)
    best = (misfit + (_RELUCTANCE * np.abs(sizes) + 2 * barred)[:, 0]).argmin(axis=0), ..., np.arange(len(at))

    chains.state[:, slots] = [a[best][:, 0] for a in (tried.b, tried.c, tried.s)]
    positions, gradients = window.positions.copy(), window.gradients.copy()
    positions[seen], gradients[seen] = (a[best].T.reshape(block.count, -1, len(at)) for a in (w, g))
    block.position[:, block.watched] = positions[:, -1]
    block.place(block.position)
    return replace(window, positions=positions, gradients=gradients)


def _walls(chains: Chains, block: Blocks, present: Bend, at: Array, probes: Array) -> Array:
    """For the lower and the upper tail of each unknown, whether the gradient goes on growing there."""
    w, own = present.do(probes, probes)[0], (slice(None), np.arange(len(at)), at)
    points = np.tile(block.position[0], (*probes.shape, 1))
    points[own] = w
    steepness = np.abs(present.undo(w, map_rows(block.code.density, points, int(chains.work[0]))[own])[1])
    return np.asarray(~(steepness[1::2] < 1.5 * steepness[::2] + 0.5))
