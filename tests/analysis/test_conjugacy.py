"""Each conjugate conditional, and what is left when it is integrated out, against the joint density."""

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.analysis.conditionals import Conditional
from ppl.analysis.density import terms
from ppl.backend.planning import Planning
from ppl.backend.samplers import read_method
from ppl.dsl.model import statements
from ppl.ir.interpret import evaluate

G, T = np.array([0, 2, 2, 0, 2, 0]), np.arange(6.0)
Y, COUNTS, FLAGS = (
    np.array([0.3, -1.2, 2.0, 0.7, 1.1, -0.4]),
    np.array([0, 3, 1, 0, 4, 2]),
    np.array([0, 1, 1, 0, 0, 1]),
)
TABLE = np.array([[1, 0, 4], [2, 2, 1]])
GAMMA, INVERSE, BETA = ppl.Gamma(2, rate=1.5), ppl.InverseGamma(3, scale=2), ppl.Beta(2, 3)
NORMAL, SHARES, UNIT = ppl.Normal(1, 2), ppl.Dirichlet([1, 2, 0.5]), ppl.Uniform(0, 1)


class Rayleigh(ppl.Distribution):
    support = ppl.HalfNormal(1).support

    def __init__(self, variance):
        super().__init__(variance=variance)

    def formula(self, x):
        return ppl.log(x / self["variance"]) - x**2 / (2 * self["variance"])


class Others:
    """Other unknowns for a likelihood to read, declared on first use."""

    PRIORS = {
        "u": (ppl.Normal(0, 1), ()),
        "s": (ppl.HalfNormal(1), ()),
        "q": (UNIT, ()),
        "z": (ppl.Categorical(p=[0.2, 0.3, 0.5]), 6),
        "b": (ppl.Bernoulli(p=0.7), 6),
        "k": (ppl.DiscreteUniform(1, 4), ()),
    }

    def __init__(self, m):
        self.m = m

    def __getattr__(self, name):
        setattr(self, name, self.m.prior(name, self.PRIORS[name][0], shape=self.PRIORS[name][1]))
        return getattr(self, name)


def spread(spelling):
    return lambda x, o: ppl.Normal(o.u, spelling(x))


