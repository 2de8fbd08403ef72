"""Run one Markov kernel, or a patched copy of it, from many starts. Only this file knows a block's memory."""

import inspect
from dataclasses import dataclass
from functools import cache
from types import ModuleType, SimpleNamespace

import numba
import numpy as np

import ppl
from ppl.backend import abi
from ppl.backend.assemble import planned
from ppl.backend.blocks import Blocks, assign
from ppl.backend.chains import Chains
from ppl.backend.kernels import ensemble, hmc, lookahead, native, nuts, state, stream, sweep
from ppl.backend.metric import Metric
from ppl.backend.own_kernels import use_own_kernel
from ppl.backend.samplers import read_method

_POINT, _CENTRE, _MOMENTUM = state.POINT, state.CENTRE, state.FRONT + 2 - state.OWN_ROWS
_APART = (ensemble.__name__, lookahead.__name__)


def _copy(module, source):
    twin = ModuleType(module.__name__)
    exec(compile(source, f"<copy of {module.__name__}>", "exec"), vars(twin))
    return twin


def patched(module, old, new):
    """A copy of a kernel module, with the one occurrence of `old` in its source replaced."""
    source = inspect.getsource(module)
    assert source.count(old) == 1, f"{module.__name__} has {source.count(old)} occurrences of {old!r}"
    assert old != new
    return _copy(module, source.replace(old, new))


def metric(target, kind, width=1.0):
    """Of about the target's scale, and otherwise unrelated to it."""
    stretches = {"diagonal": [], "low-rank": [1.6, 0.6], "dense": [1.6, 0.6, 1.3, 0.8, 1.1]}[kind]
    directions = np.linalg.qr(np.random.default_rng(0).normal(size=(target.size, target.size)))[0]
    result = Metric(width * target.scale, directions[: len(stretches)], np.array(stretches))
    assert result.kind == kind
    return result


@numba.njit
def _evaluate(function, constants, points, row_bytes, scratch, out):
    for k in range(len(out)):
        out[k] = native.call(function, native.doubles(points + k * row_bytes), native.doubles(scratch), constants, 0)


def log_densities(target, points):
    points, scratch, out = np.ascontiguousarray(points), np.empty(target.size), np.empty(len(points))
    code = target.function.address, abi.address(target.constants)
    _evaluate(*code, abi.address(points), points.strides[0], abi.address(scratch), out)
    return out


def _block(target, kind, metric, step, max_depth, **settings):
    function = SimpleNamespace(address=target.function.address, constants=target.constants, operations=1)
    code = SimpleNamespace(
        spec=SimpleNamespace(settings=ppl.NUTS(max_depth=max_depth)),
        density=function,
        value=function,
        force=function,
        unknowns={"x": SimpleNamespace(whole_range=target.bounds)},
        layout=SimpleNamespace(part=lambda _: slice(None)),
    )
    block = Blocks(code, np.zeros(1, state.BLOCK), np.zeros((1, target.size)), np.zeros(1, np.intp), shared=False)
    block.spare = block.new_spare().reshape(-1, block.stride)
    block.records["spare"] = abi.address(block.spare)
    block.use(kind, repeats=2)
    block.set_metric([0], metric)
    block.vectors[0, _CENTRE] = 0.3 * target.scale
    assign(block.records, step_size=step, max_depth=max_depth, freedom=5.0, jitter=hmc.LONG)
    assign(block.records, **{"looks": 4, "refresh": 0.3, "stretch_share": 0.5} | settings)
    if kind == state.ENSEMBLE:
        # The move must leave the target alone wherever the other walkers are.
        block.others = step * target.draw(np.random.default_rng(3), 12)
        assign(block.records, crowd=abi.address(block.others), walkers=12, pitch=target.size, walker=5)
    return block


@cache
def _mover(replacement):
    dispatcher = sweep
    if replacement:
        dispatcher = _copy(sweep, inspect.getsource(sweep))
        name = replacement.__name__.rpartition(".")[2]
        assert hasattr(dispatcher, name)
        setattr(dispatcher, name, replacement)
    move = dispatcher._move

    @numba.njit
    def run(records, vectors, words, points, held, transitions):
        block, rng = records[0], native.words(words.ctypes.data)
        for k in range(len(points)):
            for i in range(block.size):
                vectors[_POINT, i] = points[k, i]
            block.stale = 2
            for _ in range(transitions):
                move(block, rng)
            for i in range(block.size):
                points[k, i] = vectors[_POINT, i]
            held[k] = block.log_density

    return run


def move(target, kind, metric, step, starts, transitions, rng, replacement=None, **settings):
    """Where each start ends up, and the log density that the kernel holds for it.

    `replacement` is a patched module that stands in for its original.
    """
    block = _block(target, kind, metric, step, max_depth=6, **settings)
    if replacement and replacement.__name__ in _APART:
        apart = numba.cfunc(numba.void(numba.from_dtype(state.BLOCK), native.WORDS))(replacement.transition)
        block.records["transition"], replacement = apart.address, None
    points, held = starts.copy(), np.empty(len(starts))
    _mover(replacement)(block.records, block.vectors[0], stream.seeded(rng), points, held, transitions)
    return points, held


def sweep_model(model, method, starts, sweeps, rng):
    """The same for a kernel that needs a model's instructions around it. `starts` are in free coordinates."""
    compiler = model._compiler()
    chains = Chains(planned(compiler, read_method(method, compiler.priors)).target, starts[:1], [rng])
    for block in chains.blocks:
        use_own_kernel(block)
    chains.populate(len(starts))
    chains.place(starts)
    chains.adapt(state.TUNE, 1, sweeps)
    return chains.crowd[0]


@dataclass(frozen=True)
class Trees:
    """NUTS transitions, as (start, direction bits, repeat, ...)."""

    positions: np.ndarray
    depths: np.ndarray


@cache
def _grower(module):
    transition = module.transition

    @numba.njit
    def run(records, vectors, spare, words, x, gradients, momenta, values, positions, depths):
        block, rng = records[0], native.words(words.ctypes.data)
        for k, directions, repeat in np.ndindex(depths.shape):
            for i in range(block.size):
                vectors[_POINT, i], vectors[_POINT + 1, i] = x[k, i], gradients[k, i]
                spare[_MOMENTUM, i] = momenta[k, i]
            block.log_density = values[k]
            transition(block, rng, directions)
            for i in range(block.size):
                positions[k, directions, repeat, i] = vectors[_POINT, i]
            depths[k, directions, repeat] = block.depth

    return run


def grow_trees(target, metric, step, max_depth, x, momenta, repeats, rng, replacement=None):
    """One NUTS transition from each position and momentum, under every choice of directions."""
    block = _block(target, state.NUTS, metric, step, max_depth)
    values, gradients = map(np.array, zip(*map(target.evaluate, x), strict=True))
    shape = (len(x), 2**max_depth, repeats)
    trees = Trees(np.empty((*shape, target.size)), np.empty(shape, np.intp))
    run = _grower(replacement or nuts)
    run(
        block.records,
        block.vectors[0],
        block.spare,
        stream.seeded(rng),
        x,
        gradients,
        momenta,
        values,
        trees.positions,
        trees.depths,
    )
    return trees
