"""JAGS with its glm module, driven through its command line.

A fit is timed from initialising to the last sweep. Starting the program, compiling and passing text files
count only towards the first fit, since a binding such as rjags would not repeat them.
"""

import subprocess
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from ..memory import peak_megabytes
from ..protocol import CHAINS, DRAWS, BenchmarkError, Draws, Sampler, Target
from . import jags_models
from .inputs import peer_model

WARMUP = 1000
PADDING = " " * 16384
"""JAGS reads a pipe in whole blocks, so this pushes the last command through."""


class Console:
    """A running JAGS."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, process.stdout

    def run(self, *commands: str) -> None:
        """Return when the commands are done. JAGS has no echo, so the reply to a last command marks their end."""
        print(*commands, "list modules", PADDING, sep="\n", file=self._input, flush=True)
        log = ""
        for line in self._output:
            if "Modules:" in line:
                if "error" not in log.lower():
                    return
                break
            log += line
        raise BenchmarkError(f"JAGS failed: {' '.join(log.split())}")


def declare(target: Target | None) -> Sampler:
    program: jags_models.Program = peer_model(jags_models, target)()
    variables = target.variables if target else ("slope",)
    last: dict[str, float] = {}

    def sample(seed: int) -> Draws:
        start = perf_counter()
        with tempfile.TemporaryDirectory() as scratch, _start(Path(scratch)) as process:
            folder, console = Path(scratch), Console(process)
            console.run("load glm", *_write_inputs(folder, program, seed))
            compiled = perf_counter()
            console.run(
                "initialize",
                f"adapt {WARMUP}, by(0)",
                *(f"monitor {name}, thin({program.thin})" for name in variables),
                f"update {DRAWS * program.thin}, by(0)",
            )
            fit_seconds = perf_counter() - compiled
            last["peak"] = peak_megabytes(process.pid)
            console.run("coda *")
            draws = _read_coda(folder, variables)
        last["untimed"] = perf_counter() - start - fit_seconds
        return draws

    return Sampler(sample, untimed_seconds=lambda: last["untimed"], peak_megabytes=lambda: last["peak"])


def versions() -> dict[str, str]:
    banner = subprocess.run(["jags"], input="exit\n", capture_output=True, text=True, check=True).stdout
    return {"JAGS": banner.partition("JAGS")[2].split()[0]}


def _start(folder: Path) -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    return subprocess.Popen(["jags"], cwd=folder, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True)


def _write_inputs(folder: Path, program: jags_models.Program, seed: int) -> list[str]:
    """Write the model, its data and each chain's seed, and return the commands that load them."""
    (folder / "model.bug").write_text(f"model {{{program.code}}}\n")
    (folder / "data.R").write_text("".join(_dump(name, values) for name, values in program.data.items()))
    commands = ['model in "model.bug"', 'data in "data.R"', f"compile, nchains({CHAINS})"]
    for chain in range(1, CHAINS + 1):
        state = f'".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- {CHAINS * seed + chain}\n'
        (folder / f"chain{chain}.R").write_text(state)
        commands.append(f'parameters in "chain{chain}.R", chain({chain})')
    return commands


def _dump(name: str, values: Any) -> str:
    """An array in R's dump format, with None as a missing value."""
    array = np.asarray(values, dtype=float)
    elements = ", ".join("NA" if np.isnan(x) else repr(x) for x in array.ravel(order="F").tolist())
    return f'"{name}" <- structure(c({elements}), .Dim = c({", ".join(map(str, array.shape))}))\n'


def _read_coda(folder: Path, variables: tuple[str, ...]) -> Draws:
    owners = np.array(
        [line.split()[0].partition("[")[0] for line in (folder / "CODAindex.txt").read_text().splitlines()]
    )
    chains = [np.loadtxt(folder / f"CODAchain{chain}.txt", usecols=1) for chain in range(1, CHAINS + 1)]
    draws = np.reshape(chains, (CHAINS, len(owners), DRAWS)).swapaxes(1, 2)
    return {name: draws[..., owners == name] for name in variables}