# The family, the prior, its shape, the likelihood and the data.
CONJUGATE = {
    "offset and slope": ("Normal", NORMAL, (), lambda x, o: ppl.Normal(o.u + (x - 3) * T / 7, o.s), Y),
    "flat mean": ("Normal", ppl.Flat(), (), lambda x, o: ppl.Normal(x, o.s), Y),
    "mean by label": ("Normal", NORMAL, 3, lambda x, o: ppl.Normal(x[o.z], o.s), Y),
    "mean in a stack": ("Normal", NORMAL, (), lambda x, o: ppl.Normal(ppl.stack([o.u, x, -x])[o.z], 1), Y),
    "mean until a change": ("Normal", NORMAL, 2, lambda x, o: ppl.Normal(ppl.where(o.k > T, x[0], x[1]), 1), Y),
    "log normal": ("Normal", NORMAL, (), lambda x, o: ppl.LogNormal(x, o.s), T + 1),
    "zero exposure": ("Gamma", GAMMA, 3, lambda x, o: ppl.Poisson(x[G] * T * o.s), COUNTS),
    "no exposure": ("Gamma", GAMMA, (), lambda x, o: ppl.Poisson(0 * x), 0 * COUNTS),
    "log offset": ("Gamma", GAMMA, (), lambda x, o: ppl.Poisson(ppl.exp(ppl.log(x) + o.u * T)), COUNTS),
    "derived": ("Gamma", GAMMA, 6, lambda x, o: ppl.Poisson(o.m.derive("mean", x * T / 10)), COUNTS),
    "exponential prior": ("Gamma", ppl.Exponential(scale=2), (), lambda x, o: ppl.Exponential(rate=x * o.s), T),
    "flat rate": ("Gamma", ppl.Flat(lower=0), (), lambda x, o: ppl.Gamma(o.s, rate=x), T + 1),
    "rate by regime": ("Gamma", GAMMA, 2, lambda x, o: ppl.Poisson(x[1 * (o.k <= T)]), COUNTS),
    "rate by mask": ("Gamma", GAMMA, (), lambda x, o: ppl.Poisson(x * (o.k > T) + o.s * (o.k <= T)), COUNTS),
    "rate by indicator": ("Gamma", GAMMA, (), lambda x, o: ppl.Poisson(o.b * x + (1 - o.b) * o.s), COUNTS),
    "rate by label": ("Gamma", GAMMA, 3, lambda x, o: ppl.Poisson(sum(x[k] * (o.z == k) for k in range(3))), COUNTS),
    "rate in a join": ("Gamma", GAMMA, 3, lambda x, o: ppl.Poisson(ppl.concatenate([x, T[1:4] * o.s])), COUNTS),
    "a condition that a sum shares": (
        *("Gamma", GAMMA, ()),
        lambda x, o: ppl.Poisson(ppl.where(T < 2, x, 1) * ppl.where(T < 2, o.s, o.q).sum()),
        COUNTS,
    ),
    "precision": ("Gamma", GAMMA, 3, lambda x, o: ppl.Normal(o.u, precision=x[o.z] * (T + 1)), Y),
    "reciprocal variance": ("Gamma", GAMMA, (), lambda x, o: ppl.Normal(o.u, variance=o.s / x), Y),
    "1 / sqrt": ("Gamma", GAMMA, (), spread(lambda x: 1 / ppl.sqrt(x * (T + 1))), Y),
    "sqrt 1 /": ("Gamma", GAMMA, (), spread(lambda x: np.sqrt(3 / x)), Y),
    "power": ("Gamma", GAMMA, 3, spread(lambda x: x[G] ** -0.5), Y),
    "exp log": ("Gamma", GAMMA, (), spread(lambda x: ppl.exp(-0.5 * ppl.log(x))), Y),
    "laplace rate": ("Gamma", GAMMA, (), lambda x, o: ppl.Laplace(o.u, 1 / x), Y),
    "inverse gamma scale": ("Gamma", GAMMA, (), lambda x, o: ppl.InverseGamma(o.s, scale=x), T + 1),
    "variance": ("InverseGamma", INVERSE, (), lambda x, o: ppl.Normal(o.u, variance=x), Y),
    "sqrt": ("InverseGamma", INVERSE, 3, spread(lambda x: ppl.sqrt(x)[G] / (T + 1)), Y),
    "half power": ("InverseGamma", ppl.Flat(lower=0), (), spread(lambda x: (x / 7) ** 0.5), Y),
    "exponential scale": ("InverseGamma", INVERSE, (), lambda x, o: ppl.Exponential(scale=x * o.s), T),
    "a user's family": ("InverseGamma", INVERSE, (), lambda x, o: Rayleigh(x), T + 1),
    "trials": ("Beta", BETA, 3, lambda x, o: ppl.Binomial(T + COUNTS, p=x[G]), COUNTS),
    "flags": ("Beta", UNIT, 6, lambda x, o: ppl.Bernoulli(p=x), FLAGS),
    "complement": ("Beta", ppl.Flat(lower=0, upper=1), (), lambda x, o: ppl.Bernoulli(p=1 - x), FLAGS),
    "either chance": ("Beta", BETA, (), lambda x, o: ppl.Bernoulli(p=ppl.where(o.b, x, o.q)), FLAGS),
    "detection": ("Beta", BETA, (), lambda x, o: ppl.Binomial(3, p=o.b * x), [0, 0, 0, 1, 0, 0]),
    "chance by indicator": ("Beta", BETA, (), lambda x, o: ppl.Bernoulli(p=o.b * x + (1 - o.b) * o.q), FLAGS),
    "two categories": ("Beta", BETA, (), lambda x, o: ppl.Categorical(p=ppl.stack([1 - x, x])), FLAGS),
    "genotypes": (
        *("Beta", BETA, ()),
        lambda x, o: ppl.Multinomial(5, p=ppl.stack([x**2, 2 * x * (1 - x), (1 - x) ** 2])),
        TABLE,
    ),
    "categories": ("Dirichlet", SHARES, 3, lambda x, o: ppl.Categorical(p=x), G),
    "transitions": ("Dirichlet", SHARES, (3, 3), lambda x, o: ppl.Categorical(p=x[G[:-1]]), G[1:]),
    "topics": ("Dirichlet", SHARES, (3, 3), lambda x, o: ppl.Categorical(p=x[o.z]), G),
    "counts": ("Dirichlet", SHARES, 3, lambda x, o: ppl.Multinomial(5, p=x), TABLE),
    "counts by row": ("Dirichlet", SHARES, (2, 3), lambda x, o: ppl.Multinomial([5, 5], p=x), TABLE),
    "either row": ("Dirichlet", SHARES, (2, 3), lambda x, o: ppl.Categorical(p=ppl.where(o.b[:, None], *x)), G),
}

