"""One task in PyMC, on ppl's draws: `python -m benchmarks.workflow.with_pymc TASK DRAWS_FILE`."""

import sys
from collections.abc import Callable
from typing import Any

import arviz_base
import numpy as np
import pymc as pm

from . import cases


def on(task: str, rows: cases.Rows, draws: cases.Rows) -> Callable[[], Any]:
    with pm.Model() as model:
        county, floor, y = (pm.Data(f"given_{name}", rows[name]) for name in ("county", "floor", "y"))
        alpha, beta = (
            pm.Normal(
                name, pm.Normal(f"mu_{name}", 0, 10), pm.HalfNormal(f"sigma_{name}", 1), shape=draws[name].shape[-1]
            )[county]
            for name in ("alpha", "beta")
        )
        pm.Normal("y", alpha + beta * floor, pm.HalfNormal("sigma_y", 1), observed=y)
    return call(task, model, draws)


def call(task: str, model: Any, draws: cases.Rows) -> Callable[[], Any]:
    tree = arviz_base.from_dict({"posterior": draws})
    options = {"model": model, "progressbar": False, "extend_inferencedata": False}
    if task.startswith("predict"):
        return lambda: pm.sample_posterior_predictive(tree, random_seed=1, **options)["posterior_predictive"]["y"]
    return lambda: pm.compute_log_likelihood(tree, **options)["y"]


def prepare(task: str, path: str) -> Callable[[], Any]:
    rows, draws = cases.new_rows() if task.endswith("new") else cases.radon(), dict(np.load(path))
    with pm.Model() as tiny:
        pm.Normal("y", pm.Normal("mean"), pm.HalfNormal("sd"), observed=np.zeros(3))
    call(task, tiny, {"mean": np.zeros((1, 5)), "sd": np.ones((1, 5))})()
    return on(task, rows, draws)


if __name__ == "__main__":
    cases.report(prepare(*sys.argv[1:]))
