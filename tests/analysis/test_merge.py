"""Merged rows have the density and gradient of the rows as given, for less work."""

import numpy as np
import pytest

import ppl
from ppl.analysis.cells import Cells
from ppl.backend.build import Compiler, Options
from ppl.dsl.model import statements


def model(name, n):
    rng, m = np.random.default_rng(0), ppl.Model()
    g, h, x = rng.integers(4, size=n), rng.integers(2, size=n), rng.choice([-1.5, 0.0, 2.0], n)
    a, u, v = (m.prior(k, ppl.Normal(0, 1), shape=shape) for k, shape in (("a", ()), ("u", 4), ("v", 2)))
    eta, y, counts = a * x + u[g], rng.integers(2, size=n), rng.integers(3, size=n)
    cases = {
        "logit": lambda: (ppl.Bernoulli(logit=eta), y),
        "probit": lambda: (ppl.Bernoulli(p=ppl.normal_cdf(eta)), y),
        "matrix": lambda: (ppl.Bernoulli(logit=np.stack([x, h], 1) @ v + u[g]), y),
        "binomial": lambda: (ppl.Binomial(2 + h, logit=eta), counts),
        "exposure": lambda: (ppl.Poisson((1 + h) * ppl.exp(eta)), counts),
        "gamma": lambda: (ppl.Gamma(ppl.exp(v)[h], rate=ppl.exp(eta)), counts + 1.0),
        "robust": lambda: (ppl.StudentT(4, ppl.where(h == 1, eta, v[0]), ppl.exp(v[1])), counts),
        "two axes": lambda: (ppl.Bernoulli(logit=eta[:, None] + v), np.stack([y, 1 - y], 1)),
        "column": lambda: (ppl.Bernoulli(logit=eta[:, None] + v[:1]), y[:, None]),
        "weighted": lambda: rng.normal(size=n) * ppl.softplus(eta * v[h]),
        "zero weights": lambda: (x > 0) * ppl.log1p(ppl.exp(eta) * x**2),
    }
    term = cases[name]()
    m.observe("y", *term) if isinstance(term, tuple) else m.potential("p", term)
    return m


def compare(name, n):
    declared = statements(model(name, n))
    merged, plain = (Compiler(declared, Options(merge=merge)).declared for merge in (True, False))
    for point in np.random.default_rng(1).normal(size=(5, merged.input_size)):
        found, exact = (np.append(*function.caller()(point)) for function in (merged, plain))
        np.testing.assert_allclose(found, exact, rtol=1e-9, atol=1e-9)
    return merged.operations / plain.operations


@pytest.mark.parametrize("n", [1000, 9000])
@pytest.mark.parametrize(
    "name",
    ["logit", "probit", "matrix", "binomial", "exposure", "gamma", "robust", "weighted", "zero weights"],
)
def test_merging_changes_only_the_cost(name, n):
    assert compare(name, n) < 0.5


@pytest.mark.parametrize("name", ["two axes", "column"])
def test_a_reshaped_predictor_keeps_its_density(name):
    assert compare(name, 9000) <= 1


def test_a_planted_miscount_is_caught(monkeypatch):
    total = Cells.total
    monkeypatch.setattr(Cells, "total", lambda self, values: np.minimum(total(self, values), 30))
    with pytest.raises(AssertionError):
        compare("logit", 1000)
