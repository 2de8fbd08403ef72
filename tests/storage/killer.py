"""`python killer.py FOLDER KILLS` kills stored runs at random moments, resumes them, and prints what it saw as JSON.

Each try is a fork of this process, so none spends its short life on imports.
"""

import collections
import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

import ppl
from ppl.storage import checkpoints, streaming  # noqa: F401

METHODS = ["auto", ppl.Ensemble(walkers=8), "nuts", {"mu": "lookahead", "s": "slice"}]


def main(folder, wanted):
    # Much of each run is then spent in writing, where a kill can do most harm.
    checkpoints._SECONDS, checkpoints._SHARE = 0.01, 1
    m, rng, seen = ppl.Model(), np.random.default_rng(0), collections.Counter()
    mean, scale = m.prior("mu", ppl.Normal(0, 1), shape=3), m.prior("s", ppl.HalfNormal(1))
    m.observe("y", ppl.StudentT(4, mean, scale), rng.normal(size=(1000, 3)))
    while seen["kills"] < wanted or seen["runs"] < len(METHODS):
        store = folder / str(seen["runs"])
        options = {"draws": 600, "seed": seen["runs"], "method": METHODS[seen["runs"] % len(METHODS)], "check": False}
        expected, patience, status = m.fit(**options), 0.1, None
        while status != 0:
            if not (child := os.fork()):
                m.fit(**options, store=store, cores=1)
                os._exit(0)
            time.sleep(rng.uniform(0, patience := 1.1 * patience))
            os.kill(child, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            assert status in (0, -signal.SIGKILL)
            seen["kills"] += status != 0
            seen[state(store, expected)] += status != 0
        found = m.fit(**options, store=store)
        assert not found.interrupted and found.kernels == expected.kernels and found.warmup == expected.warmup
        for name in ("posterior", "sample_stats"):
            assert found.to_datatree()[name].to_dataset().equals(expected.to_datatree()[name].to_dataset())
        seen["runs"] += 1
    print(json.dumps(seen))


def state(store, expected):
    if not store.exists():
        return "absent"
    try:
        found = ppl.load(store)
    except ppl.ModelError as error:
        assert "no draws yet" in str(error), error
        return "warming up"
    assert all(np.isin(a, b).all() for a, b in zip(found["s"].values, expected["s"].values, strict=True))
    assert found.interrupted or found["s"].shape == expected["s"].shape
    return "sampling"


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
