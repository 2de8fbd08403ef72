"""Time prediction, log likelihoods and summaries beside PyMC, each in its own process, and print a Markdown table."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from ..environment import PEER_PYTHON, ensure_peers
from ..markdown import number, table
from ..process import pin_to_one_core, run_python
from ..protocol import BenchmarkError
from .cases import NEW_ROWS, PARAMETERS, Timing

BESIDE_PYMC = {
    "predict": "Predict `radon`, 4,000 draws",
    "likelihood": "Log likelihood of `radon`, 4,000 draws",
    "predict-new": f"Predict {NEW_ROWS:,} new rows, 1,000 draws",
    "likelihood-new": f"Log likelihood of {NEW_ROWS:,} new rows, 1,000 draws",
}
TASKS = BESIDE_PYMC | {
    "summary": f"Summary of {PARAMETERS:,} parameters, 4,000 draws",
    "loo": f"LOO of {NEW_ROWS:,} rows, 1,000 draws",
}
COLUMNS = [
    "Task",
    *(f"{call}: {column}" for call in ("First", "Again") for column in ("ppl (s)", "PyMC (s)", "ratio")),
    *(f"{whose} (MB)" for whose in ("Answer", "ppl", "PyMC")),
]
NOTE = (
    "Before the first call each library has done the task for a tiny model only, so that call includes compiling. "
    "PyMC is given ppl's draws, and its rows as indices. Memory is the rise in the peak during the first call."
)


def measure(library: str, task: str, scratch: Path) -> Timing:
    python = PEER_PYTHON if library == "pymc" else sys.executable
    arguments = ("-m", f"benchmarks.workflow.with_{library}", task, str(scratch / "draws.npz"))
    variables = {"PYTENSOR_FLAGS": f"base_compiledir={scratch / task}"}
    timing = Timing(**json.loads(run_python(python, *arguments, variables=variables, timeout=None).splitlines()[-1]))
    print(task, library, timing, file=sys.stderr, flush=True)
    return timing


def times(own: float | None, peer: float | None) -> list[float | None]:
    return [own, peer, peer / own if own and peer else None]


def row(task: str, scratch: Path, *, alone: bool) -> list[str]:
    own = measure("ppl", task, scratch)
    first = second = memory = None
    if task in BESIDE_PYMC and not alone:
        peer = measure("pymc", task, scratch)
        if max(abs(own.mean - peer.mean), abs(own.sd - peer.sd)) > 0.01 * peer.sd:
            raise BenchmarkError(f"the answers to {task} differ: ppl gave {own}, and PyMC {peer}")
        first, second, memory = peer.first, peer.second, peer.megabytes
    cells = [*times(own.first, first), *times(own.second, second), own.answer_megabytes, own.megabytes, memory]
    return [TASKS[task], *map(number, cells)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workflow", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS), help="default: all")
    parser.add_argument("--alone", action="store_true", help="leave PyMC out")
    parser.add_argument("--peer-python", help="the interpreter for a new environment of the peers")
    args = parser.parse_args()
    if not args.alone:
        ensure_peers(args.peer_python)
    pin_to_one_core()
    with tempfile.TemporaryDirectory() as scratch:
        rows = [row(task, Path(scratch), alone=args.alone) for task in args.tasks]
    print(table("After the fit, on one core", COLUMNS, rows), NOTE, sep="\n\n")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
