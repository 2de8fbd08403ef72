"""Runs each measurement in a fresh single-threaded process with a controlled compiler cache."""

import shutil
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from . import posteriors
from .environment import PEER_PYTHON
from .process import XLA_FLAGS, run_python
from .protocol import DRAWS, Job, Measurement, Refusal, RefusedError, Target, receive, send
from .tools import NUTS_DRAWS, PPL, Library, Tool

IMPORT_REPEATS = 7
TIME_IMPORT = "from time import perf_counter as now; start = now(); import ppl; print(now() - start)"
COMPILE_REST = "import benchmarks.adapters.ppl_adapter as adapter; adapter.compile_other_kernels()"
TIME_PLAN = "import sys, benchmarks.adapters.ppl_adapter as adapter; print(adapter.plan_seconds(sys.argv[1]))"


def _job(tool: Tool, name: str, form: str, seeds: list[int]) -> Job:
    variables = tuple(posteriors.reference(name)["variables"])
    target = Target(name, form, posteriors.registry()[name].data, variables, NUTS_DRAWS.get(name, DRAWS))
    return Job(tool.library.name, tool.options, tool.library.packages, target, tuple(seeds))


@dataclass(frozen=True)
class Runner:
    """Gives every worker a disk cache that has seen the tiny model and nothing else.

    So no library pays for its generic code, and none finds the benchmarked model already compiled.
    """

    scratch: Path

    @property
    def _cache(self) -> Path:
        return self.scratch / "cache"

    def cold_start(self, library: Library) -> Measurement:
        """Fit the tiny model on an empty cache, which is kept for the library's later workers."""
        shutil.rmtree(self._cache, ignore_errors=True)
        self._cache.mkdir()
        self._python(library, "-c", f"import benchmarks.adapters.{library.name}_adapter")  # Writes bytecode.
        measurement = self._work(library, Job(library.name, {}, library.packages), timeout=None)
        if library is PPL:
            self._python(PPL, "-c", COMPILE_REST)
        self._cache.rename(self.scratch / library.name)
        return measurement

    def measure(self, tool: Tool, name: str, form: str, seeds: list[int], timeout: float) -> Measurement:
        return self.run(tool.library, _job(tool, name, form, seeds), timeout)

    def script_seconds(self, tool: Tool, name: str, form: str) -> float:
        """From the start of a process to its end."""
        self._restore_cache(tool.library)
        send(request := self.scratch / "job", _job(tool, name, form, []))
        began = perf_counter()
        self._python(tool.library, "-m", "benchmarks.script", str(request))
        return perf_counter() - began

    def run(self, library: Library, job: Job, timeout: float) -> Measurement:
        """A job for any adapter that shares the library's environment and cache."""
        self._restore_cache(library)
        return self._work(library, job, timeout)

    def import_seconds(self) -> float:
        return statistics.median(float(self._python(PPL, "-c", TIME_IMPORT)) for _ in range(IMPORT_REPEATS))

    def plan_seconds(self, name: str, timeout: float) -> float:
        """Timed in a process of its own, so that planning and the first fit find none of each other's SymPy cache."""
        self._restore_cache(PPL)
        return float(self._python(PPL, "-c", TIME_PLAN, name, timeout=timeout))

    def _restore_cache(self, library: Library) -> None:
        shutil.rmtree(self._cache, ignore_errors=True)
        shutil.copytree(self.scratch / library.name, self._cache)

    def _work(self, library: Library, job: Job, timeout: float | None) -> Measurement:
        request, answer = self.scratch / "job", self.scratch / "measurement"
        send(request, job)
        self._python(library, "-m", "benchmarks.worker", str(request), str(answer), timeout=timeout)
        measurement: Measurement | Refusal = receive(answer)
        if isinstance(measurement, Refusal):
            raise RefusedError(measurement.reason)
        return measurement

    def _python(self, library: Library, *arguments: str, timeout: float | None = None) -> str:
        variables = {
            "XLA_FLAGS": XLA_FLAGS,
            "JAX_PLATFORMS": "cpu",
            "JAX_ENABLE_COMPILATION_CACHE": "false",
            "NUMBA_CACHE_DIR": str(self._cache / "numba"),
            "PYTENSOR_FLAGS": f"base_compiledir={self._cache / 'pytensor'}",
            "STAN_CACHE_DIR": str(self._cache / "stan"),
            "TMPDIR": str(self.scratch),
        }
        python = PEER_PYTHON if library.needs_peers else sys.executable
        return run_python(python, *arguments, variables=variables, timeout=timeout)
