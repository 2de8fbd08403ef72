"""Generated expressions: compiled code against NumPy, the interpreter and finite differences."""

import ctypes
import gc
import itertools
import mmap
import operator
import sys
from types import SimpleNamespace

import llvmlite.binding
import numpy as np
import pytest
from scipy import special

import ppl
from ppl.analysis.lower import Layout, lower
from ppl.backend import abi
from ppl.backend.build import Options, compiled, gradient_program
from ppl.backend.codegen import jit, slabs
from ppl.ir.interpret import evaluate

CANARY = -7.25e77
BORROWED = [
    "exp",
    "log",
    "log1p",
    "expm1",
    "sqrt",
    "abs",
    "sin",
    "cos",
    "tan",
    "tanh",
    "arctan2",
    "minimum",
    "maximum",
    "where",
    "sum",
    "mean",
    "cumsum",
    "concatenate",
]
NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in BORROWED},
    **{name: getattr(special, name) for name in ("erf", "gammaln", "logit", "xlogy", "logsumexp", "softmax")},
    sigmoid=special.expit,
    softplus=lambda x: np.logaddexp(0, x),
    normal_cdf=special.ndtr,
    stack=lambda parts, axis=0: np.stack(np.broadcast_arrays(*parts), axis),
)


def build(function, point, weights, lanes, **options):
    """`function` as a node, its compiled values, and its compiled weighted sum with the gradient."""
    model = ppl.Model()
    unknowns = {name: model.prior(name, ppl.Flat(), shape=np.shape(value)) for name, value in point.items()}
    expr = function(ppl, *unknowns.values())
    layout = Layout.of({name: x.node for name, x in unknowns.items()})
    programs = [
        lower(layout, outputs=[expr.node]),
        gradient_program(layout, [(expr * weights).node], Options(**options)),
    ]
    return expr.node, *compiled(*programs, lanes=lanes)


