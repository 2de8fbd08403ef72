"""Loops that threads share, and blocks too long for warm-up to record."""

import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import fft, special, stats

import ppl
from ppl.backend import job
from ppl.backend.assemble import planned
from ppl.backend.samplers import read_method
from tests.backend.checks import assert_moments

SIDE, ROWS = 29, 60_000


def field(side=SIDE):
    """A periodic Gaussian field, whose posterior the Fourier transform gives."""
    m, y = ppl.Model(), np.random.default_rng(0).normal(size=(side,) * 3)
    x = m.prior("x", ppl.Normal(0, 1), shape=y.shape)
    m.potential("smooth", -0.5 * sum(((x - np.roll(x, 1, axis)) ** 2).sum() for axis in range(3)))
    m.observe("y", ppl.Normal(x, 0.5), y)
    m.derive("line", x[0, 0])
    waves = 2 - 2 * np.cos(2 * np.pi * np.arange(side) / side)
    precision = 5 + waves[:, None, None] + waves[:, None] + waves
    return m, fft.ifftn(4 * fft.fftn(y) / precision).real[0, 0], np.sqrt(np.mean(1 / precision))


def regression(order, groups):
    rng, m = np.random.default_rng(0), ppl.Model()
    group, x, y = order(rng.integers(groups, size=ROWS)), rng.normal(size=(ROWS, 7)), rng.integers(2, size=ROWS)
    logit = m.prior("a", ppl.Normal(0, 1), shape=groups)[group] + x @ m.prior("b", ppl.Normal(0, 1), shape=7)
    m.observe("y", ppl.Bernoulli(logit=logit), y)
    return m, group, x, y


def counts():
    m = ppl.Model()
    scale = m.prior("scale", ppl.HalfNormal(1))
    rate = m.prior("x", ppl.Normal(m.prior("mean", ppl.Normal(0, 2)), scale), shape=25_000)
    rng = np.random.default_rng(0)
    m.observe("y", ppl.Poisson(ppl.exp(rate)), rng.poisson(np.exp(rng.normal(2, 0.5, 25_000))))
    return m


@pytest.mark.parametrize("groups", [3, 500, 9000])
@pytest.mark.parametrize("order", [np.sort, np.asarray])
def test_the_density_and_gradient_of_many_rows(order, groups):
    (m, group, x, y), rng = regression(order, groups), np.random.default_rng(1)
    a, b = rng.normal(size=groups), rng.normal(size=7)
    compiler = m._compiler()
    (block,) = planned(compiler, read_method("nuts", compiler.priors)).target.blocks
    assert block.density.slabs > 1
    value, gradient = compiler.declared.caller()(np.r_[a, b])
    p = special.expit(a[group] + x @ b)
    assert value == pytest.approx(stats.bernoulli.logpmf(y, p).sum() + stats.norm.logpdf(np.r_[a, b]).sum(), rel=1e-11)
    np.testing.assert_allclose(gradient, np.r_[np.bincount(group, y - p, groups) - a, (y - p) @ x - b], atol=1e-8)


MODELS = {
    "a stencil": lambda: field()[0],
    "sorted groups": lambda: regression(np.sort, 3000)[0],
    "shuffled groups": lambda: regression(np.asarray, 50)[0],
    "standardised effects": counts,
}


@pytest.mark.parametrize("model", MODELS)
def test_draws_do_not_depend_on_cores(model):
    m = MODELS[model]()
    one, *others = (m.fit(3, chains=2, warmup=12, cores=cores, seed=1, check=False) for cores in (1, 3, 6))
    for other in others:
        for name in one:
            np.testing.assert_array_equal(other[name], one[name])


def test_a_long_block_gives_the_same_draws_on_an_executor_and_in_a_store(tmp_path):
    m, settings = counts(), {"chains": 2, "warmup": 140, "seed": 1, "check": False, "keep": "scale"}
    expected = m.fit(6, **settings)["scale"]
    with ThreadPoolExecutor(2) as executor:
        m.fit(3, executor=executor, store=tmp_path / "run", **settings)
    np.testing.assert_array_equal(m.fit(6, store=tmp_path / "run", **settings)["scale"], expected)


@pytest.mark.parametrize("method", ["nuts", "hmc"])
def test_a_long_field_has_its_posterior(method):
    m, mean, sd = field()
    fit = m.fit(700, chains=2, method=method, keep="line", seed=1, check=False)
    assert_moments(fit["line"], mean, sd)


def test_warm_up_keeps_no_draws_of_a_long_block():
    m, settings = field()[0], {"chains": 1, "method": "nuts", "keep": "line", "seed": 1, "check": False}
    m.fit(1, warmup=0, **settings)
    peaks = []
    for warmup in (100, 400):
        tracemalloc.start()
        m.fit(1, warmup=warmup, **settings)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 30 * 8 * SIDE**3


def test_a_quota_limits_the_cores(monkeypatch):
    monkeypatch.setattr(job, "_limits", lambda _: [(50_000, 100_000)])
    assert job.Settings.read(draws=1, chains=1, warmup=None, thin=1, seed=1, cores=None, progress=None).cores == 1


def test_two_processes_can_make_the_first_run_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    script = (
        "import ppl; m = ppl.Model(); m.observe('y', ppl.StudentT(4, m.prior('x', ppl.Normal(0, 1)), 1), [0.5, 2]); "
        "print(m.fit(seed=1)['x'].mean().item())"
    )

    def run(_):
        return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(run, range(2))
    later = run(None)
    assert first.stdout == second.stdout == later.stdout
    assert "compiling" in first.stderr
    assert "compiling" not in later.stderr
