"""Workers give the very draws of one process, and losing one loses nothing."""

import multiprocessing
import os
import pickle
import signal
import threading
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import xarray
from distributed import Client

import ppl
from ppl.backend import remote

QUICK = {"draws": 40, "chains": 2, "seed": 1, "check": False}


class Wire(Executor):
    """It runs each task at once, on copies, and keeps the size of what was sent."""

    def __init__(self):
        self.sizes = []

    def submit(self, function, *arguments):
        self.sizes.append(len(sent := pickle.dumps((function, arguments))))
        function, arguments = pickle.loads(sent)
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(lambda: pickle.loads(pickle.dumps(function(*arguments))))


def mixed():
    """Standardised effects, a correlated pair, and an unused column that cannot be pickled."""
    m, rng = ppl.Model(), np.random.default_rng(0)
    d = m.table(
        {"g": list("aabbcc") * 3, "x": 5 + rng.normal(size=18), "y": rng.poisson(3, 18), "z": [threading.Lock()] * 18}
    )
    effect = m.prior("effect", ppl.Normal(0, m.prior("sd", ppl.HalfNormal(1))), dims=d.group("g"))
    line = m.prior("a", ppl.Normal(0, 2)) + m.prior("b", ppl.Normal(0, 1)) * d["x"]
    m.observe("y", ppl.Poisson(ppl.exp(line + effect[d.group("g")])), d["y"])
    return m


def assert_same(found, expected):
    for name in ("posterior", "sample_stats"):
        xarray.testing.assert_equal(*(fit.to_datatree()[name].to_dataset() for fit in (found, expected)))
    assert (found.kernels, found.failed_solves) == (expected.kernels, expected.failed_solves)


@pytest.mark.parametrize(
    "method",
    [
        *("auto", "nuts", "hmc", "lookahead", "metropolis", "slice", "advi"),
        *(ppl.Ensemble(walkers=16), ppl.Population(size=5), ppl.SMC(particles=100)),
        {"a": ppl.Metropolis(proposal=lambda x: ppl.Normal(x, 0.3)), "b": "slice"},
        {"a": ppl.Conditional(lambda state, rng: {"a": rng.normal(1 - state["b"], 0.1)})},
    ],
    ids=lambda method: type(method).__name__ if not isinstance(method, str) else method,
)
def test_a_snapshot_is_all_that_a_chain_needs(method, monkeypatch):
    monkeypatch.setattr(remote, "_GROWTH", 0)  # every round is then a task of its own
    m = mixed()
    assert_same(m.fit(method=method, executor=Wire(), **QUICK), m.fit(method=method, **QUICK))


def test_discrete_unknowns_and_failed_solves_travel():
    m = ppl.Model()
    rate, count = m.prior("rate", ppl.Normal(0, 1)), m.prior("count", ppl.Poisson(2))
    path = ppl.ode(lambda t, y: [rate * y[0] ** 2], [1.0], [1.0], max_steps=200)
    m.observe("y", ppl.Cauchy(path[0, 0], 1 + count), 3.0)
    expected = m.fit(**QUICK)
    assert expected.failed_solves.warmup
    assert_same(m.fit(executor=Wire(), **QUICK), expected)


def test_data_are_sent_once():
    m, wire = ppl.Model(), Wire()
    m.observe("y", ppl.Cauchy(m.prior("mu", ppl.Normal(0, 1)), 1), np.random.default_rng(5).normal(size=20_000))
    m.fit(executor=wire, **QUICK)
    assert sum(size > 160_000 for size in wire.sizes) <= QUICK["chains"] and sorted(wire.sizes)[-3] < 5000


def test_what_cannot_be_sent_is_named():
    lock = threading.Lock()
    with pytest.raises(ppl.ModelError, match=r"cannot be sent.*lock"):
        ppl.sample(lambda x: -x @ x + lock.locked(), [0.0], executor=Wire())
    with pytest.raises(ppl.ModelError, match="executor must be"):
        mixed().fit(executor=4)


def dying(marker):
    """A closure that kills the first worker to have called it 300 times."""
    home, count = os.getpid(), [0]

    def density(x):
        count[0] += 1
        if os.getpid() != home and count[0] > 300 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return -0.5 * x @ x

    return density


def test_processes_pass_on_errors_and_a_broken_pool_loses_nothing(tmp_path):
    def failing(x, home=os.getpid()):  # noqa: B008
        return -x @ x if os.getpid() == home else 1 / 0

    density = dying(tmp_path / "killed")
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn")) as pool:
        assert_same(mixed().fit(executor=pool, store=tmp_path / "run", **QUICK), mixed().fit(**QUICK))
        with pytest.raises(ZeroDivisionError, match="at the point"):
            ppl.sample(failing, [0.0], executor=pool)
        with pytest.warns(UserWarning, match="executor broke"):
            found = ppl.sample(density, [0.0, 1.0], executor=pool, **QUICK)
    assert_same(found, ppl.sample(density, [0.0, 1.0], **QUICK))


def test_a_dask_cluster_goes_on_when_a_worker_is_killed(tmp_path):
    density, options = dying(tmp_path / "killed"), QUICK | {"method": ppl.Ensemble(walkers=8)}
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        found = ppl.sample(density, [0.0, 1.0], executor=client, **options)
    assert (tmp_path / "killed").exists()
    assert_same(found, ppl.sample(density, [0.0, 1.0], **options))
