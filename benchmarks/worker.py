"""The measuring process: `python -m benchmarks.worker JOB_FILE MEASUREMENT_FILE`."""

import importlib
import importlib.metadata
import platform
import sys
from dataclasses import replace
from pathlib import Path
from time import perf_counter

from .protocol import Job, Measurement, Refusal, RefusedError, Run, Sampler, receive, send

SLOW_FIT_SECONDS = 5
FIRST_FIT_SEED = 0


def measure(job: Job) -> Measurement:
    adapter = importlib.import_module(f"benchmarks.adapters.{job.adapter}_adapter")
    if job.target:
        adapter.declare(None, **job.options).sample(FIRST_FIT_SEED)

    start = perf_counter()
    sampler: Sampler = adapter.declare(job.target, **job.options)
    first = timed(sampler, job.seeds[0] if job.seeds else FIRST_FIT_SEED)
    first_fit_seconds = perf_counter() - start
    compile_seconds = sampler.compile_seconds()

    # A slow fit is not repeated: less its compiling, the first one stands for the repeat.
    first = replace(first, seconds=first.seconds - (compile_seconds or 0))
    runs = [first] if first.seconds > SLOW_FIT_SECONDS else [timed(sampler, seed) for seed in job.seeds]

    peak = sampler.peak_megabytes()
    versions = {package: version(package) for package in job.packages} | {"Python": platform.python_version()}
    if hasattr(adapter, "versions"):
        versions = adapter.versions()
    return Measurement(first_fit_seconds, compile_seconds, peak, versions, runs)


def timed(sampler: Sampler, seed: int) -> Run:
    start = perf_counter()
    draws = sampler.sample(seed)
    return Run(seed, perf_counter() - start - sampler.untimed_seconds(), draws)


def version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "(from source)"


if __name__ == "__main__":
    request, answer = map(Path, sys.argv[1:])
    try:
        send(answer, measure(receive(request)))
    except RefusedError as error:
        send(answer, Refusal(str(error)))
