"""Time each public call on a multilevel regression, at a usual size and at ten times that."""

import argparse
import json
import sys
import tempfile
import warnings
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from .markdown import number, table
from .process import pin_to_one_core, run_python

ROWS = (1000, 10_000)


def declare(frame: Any) -> Any:
    import ppl

    m = ppl.Model()
    d = m.table(frame)
    site, usual, spread = d.group("site"), m.prior("usual", ppl.Normal(0, 2)), m.prior("spread", ppl.HalfNormal(1))
    level = m.prior("level", ppl.Normal(usual, spread), dims=site)
    m.observe("y", ppl.Bernoulli(logit=level[site] + m.prior("slope", ppl.Normal(0, 1)) * d["x"]), d["y"])
    return m


def measure(rows: int) -> dict[str, float]:
    """Seconds by call. There is a site for every 20 rows."""
    import pandas as pd
    from matplotlib import pyplot

    import ppl

    rng, seconds = np.random.default_rng(0), {}
    site, x = rng.integers(rows // 20, size=rows), rng.normal(size=rows)
    y = rng.logistic(size=rows) < rng.normal(0, 0.7, rows // 20)[site] + 0.5 * x
    frame = pd.DataFrame({"site": [f"s{k}" for k in site], "x": x, "y": y})

    def timed(name: str, call: Callable[[], Any]) -> Any:
        began, result = perf_counter(), call()
        seconds[name] = perf_counter() - began
        return result

    m = timed("Declaring", lambda: declare(frame))
    timed("`plan`", m.plan)
    fit = timed("`fit`", lambda: m.fit(seed=1))
    point = {name: fit[name].values[0, 0] for name in fit}
    calls: dict[str, Callable[[], Any]] = {
        "`fit`, other data": lambda: m.fit(seed=1, data=frame[5:]),
        "`log_density`, `gradient`": lambda: (m.log_density(point), m.gradient(point)),
        "`symbolic`, `symbolic_gradient`": lambda: (m.symbolic(), m.symbolic_gradient("slope")),
        "`prior_predict`": lambda: m.prior_predict(seed=1)["y"],
        "`summary`": fit.summary,
        "`expect`, `cov`, `autocorrelation`": lambda: (
            fit.expect(lambda draws: draws["level"] > 0),
            fit.cov(),
            fit.autocorrelation("level"),
        ),
        "`thin`": fit.thin,
        "`to_datatree`": fit.to_datatree,
        "`predict`": lambda: fit.predict(frame, seed=1)["y"],
        "`log_likelihood`": fit.log_likelihood,
        "`loo`": fit.loo,
        "`kfold(3)`": lambda: fit.kfold(3),
        "`evidence`": fit.evidence,
    }
    for name, call in calls.items():
        timed(name, call)
    for kind in ("trace", "posterior", "pairs", "forest", "autocorrelation", "predictive", "graph"):
        timed(f"`plot_{kind}`", getattr(fit, f"plot_{kind}"))
        pyplot.close("all")
    with tempfile.TemporaryDirectory() as folder:
        timed("`save`", lambda: fit.save(f"{folder}/fit"))
        timed("`load`", lambda: ppl.load(f"{folder}/fit"))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calls", description=__doc__)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    if parser.parse_args().worker:
        warnings.simplefilter("ignore")
        json.dump([measure(rows) for rows in (200, *ROWS)][1:], sys.stdout)  # The first pays for the imports.
        return
    pin_to_one_core()
    output = run_python(sys.executable, "-m", __spec__.name, "--worker", variables={"MPLBACKEND": "agg"}, timeout=None)
    small, large = json.loads(output)
    rows = [[name, number(small[name]), number(large[name])] for name in small]
    print(table("Seconds for each call, on one core", ["Call", *(f"{n:,} rows" for n in ROWS)], rows))


if __name__ == "__main__":
    main()
