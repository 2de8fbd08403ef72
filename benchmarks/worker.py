"""The measuring process: `python -m benchmarks.worker JOB_FILE MEASUREMENT_FILE`."""

import importlib
import importlib.metadata
import platform
import sys
from pathlib import Path
from time import perf_counter

from .protocol import Job, Measurement, Run, Sampler, receive, send

SLOW_FIT_SECONDS = 10
FIRST_FIT_SEED = 0


def measure(job: Job) -> Measurement:
    adapter = importlib.import_module(f"benchmarks.adapters.{job.adapter}_adapter")
    if job.target:
        adapter.declare(None, **job.options).sample(FIRST_FIT_SEED)

    start = perf_counter()
    sampler: Sampler = adapter.declare(job.target, **job.options)
    sampler.sample(FIRST_FIT_SEED)
    first_fit_seconds = perf_counter() - start
    compile_seconds = sampler.compile_seconds()

    runs = []
    for seed in job.seeds:
        start = perf_counter()
        draws = sampler.sample(seed)
        runs.append(Run(seed, perf_counter() - start, draws))
        if runs[-1].seconds > SLOW_FIT_SECONDS:
            break

    peak = peak_megabytes()
    versions = {package: version(package) for package in job.packages} | {"Python": platform.python_version()}
    return Measurement(first_fit_seconds, compile_seconds, peak, versions, runs)


def peak_megabytes() -> float:
    """This process's peak RSS. `getrusage` would not do: it starts from the parent's."""
    kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return int(kibibytes) * 1024 / 1e6


def version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "(from source)"


if __name__ == "__main__":
    request, answer = map(Path, sys.argv[1:])
    send(answer, measure(receive(request)))
