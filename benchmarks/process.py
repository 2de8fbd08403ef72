"""Runs Python in a single-threaded subprocess."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from .posteriors import ROOT
from .protocol import BenchmarkError

THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
# With YNNPACK's fusions, a fit of correlated_items is over twice as slow and leaks tens of gigabytes.
XLA_FLAGS = "--xla_cpu_multi_thread_eigen=false --xla_cpu_experimental_ynn_fusion_type= intra_op_parallelism_threads=1"


def pin_to_one_core() -> None:
    """Subprocesses inherit the core."""
    if sys.platform != "linux":
        raise BenchmarkError("pinning to a core and reading peak memory need Linux")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def run_python(python: str | Path, *arguments: str, variables: dict[str, str], timeout: float | None) -> str:
    """The standard output. A timeout or an interrupt ends the process along with any that it started."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with subprocess.Popen(
        [python, *arguments],
        cwd=ROOT,
        env=inherited | dict.fromkeys(THREAD_COUNTS, "1") | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired as error:
            raise TimeoutError from error
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise BenchmarkError(f"a worker exited with status {process.returncode}\n{errors}".strip())
    return output
