"""CmdStan, built for this processor and driven through its command line. The programs are in `stan/`.

A fit is charged the time that CmdStan reports for warm-up and sampling, which leaves out starting and reading files.
That time includes writing draws as text, so a repeat fit is timed on a second run of the same chains that writes none.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from .. import posteriors
from ..environment import STAN_PROGRAMS, find_cmdstan
from ..memory import peak_megabytes
from ..protocol import CHAINS, DRAWS, BenchmarkError, Draws, Sampler, Target
from .inputs import STARTS, TINY_GROUPS, tiny_data
from .stopwatch import Stopwatch

BUILD = (
    "O=3",
    "CXXFLAGS_OPTIM=-march=native",
    "STAN_NO_RANGE_CHECKS=true",
    "PRECOMPILED_HEADERS=true",
    "STANCFLAGS=--O1",
    # Names our own main object and header. Those that come with CmdStan align Eigen's arrays for older processors.
    "STAN_FLAGS=_native",
)
POLL_SECONDS = 0.01


def declare(target: Target | None, metric: str = "diag_e") -> Sampler:
    name, variables = (target.posterior, target.variables) if target else ("tiny", ("slope",))
    length = target.draws if target else DRAWS
    program = _compile(name)
    inputs = _write_inputs(program.parent, target)
    stopwatch, peaks = Stopwatch(), list[float]()

    def run(seed: int, thin: int) -> list[str]:
        """The text that each chain writes."""
        method = f"sample num_samples={length} thin={thin} algorithm=hmc metric={metric} random seed={seed}".split()
        return [_chain([str(program), f"id={chain + 1}", *inputs, *method], peaks) for chain in range(CHAINS)]

    def sample(seed: int) -> Draws:
        is_repeat = bool(peaks)
        with stopwatch:
            outputs = run(seed, thin=1)
            stopwatch.charged = sum(map(_seconds, run(seed, thin=length) if is_repeat else outputs))
            return _read(outputs, variables)

    return Sampler(sample, untimed_seconds=lambda: stopwatch.uncharged, peak_megabytes=lambda: max(peaks))


def versions() -> dict[str, str]:
    banner = subprocess.run([_home() / "bin" / "stanc", "--version"], capture_output=True, text=True, check=True)
    return {"CmdStan": banner.stdout.split()[1].removeprefix("v")}


def _home() -> Path:
    home = find_cmdstan()
    if home is None:
        raise BenchmarkError("CmdStan is not installed")
    return home


def _compile(name: str) -> Path:
    """The executable, in the runner's cache. The first one on a machine also builds CmdStan's main and header."""
    program = Path(os.environ["STAN_CACHE_DIR"]) / name / name
    if program.exists():
        return program
    program.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(STAN_PROGRAMS / f"{name}.stan", program.parent)
    # conda-forge puts CmdStan beside the make and the compiler that its libraries need.
    home = _home()
    compilers = [f"CXX={path}" for path in home.parent.glob("*-conda-*-g++")]
    make = shutil.which("make", path=home.parent) or "make"
    built = subprocess.run([make, *BUILD, *compilers, program], cwd=home, capture_output=True, text=True, check=False)
    if built.returncode:
        raise BenchmarkError(f"{built.stderr}\nCmdStan could not compile {name}.stan")
    return program


def _write_inputs(folder: Path, target: Target | None) -> list[str]:
    """Write the data and any starting values, and return the arguments that load them."""
    if target is None:
        d = tiny_data()
        data = vars(d) | {"rows": len(d.y), "groups": TINY_GROUPS, "group": d.group + 1}
    else:
        data = vars(posteriors.catalogue().load(target.data))
    (folder / "data.json").write_text(json.dumps(data, default=np.ndarray.tolist))
    arguments = ["data", f"file={folder / 'data.json'}"]
    if target and target.posterior in STARTS:
        (folder / "start.json").write_text(json.dumps(STARTS[target.posterior]))
        arguments.append(f"init={folder / 'start.json'}")
    return arguments


def _chain(command: list[str], peaks: list[float]) -> str:
    """Run a chain, add its peak memory to `peaks`, and return its CSV."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        output, peak = Path(scratch) / "draws.csv", 0.0
        with subprocess.Popen([*command, "output", f"file={output}", "refresh=0"], stdout=log, stderr=log) as process:
            while process.poll() is None:
                # Linux forgets a process's peak as it ends, which it may do at any moment.
                with suppress(IndexError, OSError):
                    peak = peak_megabytes(process.pid)
                time.sleep(POLL_SECONDS)
        if process.returncode:
            log.seek(0)
            raise BenchmarkError(f"CmdStan failed: {' '.join(log.read().split()[-60:])}")
        peaks.append(peak)
        return output.read_text()


def _seconds(output: str) -> float:
    return float(re.findall(r"(\S+) seconds \(Total\)", output)[0])


def _read(outputs: list[str], variables: tuple[str, ...]) -> Draws:
    tables = [[line for line in output.splitlines() if line and not line.startswith("#")] for output in outputs]
    draws = np.stack([np.loadtxt(table[1:], delimiter=",") for table in tables])
    labels = [label.split(".") for label in tables[0][0].split(",")]
    # Stan lists a matrix by columns, and the references list it by rows.
    order = sorted(range(len(labels)), key=lambda column: [int(index) for index in labels[column][1:]])
    return {name: draws[..., [column for column in order if labels[column][0] == name]] for name in variables}
