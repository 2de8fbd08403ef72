"""The posteriors in PyMC. Each function declares its variables in the enclosing `pm.Model`."""

from collections.abc import Callable
from typing import Any

import pymc as pm

from . import inputs
from .inputs import Data


def tiny(d: Data) -> None:
    mean = pm.math.dot(d.x, pm.Normal("slope", shape=2)) + pm.Normal("effect", shape=3)[d.group]
    pm.StudentT("y", nu=4, mu=mean, sigma=pm.HalfNormal("scale"), observed=d.y)


def schools_noncentred(d: Data) -> None:
    theta = _noncentred("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), d.J)
    pm.Normal("y", theta, d.sigma, observed=d.y)


def kidiq(d: Data) -> None:
    mean = pm.math.dot(inputs.kidiq_design(d), pm.Flat("beta", shape=4))
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=d.kid_score)


def earnings(d: Data) -> None:
    beta = pm.Flat("beta", shape=2)
    pm.Normal("y", beta[0] + beta[1] * d.height, pm.HalfFlat("sigma"), observed=d.earn)


def kilpisjarvi(d: Data) -> None:
    mean = pm.Normal("alpha", d.pmualpha, d.psalpha) + pm.Normal("beta", d.pmubeta, d.psbeta) * d.x
    pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=d.y)


def diamonds(d: Data) -> None:
    x = inputs.diamonds_design(d)
    mean = pm.StudentT("intercept", nu=3, mu=8, sigma=10) + pm.math.dot(x, pm.Normal("b", shape=x.shape[1]))
    pm.Normal("y", mean, pm.HalfStudentT("sigma", nu=3, sigma=10), observed=d.Y)


def autoregression(d: Data) -> None:
    beta = pm.Normal("beta", 0, 10, shape=d.K)
    mean = pm.Normal("alpha", 0, 10) + pm.math.dot(inputs.autoregression_design(d), beta)
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=d.y[d.K :])


def wells(d: Data) -> None:
    logit = pm.Flat("alpha") + pm.math.dot(inputs.wells_design(d), pm.Flat("beta", shape=6))
    pm.Bernoulli("y", logit_p=logit, observed=d.switched)


def dugongs(d: Data) -> None:
    mean = pm.Normal("alpha", 0, 1000) - pm.Normal("beta", 0, 1000) * pm.Uniform("lambda", 0.5, 1) ** d.x
    pm.Normal("y", mean, tau=pm.Gamma("tau", alpha=1e-4, beta=1e-4), observed=d.Y)


def rats(d: Data) -> None:
    _rats(d, _centred)


def rats_noncentred(d: Data) -> None:
    _rats(d, _noncentred)


def _rats(d: Data, effects: Callable[[str, Any, Any, int], Any]) -> None:
    age, weight = inputs.rats_panel(d)
    alpha, beta = (
        effects(name, pm.Normal(f"mu_{name}", 0, 100), pm.HalfFlat(f"sigma_{name}"), d.N) for name in ("alpha", "beta")
    )
    pm.Normal("y", alpha + beta * age, pm.HalfFlat("sigma_y"), observed=weight)


def _centred(name: str, mean: Any, sd: Any, size: int) -> Any:
    return pm.Normal(name, mean, sd, shape=size)


def _noncentred(name: str, mean: Any, sd: Any, size: int) -> Any:
    return pm.Deterministic(name, mean + sd * pm.Normal(f"{name}_z", shape=size))
