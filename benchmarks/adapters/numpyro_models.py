"""The posteriors in NumPyro. Products are written `beta @ x.T`, the layout that XLA runs faster."""

from collections.abc import Callable
from typing import Any

import numpyro.distributions as dist
from numpyro import deterministic, sample

from . import inputs
from .inputs import Data


def tiny(d: Data) -> None:
    mean = d.x @ _normal("slope", 0, 1, 2) + _normal("effect", 0, 1, 3)[d.group]
    sample("y", dist.StudentT(4, mean, sample("scale", dist.HalfNormal(1))), obs=d.y)


def schools_noncentred(d: Data) -> None:
    theta = _noncentred("theta", _normal("mu", 0, 5), sample("tau", dist.HalfCauchy(5)), d.J)
    sample("y", dist.Normal(theta, d.sigma), obs=d.y)


def kidiq(d: Data) -> None:
    mean = _flat("beta", 4) @ inputs.kidiq_design(d).T
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfCauchy(2.5))), obs=d.kid_score)


def earnings(d: Data) -> None:
    beta = _flat("beta", 2)
    sample("y", dist.Normal(beta[0] + beta[1] * d.height, _half_flat("sigma")), obs=d.earn)


def kilpisjarvi(d: Data) -> None:
    mean = _normal("alpha", d.pmualpha, d.psalpha) + _normal("beta", d.pmubeta, d.psbeta) * d.x
    sample("y", dist.Normal(mean, _half_flat("sigma")), obs=d.y)


def diamonds(d: Data) -> None:
    x = inputs.diamonds_design(d)
    mean = sample("intercept", dist.StudentT(3, 8, 10)) + _normal("b", 0, 1, x.shape[1]) @ x.T
    sigma = sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    sample("y", dist.Normal(mean, sigma), obs=d.Y)


def autoregression(d: Data) -> None:
    mean = _normal("alpha", 0, 10) + _normal("beta", 0, 10, d.K) @ inputs.autoregression_design(d).T
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfCauchy(2.5))), obs=d.y[d.K :])


def wells(d: Data) -> None:
    logit = _flat("alpha") + _flat("beta", 6) @ inputs.wells_design(d).T
    sample("y", dist.Bernoulli(logits=logit), obs=d.switched)


def dugongs(d: Data) -> None:
    mean = _normal("alpha", 0, 1000) - _normal("beta", 0, 1000) * sample("lambda", dist.Uniform(0.5, 1)) ** d.x
    sample("y", dist.Normal(mean, sample("tau", dist.Gamma(1e-4, 1e-4)) ** -0.5), obs=d.Y)


def rats(d: Data) -> None:
    _rats(d, _normal)


def rats_noncentred(d: Data) -> None:
    _rats(d, _noncentred)


def _rats(d: Data, effects: Callable[[str, Any, Any, int], Any]) -> None:
    age, weight = inputs.rats_panel(d)
    alpha, beta = (
        effects(name, _normal(f"mu_{name}", 0, 100), _half_flat(f"sigma_{name}"), d.N) for name in ("alpha", "beta")
    )
    sample("y", dist.Normal(alpha + beta * age, _half_flat("sigma_y")), obs=weight)


def _normal(name: str, mean: Any, sd: Any, *shape: int) -> Any:
    return sample(name, dist.Normal(mean, sd).expand(shape))


def _noncentred(name: str, mean: Any, sd: Any, size: int) -> Any:
    return deterministic(name, mean + sd * _normal(f"{name}_z", 0, 1, size))


def _flat(name: str, *shape: int) -> Any:
    return sample(name, dist.ImproperUniform(dist.constraints.real, (), shape))


def _half_flat(name: str) -> Any:
    return sample(name, dist.ImproperUniform(dist.constraints.positive, (), ()))
