"""Whole fits under every plan, against the posterior summed over a grid."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

import ppl
from ppl.backend import build
from ppl.backend.rows import map_rows
from ppl.ir import graph
from ppl.ir.rewrite import add_all

T, COUNTS = np.arange(8), np.array([4, 5, 4, 1, 3, 0, 1, 0])
Y, X = np.array([-0.9, 0.4, 2.2]), np.array([[1.0, 0.8], [-0.5, 0.1], [1.5, 1.2]])


def between(lower, upper, count=40):
    return lower + (upper - lower) * (np.arange(count) + 0.5) / count


def each(values, size):
    return np.array(list(itertools.product(values, repeat=size)))


UNIT = between(0, 1)
SHARES = np.stack([UNIT, 1 - UNIT], -1)


def mixture(m):
    w, mu = m.prior("w", ppl.Dirichlet([3, 2])), m.prior("mu", ppl.Normal([-1, 1], 1))
    m.observe("y", ppl.Normal(mu[m.prior("z", ppl.Categorical(p=w), shape=3)], 1), Y)
    return {"w": SHARES, "mu": each(between(-6, 6, 30), 2), "z": each([0, 1], 3)}


def many_components(m):
    s, z = m.prior("s", ppl.Gamma(6, rate=4)), m.prior("z", ppl.Categorical(logit=-0.2 * T[:6]), shape=3)
    m.observe("y", ppl.Normal(m.data("means", T[:6] - 2.0)[z], precision=s), Y)
    return {"s": between(0, 7), "z": each(range(6), 3)}


def zero_inflation(m):
    p, rate = m.prior("p", ppl.Beta(2, 2)), m.prior("rate", ppl.Gamma(2, rate=1))
    m.observe("y", ppl.Poisson(m.prior("z", ppl.Bernoulli(p=p), shape=4) * rate), [0, 3, 0, 1])
    return {"p": UNIT, "rate": between(0, 9, 90), "z": each([0, 1], 4)}


def occupancy(m):
    psi, p = m.prior("psi", ppl.Uniform(0, 1)), m.prior("p", ppl.Uniform(0, 1))
    z = m.prior("z", ppl.Bernoulli(p=psi), shape=3)
    m.observe("y", ppl.Bernoulli(p=z[:, None] * p), [[0, 0, 0], [1, 0, 1], [0, 0, 0]])
    return {"psi": UNIT, "p": UNIT, "z": each([0, 1], 3)}


def change_by_index(m):
    k, rates = m.prior("k", ppl.DiscreteUniform(0, 20)), m.prior("rates", ppl.Gamma(3, rate=1.5), shape=2)
    m.observe("y", ppl.Poisson(rates[1 * (k <= 2 * T)]), COUNTS)
    return {"k": np.arange(21), "rates": each(between(0, 12, 90), 2)}


def two_changes(m):
    k = m.prior("k", ppl.DiscreteUniform([0, 3], [4, 7]))
    m.observe("y", ppl.Poisson(m.data("rates", [4, 2, 0.5])[(T[:, None] >= k).sum(-1)]), COUNTS)
    return {"k": each(range(8), 2)}


def continuous_change(m):
    at, early = m.prior("at", ppl.Uniform(0, 8)), m.prior("early", ppl.Exponential(rate=1))
    m.observe("y", ppl.Poisson(ppl.where(at > T, early, 1)), COUNTS)
    return {"at": between(0, 8), "early": between(0, 12, 90)}


def hinge(m):
    at = m.prior("at", ppl.Uniform(0, 3))
    m.observe("y", ppl.Normal(ppl.where(at < T[:3], T[:3] - at, 0), 1), Y)
    return {"at": between(0, 3, 90)}


def selection(m):
    z, b = m.prior("z", ppl.Bernoulli(p=0.4), shape=2), m.prior("b", ppl.Normal(0, 1), shape=2)
    m.observe("y", ppl.Normal(X @ (z * b), 1), Y)
    return {"z": each([0, 1], 2), "b": each(between(-6, 6), 2)}


def spike_and_slab(m):
    z = m.prior("z", ppl.Bernoulli(p=m.prior("p", ppl.Beta(2, 2))), shape=2)
    m.observe("y", ppl.Normal(X @ m.prior("b", ppl.Normal(0, ppl.where(z, 1.2, 0.3))), 1), Y)
    return {"p": between(0, 1, 30), "z": each([0, 1], 2), "b": each(between(-6, 6, 60), 2)}


def markov_chain(m):
    stay, state = m.prior("stay", ppl.Beta(3, 2)), m.prior("z0", ppl.Bernoulli(p=0.5))
    for t in range(1, 7):
        state = m.prior(f"z{t}", ppl.Bernoulli(p=ppl.where(state, stay, 1 - stay)))
        m.observe(f"y{t}", ppl.Poisson(1 + 2 * state), COUNTS[t])
    return {"stay": UNIT} | {f"z{t}": np.arange(2) for t in range(7)}


def network(m):
    a = m.prior("a", ppl.Categorical(p=[0.2, 0.5, 0.3]))
    b = m.prior("b", ppl.Categorical(p=m.data("table", [[0.9, 0.1], [0.4, 0.6], [0, 1]])[a]), shape=2)
    m.observe("y", ppl.Normal(m.data("means", X)[a, b], 1), [1.0, 0.2])
    return {"a": np.arange(3), "b": each([0, 1], 2)}


def ising(m):
    z = m.prior("z", ppl.Bernoulli(p=0.4), shape=3)
    m.potential("bonds", 0.8 * (z[1:] == z[:-1]))
    m.potential("not empty", ppl.where(z.sum() > 0, 0, -np.inf))
    m.observe("y", ppl.Normal(z, 1), Y)
    return {"z": each([0, 1], 3)}


def unknown_trials(m):
    n, p = m.prior("n", ppl.Poisson(8)), m.prior("p", ppl.Beta(3, 3))
    m.observe("y", ppl.Binomial(n, p=p), [4, 9, 6])
    return {"n": np.arange(50), "p": UNIT}


def thinned_count(m):
    k = m.prior("k", ppl.Binomial(m.prior("n", ppl.DiscreteUniform(1, 6)), p=0.6))
    m.observe("y", ppl.Normal(k, 1), Y + 2)
    return {"n": np.arange(1, 7), "k": np.arange(7)}


def discrete_bound(m):
    m.observe("y", ppl.Normal(m.prior("x", ppl.Uniform(0, m.prior("k", ppl.DiscreteUniform(1, 4)))), 1), Y + 1)
    return {"k": np.arange(1, 5), "x": between(0, 4, 200)}


def beta_binomial(m):
    p = m.prior("p", ppl.Beta(2 + m.prior("a", ppl.Gamma(3, rate=2)), 2), shape=2)
    m.observe("y", ppl.Binomial(6, p=p), [1, 5])
    return {"a": between(0, 9), "p": each(UNIT, 2)}


def pumps(m):
    rates = m.prior("rates", ppl.Gamma(3, rate=m.prior("b", ppl.Gamma(6, rate=3))), shape=2)
    m.observe("y", ppl.Poisson(rates * np.array([2.0, 4.0])), [5, 2])
    return {"b": between(0, 8), "rates": each(between(0, 10, 90), 2)}


def normal_inverse_gamma(m):
    v = m.prior("v", ppl.InverseGamma(8, scale=7))
    m.observe("y", ppl.Normal(m.prior("mu", ppl.Normal(0, variance=2 * v)), variance=v), Y)
    return {"v": between(0, 20, 400), "mu": between(-7, 7, 60)}


def counts_by_share(m):
    w = m.prior("w", ppl.Dirichlet((2 + m.prior("a", ppl.Gamma(3, rate=2))) * np.ones(2)), shape=(2, 2))
    m.observe("y", ppl.Multinomial([5, 6], p=w), [[1, 4], [6, 0]])
    return {"a": between(0, 9), "w": each(SHARES, 2)}


def partly_unobserved(m):
    rate = m.prior("rate", ppl.Gamma(4, rate=4), shape=2)
    m.observe("y", ppl.Poisson(rate[0]), [2, 1])
    m.prior("next", ppl.Bernoulli(logit=rate[0] - rate[1]))
    return {"rate": each(between(0, 6, 60), 2), "next": np.arange(2)}


def prior_only(m):
    m.prior("x", ppl.Normal(m.prior("z", ppl.Categorical(p=m.prior("w", ppl.Dirichlet([3, 2])))), 1))
    return {"w": SHARES, "z": np.arange(2), "x": between(-6, 7)}


def scaled_chance(m):
    m.observe("y", ppl.Binomial(6, p=0.1 + 0.7 * m.prior("p", ppl.Beta(2, 2))), [1, 5])
    return {"p": UNIT}


def rate_that_bounds(m):
    top = m.prior("top", ppl.Gamma(4, rate=2))
    m.observe("y", ppl.Poisson(top * m.prior("x", ppl.Uniform(0, top))), [1, 3])
    return {"top": between(0, 9, 600), "x": between(0, 3, 601)}


# Each model, with the methods to try and the unknowns that the automatic plan does not give to Gibbs.
BOTH, ALL = ("auto", "gibbs"), ("auto", "gibbs", "nuts", "metropolis", "slice")
MODELS = {
    mixture: ((*BOTH, "metropolis", {"z": "gibbs", ("w", "mu"): "nuts"}), {"w": "nuts", "mu": "nuts"}),
    many_components: (BOTH, {"s": "nuts"}),
    zero_inflation: (BOTH, {"p": "nuts", "rate": "nuts"}),
    occupancy: (BOTH, {"psi": "nuts", "p": "nuts"}),
    change_by_index: ((*BOTH, {"k": "metropolis"}), {}),
    two_changes: (["auto"], {}),
    continuous_change: (BOTH, {"at": "slice"}),
    hinge: (["auto"], {"at": "nuts"}),
    selection: (BOTH, {}),
    spike_and_slab: (BOTH, {"p": "nuts", "b": "nuts"}),
    markov_chain: (BOTH, {"stay": "nuts"}),
    network: (BOTH, {}),
    ising: (["auto", "metropolis"], {}),
    unknown_trials: (BOTH, {"n": "metropolis"}),
    thinned_count: (BOTH, {}),
    discrete_bound: (["auto"], {"x": "nuts"}),
    beta_binomial: (BOTH, {"a": "nuts"}),
    pumps: ((*ALL, {"b": "slice", "rates": "gibbs"}), {"b": "nuts"}),
    normal_inverse_gamma: (BOTH, {}),
    counts_by_share: ((*BOTH, "nuts"), {"a": "nuts"}),
    partly_unobserved: (["auto"], {}),
    prior_only: (["auto"], {}),
    scaled_chance: (["gibbs"], {"p": "nuts"}),
    rate_that_bounds: (["gibbs"], {"top": "nuts", "x": "nuts"}),
}


def on_grid(m, grids):
    """Every combination of the grids' points, and its posterior weight."""
    compiler = m._compiler()
    picks = np.indices([len(grids[name]) for name in compiler.priors]).reshape(len(grids), -1)
    points = np.hstack([grids[n].reshape(len(grids[n]), -1)[k] for n, k in zip(compiler.priors, picks, strict=True)])
    total = add_all(graph.reduce("sum", node, range(len(node.shape))) for node in compiler.addends())
    (function,) = build.compiled(build.values_program(compiler.layout, [total]))
    weights = np.exp(np.nan_to_num(map_rows(function, points.astype(float))[:, 0], nan=-np.inf))
    return points.astype(float), weights / weights.sum()


