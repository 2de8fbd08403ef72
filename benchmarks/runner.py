"""Runs each measurement in a fresh single-threaded process with a controlled compiler cache."""

import os
import shutil
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from . import posteriors
from .environment import PEER_PYTHON
from .protocol import BenchmarkError, Job, Measurement, Target, receive, send
from .tools import PPL, Library, Tool

IMPORT_REPEATS = 7
TIME_IMPORT = "from time import perf_counter as now; start = now(); import ppl; print(now() - start)"
THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


@dataclass(frozen=True)
class Runner:
    """Gives every worker a disk cache that has seen the tiny model and nothing else.

    So no library pays for its generic code, and none finds the benchmarked model already compiled.
    """

    scratch: Path
    timeout: float

    @property
    def _cache(self) -> Path:
        return self.scratch / "cache"

    def cold_start(self, library: Library) -> Measurement:
        """Fit the tiny model on an empty cache, which is kept for the library's later workers."""
        shutil.rmtree(self._cache, ignore_errors=True)
        self._cache.mkdir()
        self._python(library, "-c", f"import benchmarks.adapters.{library.name}_adapter")  # Writes bytecode.
        measurement = self._work(library, Job(library.name, {}, library.packages), timeout=None)
        self._cache.rename(self.scratch / library.name)
        return measurement

    def measure(self, tool: Tool, name: str, form: str, seeds: list[int]) -> Measurement:
        library = tool.library
        shutil.rmtree(self._cache, ignore_errors=True)
        shutil.copytree(self.scratch / library.name, self._cache)
        target = Target(form, posteriors.registry()[name].data, tuple(posteriors.reference(name)["variables"]))
        job = Job(library.name, tool.options, library.packages, target, tuple(seeds))
        return self._work(library, job, self.timeout)

    def import_seconds(self) -> float:
        return statistics.median(float(self._python(PPL, "-c", TIME_IMPORT)) for _ in range(IMPORT_REPEATS))

    def _work(self, library: Library, job: Job, timeout: float | None) -> Measurement:
        request, answer = self.scratch / "job", self.scratch / "measurement"
        send(request, job)
        self._python(library, "-m", "benchmarks.worker", str(request), str(answer), timeout=timeout)
        measurement: Measurement = receive(answer)
        return measurement

    def _python(self, library: Library, *arguments: str, timeout: float | None = None) -> str:
        try:
            process = subprocess.run(
                [sys.executable if library is PPL else PEER_PYTHON, *arguments],
                cwd=posteriors.ROOT,
                env=self._variables(),
                capture_output=True,
                text=True,
                timeout=timeout,
                check=False,
            )
        except subprocess.TimeoutExpired as error:
            raise TimeoutError from error
        if process.returncode:
            message = f"{library.name} exited with status {process.returncode}\n{process.stderr}"
            raise BenchmarkError(message.strip())
        return process.stdout

    def _variables(self) -> dict[str, str]:
        return {
            **{name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"},
            **dict.fromkeys(THREAD_COUNTS, "1"),
            "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
            "JAX_PLATFORMS": "cpu",
            "JAX_ENABLE_COMPILATION_CACHE": "false",
            "NUMBA_CACHE_DIR": str(self._cache / "numba"),
            "PYTENSOR_FLAGS": f"base_compiledir={self._cache / 'pytensor'}",
        }
