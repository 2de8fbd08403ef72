"""Runs the toolbox's jobs, filling each library's compiler cache when it is first needed."""

from dataclasses import dataclass, field
from typing import Any

from ..protocol import BenchmarkError, Job, Measurement, Target
from ..report import progress
from ..runner import Runner
from ..tools import Library


@dataclass(frozen=True)
class Bench:
    runner: Runner
    seeds: tuple[int, ...]
    timeout: float
    cold_starts: dict[Library, Measurement] = field(default_factory=dict)

    def measure(self, library: Library, target: Target, adapter: str = "", **options: Any) -> Measurement | None:
        """By default with the library's own adapter. A worker that fails is reported, and gives None."""
        if library not in self.cold_starts:
            progress(f"filling the compiler cache of {library.name}")
            self.cold_starts[library] = self.runner.cold_start(library)
        job = Job(adapter or library.name, options, library.packages, target, self.seeds)
        progress(f"{target.posterior:19} {job.adapter:17} {options}")
        try:
            return self.runner.run(library, job, self.timeout)
        except (BenchmarkError, TimeoutError) as error:
            progress(str(error) or "timed out")
            return None
