"""`ppl.scan` against the same recurrence as a Python loop."""

import pickle

import numpy as np
import pytest

import ppl
from ppl.backend.build import Compiler, Options
from ppl.dsl.model import statements
from ppl.ir.interpret import evaluate


def looped(step, init, *sequences, length=None):
    states = [init]
    for t in range(len(sequences[0]) if length is None else length):
        states.append(step(states[-1], *(x[t] for x in sequences)))
    return tuple(map(ppl.stack, zip(*states[1:], strict=True))) if isinstance(init, tuple) else ppl.stack(states[1:])


def both(pair):
    return pair[0].sum() + ppl.sin(pair[1]).sum()


# Each takes the way to scan, a scalar, a vector of 3 and a matrix of (steps, 3) unknowns, and data like that matrix.
RECURRENCES = {
    "garch": lambda scan, a, v, x, y: scan(lambda s, y: v[0] ** 2 + (y - a) ** 2 + 0.3 * v[1] * s, 1.5, y[:, 0]),
    "no sequence": lambda scan, a, v, x, y: scan(lambda s: ppl.tanh(a * s + 1), v[0], length=len(y)),
    "only the start is unknown": lambda scan, a, v, x, y: scan(lambda s, y: ppl.sin(s + y), a, y[:, 1]),
    "nothing is unknown": lambda scan, a, v, x, y: a * scan(lambda s, y: 0.5 * s + y, 0.0, y[:, 1]),
    "the state is not read": lambda scan, a, v, x, y: scan(lambda s, x: a * x, 0.0, x[:, 0]),
    "the state stays": lambda scan, a, v, x, y: scan(lambda s, x: s, v, x),
    "a scalar start grows": lambda scan, a, v, x, y: scan(lambda s, x, y: v * s + x * y, 0, x, y),
    "a matrix product": lambda scan, a, v, x, y: scan(lambda s, x: ppl.tanh(s @ (v[:, None] * v + a) + x), v, x),
    "sums within": lambda scan, a, v, x, y: scan(lambda s, x: ppl.softmax(s * x) + s.cumsum() / 9 + s.mean(), v, x),
    "a long state": lambda scan, a, v, x, y: scan(
        lambda s, x: ppl.sin(s[::-1] * x[0]) + s.sum() / 99, a * np.arange(41), x
    ),
    "a matrix state": lambda scan, a, v, x, y: scan(lambda s, x: ppl.cos(s.T * x) * a, v[:2, None] * v[1:], x[:, :2]),
    "two states swap": lambda scan, a, v, x, y: both(scan(lambda s, x: (s[1], s[0] * a + x), (v[0], v[1]), x[:, 2])),
    "states of two shapes": lambda scan, a, v, x, y: both(
        scan(lambda s, x: (s[1] @ x, s[1] * ppl.cos(s[0])), (a, v), x)
    ),
    "lags": lambda scan, a, v, x, y: scan(lambda s, y: ppl.concatenate([(0.2 * s @ v + y)[None], s[:-1]]), v, y[:, 0]),
    "an item is an index": lambda scan, a, v, x, y: scan(lambda s, k: s * v[k] + a, 1.0, (y[:, 0] > 0) * 2),
    "a branch": lambda scan, a, v, x, y: scan(lambda s, y: ppl.where(y > 0, ppl.log(y) * s, a - s), a, y[:, 0]),
    "nested": lambda scan, a, v, x, y: scan(
        lambda s, x: scan(lambda r, i, j: ppl.sin(r * i + j * a), s[-1], x, s), v, x
    ),
    "one after another": lambda scan, a, v, x, y: scan(lambda s, r: a * s + r, a, scan(lambda s, x: v * s + x, v, x)),
}


def declare(name, scan, steps):
    m = ppl.Model()
    a, v, x = (m.prior(n, ppl.Normal(0, 1), shape=s) for n, s in (("a", ()), ("v", 3), ("x", (steps, 3))))
    result = RECURRENCES[name](scan, a, v, x, np.random.default_rng(0).normal(size=(steps, 3)))
    m.potential("p", ppl.cos(m.derive("result", result) + 0.3))
    return m


