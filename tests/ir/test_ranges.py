"""Interval bounds hold on generated graphs, and are tight enough to prove what the compiler relies on."""

import numpy as np
import pytest

from ppl.ir import graph
from ppl.ir.interpret import FUNCTIONS, evaluate
from ppl.ir.ranges import value_range

ENDS = [-np.inf, -1e300, -3.0, -1.0, -1e-300, 0.0, 1e-320, 0.1, 1.0, 49.0, 1e300, np.inf]
BINARY = [
    "add",
    "subtract",
    "multiply",
    "divide",
    "times",
    "power",
    "arctan2",
    "minimum",
    "maximum",
    "less",
    "less_equal",
    "equal",
    "not_equal",
]
# The continued fractions converge only on the side of the mean for which they are chosen.
ANYWHERE = [name for name in FUNCTIONS if not name.endswith("_fraction")]
SIZE = 200


def random_node(rng, nodes):
    a, b, c = (nodes[k] for k in rng.integers(len(nodes), size=3))
    op = str(rng.choice([*ANYWHERE, *3 * BINARY[:5], "sum", "max", "cumsum", "concatenate"]))
    if op in ("sum", "max"):
        return graph.reduce(op, graph.take(a, rng.integers(SIZE, size=(SIZE, rng.integers(3)))), [1])
    if op == "cumsum":
        return graph.cumsum(a, 0)
    if op == "concatenate":
        return graph.take(graph.concatenate([a, b], 0), rng.integers(2 * SIZE, size=SIZE))
    if op == "divide":
        b = graph.elementwise("add", b, graph.constant(0.0))  # The bounds take a zero divisor as +0.
    return graph.elementwise(op, *(a, b, c)[: 3 if op == "where" else 2 if op in BINARY else 1])


@pytest.mark.parametrize("seed", range(10))
def test_bounds_hold(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        nodes, point = [graph.constant(rng.choice(rng.choice(ENDS, 2), SIZE))], {}
        for name in "xyz":
            low, high = sorted(map(float, rng.choice(ENDS, 2)))
            nodes.append(graph.variable(name, (SIZE,), (low, high)))
            point[name] = np.clip(rng.choice([*ENDS, *rng.normal(size=9)], SIZE), low, high)
        for _ in range(12):
            nodes.append(random_node(rng, nodes))
            (low, high), values = value_range(nodes[-1]), evaluate(nodes[-1], point)
            assert not ((values < low) | (values > high)).any(), (nodes[-1], [value_range(a) for a in nodes[-1].args])


def test_equal_nodes_built_apart_have_equal_bounds():
    x = graph.variable("x", ())
    assert value_range(graph.elementwise("add", *(graph.elementwise("sigmoid", x) for _ in range(2)))) == (0, 2)
