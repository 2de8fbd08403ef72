"""A user's whole script, from its imports to a printed summary: `python -m benchmarks.script JOB_FILE`."""

import importlib
import sys
from pathlib import Path

from . import posteriors
from .protocol import Job, receive

if __name__ == "__main__":
    job: Job = receive(Path(sys.argv[1]))
    assert job.target
    if job.adapter == "ppl":
        print(posteriors.registry()[job.target.posterior].model().fit(seed=1).summary())
    else:
        adapter = importlib.import_module(f"benchmarks.adapters.{job.adapter}_adapter")
        # A peer is spared its diagnostics.
        for name, draws in adapter.declare(job.target, **job.options).sample(1).items():
            print(name, draws.mean(axis=(0, 1)), draws.std(axis=(0, 1)))