def fenced(size):
    """An array and its padding, filled with canaries. On Linux, a read past the padding faults."""
    length = -(-(size + abi.PADDING + 8) * 8 // mmap.PAGESIZE) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, length + mmap.PAGESIZE))
    block[:] = CANARY
    if sys.platform == "linux":
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(abi.address(block) + length), mmap.PAGESIZE, 0) == 0
    start = length // 8 - abi.PADDING - size
    return block[:start], block[start : start + size], block[start + size : length // 8]


def run(function, values):
    """Call on dirty memory, and check that only the output and the workspace change."""
    spaces = [fenced(size) for size in (function.input_size, function.output_size, function.work_size)]
    source, target, work = (inside for _, inside, _ in spaces)
    source[:], work[:] = values, np.nan
    result = abi.SIGNATURE(function.address)(*map(abi.address, (source, target, function.constants, work)))
    assert all((before == CANARY).all() and (after == CANARY).all() for before, _, after in spaces)
    np.testing.assert_array_equal(source, values)
    return result, target.copy()


def check(function, point, lanes, rng, **options):
    expected = function(NUMPY, *point.values())
    weights = rng.normal(size=np.shape(expected)) if rng.random() < 0.7 else np.float64(1)
    node, values, density = build(function, point, weights, lanes, **options)
    flat = np.concatenate([np.ravel(value) for value in point.values()])
    assert node.shape == np.shape(expected)
    np.testing.assert_allclose(evaluate(node, point), expected, rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(run(values, flat)[1], np.ravel(expected), rtol=1e-9, atol=1e-10)
    total, gradient = run(density, flat)
    scale = 1 + np.abs(expected * weights).sum()
    assert total == pytest.approx(np.sum(expected * weights), abs=1e-10 * scale)
    for _ in range(3):
        direction = [rng.normal(size=np.shape(value)) for value in point.values()]
        ahead, behind = (
            function(NUMPY, *(x + step * d for x, d in zip(point.values(), direction, strict=True)))
            for step in (1e-7, -1e-7)
        )
        slope = gradient @ np.concatenate([np.ravel(d) for d in direction])
        assert slope == pytest.approx(np.sum((ahead - behind) * weights) / 2e-7, rel=1e-5, abs=1e-7 * scale)


UNARY = [
    *(
        lambda f, x, n=n: getattr(f, n)(x)
        for n in ["abs", "sin", "cos", "tanh", "erf", "sigmoid", "softplus", "normal_cdf"]
    ),
    *(lambda f, x, n=n: getattr(f, n)(f.tanh(x)) for n in ("exp", "expm1", "tan")),
    *(lambda f, x, n=n: getattr(f, n)(x * x + 0.3) for n in ("log", "log1p", "sqrt", "gammaln")),
    *(lambda f, x, n=n: (1.5 + f.sin(x)) ** n for n in (0, 1, 3, 0.5, -0.5, -2, 1.7)),
    lambda f, x: -x,
    lambda f, x: x**2,
    lambda f, x: 1 - x,
    lambda f, x: x / 3,
    lambda f, x: x + (f.tanh(x) + 3.3) // 2,
    lambda f, x: 2 ** f.cos(x),
    lambda f, x: f.gammaln(0.4 * f.sin(x) - 1.5),
    lambda f, x: f.logit(0.1 + 0.8 * f.sigmoid(x)),
    lambda f, x: f.log(1 - f.normal_cdf(f.sin(x))),
    lambda f, x: f.log(1 - f.exp(-f.exp(f.sin(x)))),
    lambda f, x: f.log(f.softplus(f.sin(x))),
    lambda f, x: 1 / (1 + f.exp(f.sin(x))),
]
BINARY = [
    *(lambda f, x, y, op=op: op(x, y) for op in 2 * (operator.add, operator.sub, operator.mul)),
    lambda f, x, y: x / (y * y + 0.5),
    lambda f, x, y: (x * x + 0.5) ** f.sin(y),
    lambda f, x, y: f.minimum(x, y + 0.123),
    lambda f, x, y: f.maximum(x, y + 0.123),
    lambda f, x, y: f.arctan2(x, y * y + 0.2),
    lambda f, x, y: f.xlogy(x, f.softplus(y) + 0.1),
    lambda f, x, y: f.where(x > 0.123, x, y),
    lambda f, x, y: f.where((x <= y + 0.123) & (y != 0.321), f.sin(x), f.sin(y)),
    lambda f, x, y: f.where(x > 0.123, f.log(x + 0.1), y),
    lambda f, x, y: f.log(f.exp(f.sin(x)) + f.exp(f.sin(y))),
    lambda f, x, y: f.log(f.sigmoid(f.sin(x)) * (y * y + 0.5)),
    lambda f, x, y: (y + x) - y,
    lambda f, x, y: (x - y) ** 2,
]


def random_step(rng, x, y):
    """An operation on two arrays, which NumPy may refuse for their shapes."""

    def pick(options):
        return options[rng.integers(len(options))]

    axis = int(rng.integers(max(x.ndim, 1)))
    length, lead = x.shape[axis] if x.ndim else 1, (slice(None),) * axis
    data = rng.normal(size=[pick([n, n, 1]) for n in x.shape[rng.integers(x.ndim + 1) :]])
    index = rng.integers(max(length, 1), size=pick([(), (1,), (3,), (length,), (2, 3), (40,), (300,)]))
    index = np.sort(index) if index.ndim and rng.random() < 0.5 else index
    cut = slice(pick([None, 1, -2]), pick([None, None, -1, 3]), pick([None, None, 2, -1]))
    unary, binary, order, keep = pick(UNARY), pick(BINARY), tuple(rng.permutation(x.ndim)), bool(rng.integers(2))
    reduction, axes = pick(["sum", "sum", "mean", "logsumexp"]), pick([axis, axis, None, (0, -1)])
    columns = pick([(), (1,), (3,), (20,)])
    right, left = rng.normal(size=x.shape[-1:] + columns) / 3, rng.normal(size=columns + x.shape[-2:][:1]) / 3
    return pick(
        [
            *[lambda f, x, y: unary(f, x)] * 4,
            *[binary] * 6,
            *[lambda f, x, y: x[(*lead, index)]] * 2,
            *[lambda f, x, y: getattr(f, reduction)(x, axes, keepdims=keep and x.ndim > 0)] * 2,
            lambda f, x, y: binary(f, x, data),
            lambda f, x, y: binary(f, data, x),
            lambda f, x, y: binary(f, x[..., None], y),
            lambda f, x, y: f.where(data > 0, x, y),
            lambda f, x, y: f.where(data > 0, x, -x),
            lambda f, x, y: x[(*lead, cut)],
            lambda f, x, y: x[(*lead, None)],
            lambda f, x, y: x[index, ..., index],
            lambda f, x, y: x.transpose(order),
            lambda f, x, y: x.reshape(-1, length),
            lambda f, x, y: x.ravel(),
            lambda f, x, y: f.cumsum(x, axis),
            lambda f, x, y: f.softmax(x, axis),
            lambda f, x, y: f.stack([x, y, data], axis),
            lambda f, x, y: f.concatenate([x, y, x], axis),
            lambda f, x, y: x @ y,
            lambda f, x, y: x @ y.T,
            lambda f, x, y: x @ right,
            lambda f, x, y: left @ x,
        ]
    )


def random_expression(rng, sizes=(*range(1, 18), 24, 33, 50, 97, 257)):
    n, k = rng.choice(sizes), rng.integers(1, 6)
    point = {name: rng.normal(size=shape) for name, shape in zip("abcd", [(n,), (k, n), (k,), ()], strict=True)}
    values, steps = list(point.values()), []
    for _ in range(rng.integers(4, 24)):
        i, j = len(values) - 1 if steps and rng.random() < 0.7 else rng.integers(len(values)), rng.integers(len(values))
        if values[i].size * values[j].size > 1e6:
            continue
        step = random_step(rng, values[i], values[j])
        try:
            with np.errstate(all="ignore"):
                value = np.asarray(step(NUMPY, values[i], values[j]))
        except (ValueError, IndexError, TypeError):
            continue
        if values[i].ndim + value.ndim == 0 and rng.random() < 0.5:
            continue
        if (
            0 < value.size < 5000
            and value.ndim < 5
            and np.abs(value).max() < 30
            and accepted(step, values[i], values[j])
        ):
            values.append(value)
            steps.append((step, i, j))

    def function(f, *values):
        values = list(values)
        with np.errstate(all="ignore"):
            for step, i, j in steps:
                values.append(step(f, values[i], values[j]))
        return values[-1] + f.mean(values[len(values) // 2])

    return function, point


def accepted(step, x, y):
    """NumPy lets a scalar have an axis 0, and the language does not."""
    model = ppl.Model()
    try:
        step(ppl, model.prior("x", ppl.Flat(), shape=x.shape), model.prior("y", ppl.Flat(), shape=y.shape))
    except ppl.ModelError:
        if x.ndim:
            raise
        return False
    return True


@pytest.mark.parametrize("seed", range(150))
def test_random_expression(seed):
    rng = np.random.default_rng(seed)
    options = {name: rng.random() < 0.7 for name in ("compress", "unroll", "spread")}
    check(*random_expression(rng), (2, 4, 8)[seed % 3], rng, **options)


@pytest.fixture
def thin_slabs(monkeypatch):
    """Every plate that can be cut is. Gives the cuts that were made."""
    cuts, cut = [], slabs.cut
    for name, value in {"LARGE": 1, "_SLAB": 1, "_SHARE": 1}.items():
        monkeypatch.setattr(slabs, name, value)
    monkeypatch.setattr(slabs, "cut", lambda plate: cuts.append(cut(plate)) or cuts[-1])
    return cuts


def written(store, plate, axis, start, length):
    """Every offset of a store in one slab, found by brute force."""
    access, index = store.access, np.indices(plate.shape)
    offsets = access.start + np.tensordot(access.strides, index, 1) + (0 if access.table is None else access.table)
    offsets = np.unique(offsets.take(range(start, start + length), axis))
    return np.unique(offsets[:, None] + np.arange(slabs.WIDEST + (access.computed[1] if access.computed else 0)))


@pytest.mark.parametrize("seed", range(12))
def test_slabs_give_the_same_and_those_of_one_phase_never_meet(seed, thin_slabs):
    rng = np.random.default_rng(seed)
    for _ in range(6):
        check(*random_expression(rng, [130, 257, 300, 600]), (2, 4, 8)[seed % 3], rng)
    assert any(thin_slabs)
    for cut in filter(None, thin_slabs):
        stores = [store for store in cut.plate.stores if store.access.buffer is not cut.own]
        for phase in np.split(cut.bounds, cut.phases[:-1]):
            touched = [
                {(store.access.buffer, k) for store in stores for k in written(store, cut.plate, cut.axis, *bounds)}
                for bounds in phase
            ]
            assert sum(map(len, touched)) == len(set().union(*touched))


def lengths(lanes):
    return sorted(
        {*range(2 * lanes + 2), 12 * lanes - 1, 12 * lanes, 24 * lanes - 1, 24 * lanes + 1, 255, 256, 257, 272}
    )


@pytest.mark.parametrize(("lanes", "n"), [(lanes, n) for lanes in (2, 4, 8) for n in lengths(lanes)])
def test_every_length(lanes, n):
    rng = np.random.default_rng(n)
    group, data = np.sort(rng.integers(3, size=n)), rng.normal(size=n)

    def function(f, x, rows, effects):
        peak = f.logsumexp(rows, 1) if n else rows.sum(1)
        return f.concatenate([x * data, f.cumsum(x[::-1]) * effects[group], peak, (rows * x).T.ravel(), rows.sum(0)])

    point = {"x": rng.normal(size=n), "rows": rng.normal(size=(2, n)), "effects": rng.normal(size=3)}
    check(function, point, lanes, rng)


@pytest.mark.parametrize(("shape", "axis"), list(itertools.product([(0, 3), (3, 0), (1, 1), (2, 2), (13, 0)], [0, 1])))
def test_degenerate_shapes(shape, axis):
    def function(f, x, y):
        joined = f.concatenate([f.cumsum(x, axis), x * y], axis)
        return f.concatenate([joined.ravel(), joined.sum(axis) + y, f.stack([((x.sum(axis) - 1) ** 2).sum()])])

    rng = np.random.default_rng(0)
    check(function, {"x": rng.normal(size=shape), "y": rng.normal(size=())}, 4, rng)


def test_machine_code_in_a_cycle_is_freed_before_its_context(monkeypatch):
    closed = []
    for kind in (llvmlite.binding.ExecutionEngine, llvmlite.binding.ContextRef):
        monkeypatch.setattr(kind, "_dispose", lambda self, own=kind._dispose: closed.append(type(self)) or own(self))
    cycle = [jit.compile_module("define void @nothing() { ret void }")]
    cycle.append(cycle)
    jit._module.cache_clear()
    gc.collect()
    closed.clear()
    del cycle
    gc.collect()
    assert closed == [llvmlite.binding.ExecutionEngine, llvmlite.binding.ContextRef]