def largest_z(m, fit, points, weights):
    """Over every mean, variance and covariance, with errors from batch means."""
    draws = np.concatenate([fit[n].values.reshape(*fit[n].shape[:2], -1) for n in m._compiler().priors], -1)
    mean = weights @ points
    centred, size = draws - mean, len(mean)
    expected = np.append(np.zeros(size), ((points - mean).T * weights) @ (points - mean))
    products = (centred[..., None] * centred[..., None, :]).reshape(*draws.shape[:2], -1)
    batches = np.concatenate([centred, products], -1).reshape(80, -1, len(expected)).mean(1)
    errors = batches.std(0, ddof=1) / np.sqrt(80)
    assert (errors[:size] <= 0.06 * np.sqrt(expected[size :: size + 1]) + 1e-9).all(), "it does not mix"
    return np.max(abs(batches.mean(0) - expected) / (errors + 1e-9))


@pytest.mark.parametrize("declare", MODELS, ids=lambda declare: declare.__name__)
def test_every_plan_gives_the_posterior(declare):
    (methods, others), m = MODELS[declare], ppl.Model()
    grids = declare(m)
    grid = on_grid(m, grids)
    for method in methods:
        fit = m.fit(2000, seed=1, method=method, cores=1, check=False)
        assert largest_z(m, fit, *grid) < 4.5, fit.plan
    assert {name: m.plan().method_of(name) for name in grids} == dict.fromkeys(grids, "gibbs") | others


def declared(declare):
    declare(m := ppl.Model())
    return m


@pytest.mark.parametrize("declare", [pumps, zero_inflation])
def test_what_is_integrated_out_is_joint_with_the_rest_under_thinning(declare):
    grids = declare(m := ppl.Model())
    assert largest_z(m, m.fit(2000, thin=3, seed=1, cores=1), *on_grid(m, grids)) < 4.5


SCRIPT = """
import hashlib, runpy, sys
cases = runpy.run_path(sys.argv[1])
for name in ("mixture", "markov_chain", "selection"):
    m = cases["declared"](cases[name])
    for method in ("auto", "gibbs"):
        fit = m.fit(50, seed=1, method=method, cores=int(sys.argv[2]), check=False)
        print(fit.plan, [hashlib.sha1(fit[n].values.tobytes()).hexdigest() for n in m._compiler().priors])
"""


def test_draws_depend_on_neither_hashing_nor_cores():
    def output(k):
        command = [sys.executable, "-c", SCRIPT, __file__, k]
        return subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": k}, capture_output=True, check=True).stdout

    assert output("1") == output("2")
