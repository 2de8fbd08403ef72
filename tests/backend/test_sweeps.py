"""Geweke's joint test: with the data as one more unknown, a sweep must keep the joint that forward draws have."""

from dataclasses import replace

import numpy as np
import pytest

import ppl
from ppl.backend import assemble, chains


def hierarchy(draw):
    mu, tau = draw("mu", ppl.Normal(0, 1)), draw("tau", ppl.Gamma(5, rate=4))
    draw("y", ppl.Normal(draw("theta", ppl.Normal(mu, precision=tau)), 1.5))


def labels(draw):
    p, rate = draw("p", ppl.Beta(2, 3)), draw("rate", ppl.Gamma(4, rate=2))
    z = draw("z", ppl.Bernoulli(p=p))
    draw("y", ppl.Gamma(2, rate=rate * (1 + 2 * z)))


def counts(draw):
    n = draw("n", ppl.Poisson(draw("rate", ppl.Gamma(4, rate=2))))
    draw("y", ppl.Binomial(n, p=draw("p", ppl.Beta(3, 3))))


def features(values):
    x = np.stack(list(values), -1)
    return np.concatenate([x, (x[:, :, None] * x[:, None, :]).reshape(len(x), -1)], -1)


def largest_z(declare, method):
    m, forward, rng = ppl.Model(), {}, np.random.default_rng(1)

    def unknown(name, dist):
        x = m.prior(name, dist)
        # This keeps it from being drawn forward.
        m.potential(f"read {name}", 0 * x)
        return x

    declare(unknown)
    declare(lambda name, dist: forward.setdefault(name, dist.sample(400_000, seed=rng)))
    fit = m.fit(40_000, seed=1, method=method, cores=1, check=False)
    a, b = features(forward.values()), features(fit[name].values.ravel() for name in forward)
    a, b = (x.reshape(80, -1, x.shape[-1]).mean(1) for x in (a, b))
    return np.max(abs(a.mean(0) - b.mean(0)) / np.sqrt((a.var(0, ddof=1) + b.var(0, ddof=1)) / 80))


SHARED = {"mu": "metropolis", "tau": "gibbs", "theta": "metropolis", "y": "gibbs"}


@pytest.mark.parametrize(
    ("declare", "method"),
    [
        (hierarchy, SHARED),
        (hierarchy, {"mu": "gibbs", "theta": "nuts", "tau": "slice", "y": "gibbs"}),
        (hierarchy, {"y": "slice"}),
        (hierarchy, {"y": "gibbs"}),
        (labels, "gibbs"),
        (labels, {"y": "nuts"}),
        (labels, {"z": "metropolis", "y": "slice"}),
        (counts, "auto"),
        (counts, "gibbs"),
    ],
)
def test_a_sweep_keeps_the_joint(declare, method):
    assert largest_z(declare, method) < 4.5


def test_a_stale_density_is_caught(monkeypatch):
    blocks = chains.Blocks
    monkeypatch.setattr(chains, "Blocks", lambda *args: blocks(*args[:-1], False))
    assert largest_z(hierarchy, SHARED) > 4.5


def test_draws_in_the_wrong_order_are_caught(monkeypatch):
    dispatch = assemble.dispatch

    def reordered(*args):
        scheme = dispatch(*args)
        assert len(scheme.recovery) > 1
        return replace(scheme, recovery=scheme.recovery[::-1])

    def chain(draw):
        draw("y", ppl.Bernoulli(p=0.1 + 0.8 * draw("z", ppl.Bernoulli(p=0.5))))

    assert largest_z(chain, "auto") < 4.5
    monkeypatch.setattr(assemble, "dispatch", reordered)
    assert largest_z(chain, "auto") > 4.5
