"""One task in ppl: `python -m benchmarks.workflow.with_ppl TASK DRAWS_FILE`. It leaves its draws there for PyMC."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import ppl

from .. import simulated
from . import cases


def radon(rows: cases.Rows) -> Any:
    m = ppl.Model()
    d = m.table(rows)
    county = d.group("county")
    alpha, beta = (
        m.prior(
            name,
            ppl.Normal(m.prior(f"mu_{name}", ppl.Normal(0, 10)), m.prior(f"sigma_{name}", ppl.HalfNormal(1))),
            dims=county,
        )[county]
        for name in ("alpha", "beta")
    )
    m.observe("y", ppl.Normal(alpha + beta * d["floor"], m.prior("sigma_y", ppl.HalfNormal(1))), d["y"])
    return m.fit(seed=1, check=False)


def prepare(task: str, path: str) -> Callable[[], Any]:
    if task == "summary":
        model = ppl.Model()
        simulated.grouped(10 * cases.PARAMETERS, cases.PARAMETERS)(model)
        fits = [model.fit(seed=seed, check=False) for seed in (1, 2)]  # A fit remembers its diagnostics.
        return lambda: fits.pop().summary("intercept")
    if task == "loo":
        large = radon(cases.new_rows()).thin(cases.THIN)
        return lambda: large.loo().elpd_i
    # Whatever is compiled once for each machine is loaded before the clock starts.
    model = ppl.Model()
    mean, sd = model.prior("mean", ppl.Normal(0, 1)), model.prior("sd", ppl.HalfNormal(1))
    model.observe("y", ppl.Normal(mean, sd), np.arange(3))
    tiny = model.fit(seed=1, check=False)
    tiny.predict()["y"], tiny.log_likelihood()
    fit, data = radon(cases.radon()), None
    if task.endswith("new"):
        fit, data = fit.thin(cases.THIN), cases.new_rows()
    np.savez(path, **{name: fit[name].values for name in fit})
    if task.startswith("predict"):
        return lambda: fit.predict(data, seed=1)["y"]
    return lambda: fit.log_likelihood(data=data)


if __name__ == "__main__":
    cases.report(prepare(*sys.argv[1:]))