@pytest.mark.parametrize(("steps", "lanes"), [(1, 2), (2, 8), (7, 4)])
@pytest.mark.parametrize("name", RECURRENCES)
def test_it_has_the_loops_values_and_gradient(name, steps, lanes):
    point = np.random.default_rng(1).uniform(-0.9, 0.9, 4 + 3 * steps)
    scanned, plain = (Compiler(statements(declare(name, s, steps)), Options(lanes=lanes)) for s in (ppl.scan, looped))
    call = scanned.declared.caller()
    call(-point)  # nothing may be left over from an earlier call
    for found, expected in zip(call(point), plain.declared.caller()(point), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-12)
    named = {"a": point[0], "v": point[1:4], "x": point[4:].reshape(steps, 3)}
    found, expected = (evaluate(c.statements["result"].value.node, named) for c in (scanned, plain))
    np.testing.assert_allclose(found, expected, rtol=1e-11)


def test_the_code_does_not_depend_on_the_length():
    # Far longer plates are cut into slabs, whose number is in the code.
    first, second = (declare("garch", ppl.scan, steps)._compiler().declared for steps in (601, 2001))
    assert first.address == second.address


def smoothing():
    m = ppl.Model()
    d = m.table({"y": [1.0, 3.0, 2.0], "team": ["b", "a", "b"]})
    weight, team = m.prior("weight", ppl.Beta(2, 2)), d.group("team")
    bonus = m.prior("bonus", ppl.Normal(0, 1), dims=team)
    level = ppl.scan(lambda s, y, k: s + weight * (y - s) + bonus[k], d["y"].mean(), d["y"], team)
    m.observe("next", ppl.Normal(m.derive("level", level)[:-1], 1), d["y"][1:])
    return m


def test_new_data_of_another_length_reach_the_step():
    y, team = [4.0, 0.0, 1.0, 2.0, 3.0], ["c", "a", "b", "c", "c"]
    fit = pickle.loads(pickle.dumps(smoothing())).fit(5, seed=1, data={"y": y, "team": team}, check=False)
    assert fit["level"].dims == ("chain", "draw", "row")
    level = 2.0
    for t in range(5):
        level = level + fit["weight"] * (y[t] - level) + fit["bonus"].sel(team=team[t], drop=True)
        np.testing.assert_allclose(fit["level"][..., t], level)


def test_it_is_shown_as_a_function():
    assert "scan(" in str(smoothing().symbolic())
    assert "scan" in smoothing()._repr_latex_()


def test_without_unknowns_it_is_an_array():
    np.testing.assert_array_equal(ppl.scan(lambda s, x: 2 * s + x, 1, [1, 0, 1]), [3, 6, 13])
    assert ppl.scan(lambda s, x: s + x, [0, 0], np.empty((0, 2))).shape == (0, 2)


def leak(m, a):
    kept = []
    ppl.scan(lambda s: kept.append(s) or s, a, length=2)
    m.potential("p", kept[0] * a)


REFUSED = [
    (lambda m, a: ppl.scan(lambda s: s, a), "a sequence, or length="),
    (lambda m, a: ppl.scan(lambda s, x, y: s, a, [1, 2], [1]), r"differ: \[2, 1\]"),
    (lambda m, a: ppl.scan(lambda s, x: s, a, a), "first axis"),
    (lambda m, a: ppl.scan(lambda s: s, a, length=-1), "length must"),
    (lambda m, a: ppl.scan(lambda s: None, a, length=2), "returned None"),
    (lambda m, a: ppl.scan(lambda s: s[0], (a, a), length=2), "a tuple of 2"),
    (lambda m, a: ppl.scan(lambda s: s[None], a, length=2), "changes the shape"),
    (lambda m, a: ppl.scan(lambda s: ppl.external(abs, s), a, length=2), "cannot call"),
    (
        lambda m, a: m.potential("p", ppl.scan(lambda s, x: s + x, a, m.data("x", [1, np.nan]))),
        "'x' has a missing value.*row 1",
    ),
    (leak, "no value outside"),
]


@pytest.mark.parametrize(("declare", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_wrong_scan_says_why(declare, message):
    m = ppl.Model()
    with pytest.raises(ppl.ModelError, match=message):
        declare(m, m.prior("a", ppl.Normal(0, 1)))
