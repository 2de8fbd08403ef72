"""Each enumerated conditional, and the sum that it leaves, against the joint density at every value."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import ppl
from ppl.analysis.density import terms
from ppl.backend.planning import Planning
from ppl.backend.samplers import read_method
from ppl.dsl.model import statements
from ppl.ir.interpret import evaluate

T, G, Y = np.arange(6), np.array([0, 2, 2, 0, 2, 0]), np.array([0, 3, 1, 0, 4, 0])
FLAG, FEW, MANY = ppl.Bernoulli(p=0.3), ppl.Categorical(p=[0.5, 0, 0.2, 0.3]), ppl.DiscreteUniform([0, 1, 2], 5)


class PositiveDie(ppl.Distribution):
    support = type(FLAG.support)(0, 6, open=True, whole=True)

    def formula(self, x):
        return -0.1 * x


# The prior of z, its shape, and the likelihood given z and six positive unknowns.
CASES = {
    "label": (FEW, 3, lambda z, u: ppl.Normal(u[z][G], u[5 - z[G]])),
    "many labels": (MANY, 3, lambda z, u: ppl.Normal(u[z[G]], 1)),
    "table": (FEW, (2, 1), lambda z, u: ppl.Poisson(u.reshape(2, 3)[1 * (z > 1), T[:3]].ravel())),
    "columns": (FLAG, 3, lambda z, u: ppl.Poisson(u.reshape(3, 2)[T[:2, None], z].T.ravel())),
    "zero inflation": (FLAG, 6, lambda z, u: ppl.Poisson(z * u)),
    "detection": (FLAG, 3, lambda z, u: ppl.Binomial(4, p=z[G] * ppl.sigmoid(u))),
    "choice": (FLAG, 6, lambda z, u: ppl.Normal(0.5, ppl.where(z, u, 0.1))),
    "a scale of zero": (FLAG, 3, lambda z, u: ppl.Normal(0, z[G] * u[0])),
    "a bound on the data": (MANY, 3, lambda z, u: ppl.Binomial(z[G], p=ppl.sigmoid(u))),
    "an impossible scale": (MANY, 3, lambda z, u: ppl.Normal(0, (z[G] - 2) * u)),
    "change": (ppl.DiscreteUniform(-2, 9), (), lambda z, u: ppl.Poisson(ppl.where(z > T, u[0], u[1]))),
    "change by index": (ppl.DiscreteUniform(0, 6), (), lambda z, u: ppl.Poisson(u[1 * (z > T)])),
    "stacked": (FLAG, 3, lambda z, u: ppl.Poisson(ppl.stack([z + 1, u[:3]]).ravel())),
    "one value": (ppl.DiscreteUniform(2, 2), 3, lambda z, u: ppl.Poisson(u[z[G]])),
    "successes": (ppl.Binomial([1, 6, 3], p=0.4), 3, lambda z, u: ppl.Poisson(z[G] + u)),
    "an open support": (PositiveDie(), (), lambda z, u: ppl.Poisson(z + u)),
    "regressions": (FLAG, 6, lambda z, u: ppl.Normal((u.reshape(2, 3)[z] * np.c_[T, G, Y]).sum(-1), 9)),
    "chances": (FLAG, 6, lambda z, u: ppl.Categorical(logit=ppl.stack([u, -u])[z])),
}


def total(nodes, point):
    value = sum(evaluate(node, point).sum() for node in nodes)
    return value if value < np.inf else -np.inf


@pytest.mark.parametrize("name", CASES)
def test_every_value_has_its_share_of_the_joint(name):
    (prior, shape, likelihood), m = CASES[name], ppl.Model()
    m.observe("y", likelihood(m.prior("z", prior, shape=shape), m.prior("u", ppl.HalfNormal(1), shape=6)), Y)
    assert m.plan().method_of("z") == m.plan({"z": "gibbs"}).method_of("z") == "gibbs"
    planner = Planning(statements(m), read_method("auto", statements(m, "prior")))
    for term in planner.terms:
        planner.density.add(term.addends(), term.statement.name)
    draw = planner.exact("z")
    assert draw, planner.spoilt
    planner.integrate_out(draw, "")

    z, point = planner.unknowns["z"], {"u": np.random.default_rng(1).gamma(3, 0.5, 6)}
    values = np.arange(z.whole_range[0], z.whole_range[1] + 1)
    states = np.array(list(itertools.product(values, repeat=z.size)))
    addends = [a for term in terms(statements(m).values(), in_support=False) for a in term.addends()]
    with np.errstate(invalid="ignore"):
        joint = np.array([total(addends, point | {"z": state.reshape(z.shape)}) for state in states])
    assert total(planner.addends(), point) == pytest.approx(logsumexp(joint), rel=1e-10)

    # The draw inverts the distribution function, so it steps exactly where that does.
    below = np.array([softmax(joint) @ (states <= value) for value in values])
    for uniform in np.clip([*(below - 1e-9), *(below + 1e-9)], 1e-10, 1 - 1e-10):
        drawn = evaluate(draw.values["z"], point | {draw.noises[0].node.detail: uniform.reshape(z.shape)})
        np.testing.assert_array_equal(drawn.ravel(), values[(below <= uniform).sum(0)])


@pytest.mark.parametrize("mean", [lambda z: z[1:] * z[:-1], lambda z: z.cumsum()[1:], lambda z: z[z[1:]]])
def test_coupled_elements_move_one_at_a_time(mean):
    m = ppl.Model()
    m.observe("y", ppl.Normal(mean(m.prior("z", FLAG, shape=7)), 1), Y)
    (step,) = m.plan().steps
    assert step.method == "gibbs"
    assert "One element at a time" in step.reason
    assert "'y'" in step.reason