# The prior, its shape, the likelihood, the data, and what the plan must say.
SPOILT = {
    "support": (ppl.Uniform(0, 2), (), lambda x, o: ppl.Poisson(x), COUNTS, "(0, 2)"),
    "half normal": (ppl.HalfNormal(1), (), lambda x, o: ppl.Poisson(x), COUNTS, "log(x)"),
    "shifted rate": (GAMMA, (), lambda x, o: ppl.Poisson(x + 1), COUNTS, "log(x + 1)"),
    "an sd": (GAMMA, (), lambda x, o: ppl.Normal(0, x), Y, "'y' adds"),
    "coupled": (GAMMA, 3, lambda x, o: ppl.Poisson(x[G] * x[2 - G]), COUNTS, "several of its elements"),
    "summed": (GAMMA, 3, lambda x, o: ppl.Poisson(x.sum()), COUNTS, "sum"),
    "scaled chance": (BETA, (), lambda x, o: ppl.Bernoulli(p=0.9 * x), FLAGS, "'y' adds"),
    "chance that may pass 1": (BETA, (), lambda x, o: ppl.Bernoulli(p=2 * x), np.ones(3), "a bound"),
    "one share": (SHARES, 3, lambda x, o: ppl.Bernoulli(p=x[0]), FLAGS, "log(1 - x)"),
    "columns": (SHARES, (3, 3), lambda x, o: ppl.Categorical(p=x[:, 0] / x[:, 0].sum()), G, "'y'"),
}


def model(prior, shape, likelihood, y):
    m = ppl.Model()
    m.observe("y", likelihood(m.prior("x", prior, shape=shape), Others(m)), y)
    return m


def total(nodes, point):
    return sum(evaluate(node, point).sum() for node in nodes)


def log_conditional(draw: Conditional, point):
    """The density at `point` of what the sampler makes of its noises."""
    x, shapes = point["x"], [evaluate(p, point) for noise in draw.noises for p in noise.parameters]
    at_zero, at_one = (
        evaluate(draw.values["x"], point | {n.node.detail: k + 0 * x for n in draw.noises}) for k in (0, 1)
    )
    match draw.family:
        case "Normal":
            return stats.norm.logpdf(x, at_zero, at_one - at_zero).sum()
        case "Gamma" | "InverseGamma":
            family = stats.gamma if draw.family == "Gamma" else stats.invgamma
            return family.logpdf(x, *shapes, scale=np.exp(at_zero)).sum()
        case "Beta":
            return stats.beta.logpdf(x, *shapes).sum()
    return sum(map(stats.dirichlet.logpdf, np.atleast_2d(x), np.atleast_2d(*shapes)))


def largest_gap(m, family, spoil=lambda point: point):
    """That of joint = marginal + conditional. The marginal does not read x, so the ratios agree if this is 0."""
    priors = statements(m, "prior")
    planner = Planning(statements(m), read_method("auto", priors))
    for term in planner.terms:
        planner.density.add(term.addends(), term.statement.name)
    draw = planner.exact("x")
    assert draw, planner.spoilt
    assert draw.family == family
    planner.integrate_out(draw, "")
    joint = [a for term in terms(statements(m).values(), in_support=False) for a in term.addends()]
    rng, gaps = np.random.default_rng(1), []
    for _ in range(10):
        point = {n: (s.dist if s.dist.proper else UNIT).sample(s.value.shape, seed=rng) for n, s in priors.items()}
        if np.isfinite(expected := total(joint, point)):
            marginal = total(planner.addends(), {name: value for name, value in point.items() if name != "x"})
            gaps.append(abs(marginal + log_conditional(draw, spoil(point)) - expected) / (1 + abs(expected)))
    assert len(gaps) > 3
    return np.max(gaps)


@pytest.mark.parametrize("name", CONJUGATE)
def test_the_joint_is_the_marginal_times_the_conditional(name):
    family, *parts = CONJUGATE[name]
    m = model(*parts)
    assert largest_gap(m, family) < 1e-9
    assert m.plan({"x": "gibbs"}).method_of("x") == m.plan("gibbs").method_of("x") == "gibbs"
    assert m.plan().steps


def test_a_conditional_of_stale_values_is_caught():
    family, *parts = CONJUGATE["zero exposure"]
    assert largest_gap(model(*parts), family, lambda point: point | {"s": 1.0}) > 1e-3


@pytest.mark.parametrize("name", SPOILT)
def test_a_near_miss_says_what_spoilt_it(name):
    *parts, cause = SPOILT[name]
    (step,) = model(*parts).plan().steps
    assert step.method == "nuts"
    assert cause in step.reason
    with pytest.raises(ppl.ModelError, match="'x' has no exact conditional"):
        model(*parts).plan({"x": "gibbs"})


def test_a_potential_is_as_conjugate_as_an_observation():
    m = ppl.Model()
    x = m.prior("x", ppl.Flat(lower=0))
    m.potential("prior", GAMMA.log_density(x))
    m.potential("y", ppl.Poisson(x * (T + 1)).log_density(COUNTS))
    m.potential("jeffreys", -ppl.log(x))
    assert largest_gap(m, "Gamma") < 1e-9
