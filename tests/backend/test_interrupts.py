"""Ctrl-C gives the draws that were finished, and only those."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import ppl

METHODS = ["auto", "nuts", "hmc", "lookahead", "metropolis", "slice", ppl.Ensemble(walkers=8), ppl.Population(size=5)]


def boxed(draws, most=np.inf, **options):
    """A fit whose density is interrupted at its call number `most`, and how many calls it made."""
    calls = itertools.count()

    def density(x):
        if next(calls) == most:
            raise KeyboardInterrupt
        return -0.5 * x @ x

    return ppl.sample(density, [0.1, 0.2], grad=lambda x: -x, draws=draws, seed=1, **options), next(calls)


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_the_draws_so_far_are_those_of_a_shorter_run(method, monkeypatch):
    monkeypatch.setattr("ppl.backend.local._CHUNK_SECONDS", 1e-4)
    first, last = (boxed(draws, method=method, check=False)[1] for draws in (1, 400))
    with pytest.warns(ppl.ConvergenceWarning, match="stopped early"):
        fit, _ = boxed(400, (first + last) // 2, method=method)
    assert fit.interrupted and "stopped early" in fit.warnings[0] and 0 < (made := fit["x"].shape[1]) < 400
    assert np.array_equal(fit["x"], boxed(made, method=method, check=False)[0]["x"])
    with pytest.raises(KeyboardInterrupt):
        boxed(400, first // 2, method=method)


def test_an_interrupted_store_opens_and_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr("ppl.backend.local._CHUNK_SECONDS", 1e-4)
    (_, first), (expected, last) = (boxed(draws, check=False) for draws in (1, 2000))
    fit, _ = boxed(2000, (first + last) // 2, store=tmp_path, check=False)
    loaded = ppl.load(tmp_path)
    assert fit.interrupted and loaded.interrupted and np.array_equal(loaded["x"], fit["x"])
    whole, _ = boxed(2000, store=tmp_path, check=False)
    assert np.array_equal(whole["x"], expected["x"]) and not whole.interrupted and not ppl.load(tmp_path).interrupted


SIGNALLED = """
import os, signal, sys, threading, numpy as np, ppl
from ppl.backend.chains import Chains
signal.signal(signal.SIGINT, signal.default_int_handler)
m = ppl.Model()
m.observe("y", ppl.StudentT(4, m.prior("mu", ppl.Normal(0, 1)), 1), np.linspace(0, 1, 100_000))
options = dict(seed=1, check=False, cores=int(sys.argv[1]), warmup=0, init={"mu": 0.5})
options["method"] = ppl.HMC(steps=int(sys.argv[2]), step_size=1e-3)
advance, calls, timers = Chains.advance, [], []

def counted(*arguments):
    calls.append(1)
    if len(calls) == int(sys.argv[3]):
        timers.append(threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)))
        timers[0].start()
    advance(*arguments)

Chains.advance = counted
try:
    fit = m.fit(10**6, **options)
    print(fit.interrupted, np.array_equal(fit["mu"], m.fit(fit["mu"].shape[1], **options)["mu"]), end=" ")
except KeyboardInterrupt:
    print("raised", end=" ")
timers[0].join()
print(threading.active_count())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("cores", "steps", "chunk", "expected"),
    # One draw of a million steps would take minutes.
    [(1, 3, 10, "True True 1"), (2, 3, 10, "True True 1"), (1, 10**6, 1, "raised 1")],
)
def test_a_signal_stops_compiled_chains_and_leaves_no_thread(cores, steps, chunk, expected):
    command = [sys.executable, "-c", SIGNALLED, *map(str, (cores, steps, chunk))]
    result = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert result.stdout.strip() == expected, result.stderr
