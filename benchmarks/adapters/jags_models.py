"""The posteriors in the BUGS language, with linear predictors that the glm module can update as one block."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import inputs
from .inputs import Data

Effects = Callable[[str, str, str, int], str]
"""The code for Normal group effects, from their name, mean, precision and number."""


@dataclass(frozen=True)
class Program:
    """A model's body and data. Gibbs sweeps are cheap and correlated, so one in `thin` is kept."""

    code: str
    data: dict[str, Any]
    thin: int = 1


def tiny(d: Data) -> Program:
    code = f"""
        {_normals("slope", 1, 2)}
        {centred("effect", "0", "1", inputs.TINY_GROUPS)}
        for (i in 1:length(y)) {{ y[i] ~ dnorm(inprod(x[i,], slope) + effect[group[i]], 1) }}
    """
    return Program(code, {"x": d.x, "group": d.group + 1, "y": d.y})


def schools(d: Data, effects: Effects) -> Program:
    code = f"""
        mu ~ dnorm(0, 5^-2)
        {_half_cauchy("tau", 5)}
        {effects("theta", "mu", "tau^-2", d.J)}
        for (i in 1:length(y)) {{ y[i] ~ dnorm(theta[i], sigma[i]^-2) }}
    """
    return Program(code, {"y": d.y, "sigma": d.sigma}, thin=5)


def radon(d: Data, effects: Effects) -> Program:
    code = """
        sigma_y ~ dnorm(0, 1) T(0,)
        precision <- sigma_y^-2
        for (i in 1:length(y)) { y[i] ~ dnorm(alpha[county[i]] + beta[county[i]] * x[i], precision) }
    """
    for name in ("alpha", "beta"):
        code += f"""
            mu_{name} ~ dnorm(0, 10^-2)
            sigma_{name} ~ dnorm(0, 1) T(0,)
            {effects(name, f"mu_{name}", f"sigma_{name}^-2", d.J)}
        """
    return Program(code, {"y": d.log_radon, "x": d.floor_measure, "county": d.county_idx})


def seeds(d: Data, effects: Effects) -> Program:
    code = f"""
        {_normals("alpha", 1000, 4)}
        tau ~ dgamma(0.001, 0.001)
        sigma <- 1 / sqrt(tau)
        {effects("b", "0", "tau", d.I)}
        for (i in 1:length(y)) {{
            logit(p[i]) <- inprod(x[i,], alpha) + b[i]
            y[i] ~ dbin(p[i], n[i])
        }}
    """
    return Program(code, {"y": d.n, "n": d.N, "x": inputs.seeds_design(d)}, thin=5)


def surgical(d: Data, effects: Effects) -> Program:
    code = f"""
        mu ~ dnorm(0, 1000^-2)
        tau ~ dgamma(0.001, 0.001)
        sigma <- 1 / sqrt(tau)
        {effects("b", "mu", "tau", d.N)}
        for (i in 1:length(y)) {{
            logit(p[i]) <- b[i]
            y[i] ~ dbin(p[i], n[i])
        }}
    """
    return Program(code, {"y": d.r, "n": d.n}, thin=5)


def peregrines(d: Data, effects: Effects) -> Program:
    # The glm module needs Normal coefficients. Over this posterior, these are as flat as the uniform priors.
    code = f"""
        alpha ~ dnorm(0, 100^-2)
        {_normals("beta", 100, 3)}
        sigma ~ dunif(0, 5)
        {effects("eps", "0", "sigma^-2", d.n)}
        for (i in 1:length(y)) {{
            log(rate[i]) <- alpha + inprod(x[i,], beta) + eps[i]
            y[i] ~ dpois(rate[i])
        }}
    """
    return Program(code, {"y": d.C, "x": inputs.peregrines_design(d)}, thin=5)


def irt(d: Data, effects: Effects) -> Program:
    code = f"""
        {" ".join(_half_cauchy(f"sigma_{name}", 2) for name in ("theta", "a", "b"))}
        mu_b ~ dnorm(0, 5^-2)
        {effects("theta", "0", "sigma_theta^-2", d.J)}
        {effects("log_a", "0", "sigma_a^-2", d.I)}
        {effects("b", "mu_b", "sigma_b^-2", d.I)}
        for (i in 1:{d.I}) {{
            a[i] <- exp(log_a[i])
            for (j in 1:{d.J}) {{
                logit(p[i, j]) <- a[i] * (theta[j] - b[i])
                y[i, j] ~ dbern(p[i, j])
            }}
        }}
    """
    return Program(code, {"y": d.y})


def election(d: Data, effects: Effects) -> Program:
    factors = inputs.ELECTION_FACTORS
    code = f"""
        {_normals("beta", 100, 5)}
        for (i in 1:length(y)) {{
            logit(p[i]) <- inprod(x[i,], beta) + {" + ".join(f"{name}[{name}_of[i]]" for name in factors)}
            y[i] ~ dbern(p[i])
        }}
    """
    for name in factors:
        code += f"""
            sigma_{name} ~ dunif(0, 100)
            {effects(name, "0", f"sigma_{name}^-2", getattr(d, f"n_{name}"))}
        """
    levels = {f"{name}_of": getattr(d, name) for name in factors}
    return Program(code, {"y": d.y, "x": inputs.election_design(d), **levels})


def capture(d: Data, effects: Effects) -> Program:
    code = f"""
        omega ~ dbeta(1, 1)
        mean_p ~ dunif(0, 1)
        sigma ~ dunif(0, 5)
        {effects("eps", "logit(mean_p)", "sigma^-2", d.M)}
        for (i in 1:length(y)) {{
            alive[i] ~ dbern(omega)
            y[i] ~ dbin(alive[i] * ilogit(eps[i]), {d.T})
        }}
        population <- sum(alive)
    """
    alive = [1 if captures else None for captures in d.y]
    return Program(code, {"y": d.y, "alive": alive}, thin=10)


def centred(name: str, mean: str, precision: str, size: int) -> str:
    return f"for (k in 1:{size}) {{ {name}[k] ~ dnorm({mean}, {precision}) }}"


def noncentred(name: str, mean: str, precision: str, size: int) -> str:
    shifted = f"for (k in 1:{size}) {{ {name}[k] <- {mean} + {name}_z[k] / sqrt({precision}) }}"
    return f"{_normals(f'{name}_z', 1, size)} {shifted}"


def _normals(name: str, sd: float, size: int) -> str:
    return centred(name, "0", f"{sd}^-2", size)


def _half_cauchy(name: str, scale: float) -> str:
    return f"{name} ~ dt(0, {scale}^-2, 1) T(0,)"
