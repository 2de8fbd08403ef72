"""Measure large runs, each in its own process, and print Markdown tables."""

import argparse
import os
import sys

from ..environment import PEER_PYTHON, ensure_peers
from ..markdown import number, table
from ..process import XLA_FLAGS, pin_to_one_core, run_python
from ..protocol import BenchmarkError

SIZES = [10**4, 10**5, 10**6, 10**7]
GROWING = {"logistic": "Logistic, by rows", "groups": "Group effects, by rows", "field": "Field, by parameters"}
SHARED = {
    "4 chains, logistic, 10,000 rows": ("logistic", 10**4, 4, 5000),
    "4 chains, group effects, 30,000 rows": ("groups", 30_000, 4, 500),
    "1 chain, logistic, 100,000 rows": ("logistic", 10**5, 1, 1000),
    "1 chain, logistic, 1,000,000 rows": ("logistic", 10**6, 1, 200),
    "1 chain, logistic, 1,000,000 rows of 20": ("wide", 10**6, 1, 40),
    "1 chain, group effects, 1,000,000 rows": ("groups", 10**6, 1, 30),
    "1 chain, field, 100,000 parameters": ("field", 10**5, 1, 60),
    "1 chain, field, 1,000,000 parameters": ("field", 10**6, 1, 8),
}


def measure(*arguments: object, library: str = "ppl") -> list[float]:
    python, module = PEER_PYTHON if library != "ppl" else sys.executable, f"benchmarks.large.with_{library}"
    output = run_python(python, "-m", module, *map(str, arguments), variables={"XLA_FLAGS": XLA_FLAGS}, timeout=None)
    print(library, *arguments, output.strip(), file=sys.stderr, flush=True)
    return list(map(float, output.split()))


def cores() -> str:
    if len(os.sched_getaffinity(0)) < 2:
        raise BenchmarkError("the table of cores needs two")
    seconds = {label: measure("by_cores", *case) for label, case in SHARED.items()}
    seconds["4 chains, Python density, on a process pool"] = measure("by_workers")
    rows = [[label, number(one), number(two), f"{one / two:.2f}x"] for label, (one, two) in seconds.items()]
    return table("From one core to two", ["Run", "One (s)", "Two (s)", "Gain"], rows)


def sizes() -> str:
    pin_to_one_core()
    rows = [[label, *(number(*measure("per_element", name, n)) for n in SIZES)] for name, label in GROWING.items()]
    return table("Nanoseconds in a step, for each element", ["Model", *(f"{n:,}" for n in SIZES)], rows)


def field() -> str:
    pin_to_one_core()
    rows = []
    for method in ("nuts", "hmc"):
        (compiling, own, peak), (peer, _) = measure("stored_field", method), measure(method, library="numpyro")
        rows.append([method.upper(), *map(number, (compiling, peak, own, peer)), f"{own / peer:.2f}x"])
    columns = ["Sampler", "Compiling (s)", "Peak memory (MB)", "Gradients/s", "NumPyro's", "Ratio"]
    return table("The field of 1,000,000 parameters, on one core", columns, rows)


def main() -> None:
    tables = {function.__name__: function for function in (cores, sizes, field)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=list(tables), default=list(tables), help="default: all")
    parser.add_argument("--peer-python", help="the interpreter for a new environment of the peers")
    args = parser.parse_args()
    if "field" in args.tables:
        ensure_peers(args.peer_python)
    print(*(function() for name, function in tables.items() if name in args.tables), sep="\n\n")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
