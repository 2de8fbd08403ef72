"""Large simulated problems. Each function makes its data, and returns the function that declares its model."""

from collections.abc import Callable

import numpy as np

import ppl

Declare = Callable[[ppl.Model], None]


def grouped(rows: int, groups: int) -> Declare:
    """A Gaussian regression with two covariates and centred group intercepts."""
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(rows, 2)), rng.integers(groups, size=rows)
    y = rng.normal(rng.normal(1, 0.5, groups)[group] + x @ [0.7, -0.3])

    def declare(m: ppl.Model) -> None:
        mean, scale = m.prior("mean", ppl.Normal(0, 10)), m.prior("scale", ppl.HalfNormal(1))
        intercept = m.prior("intercept", ppl.Normal(mean, scale), shape=groups)
        slope = m.prior("slope", ppl.Normal(0, 10), shape=2)
        m.observe("y", ppl.Normal(intercept[group] + x @ slope, m.prior("noise", ppl.HalfNormal(1))), y)

    return declare


def crossed(rows: int, *levels: int) -> Declare:
    """A Gaussian model with a factor for each number of levels, crossed at random."""
    rng = np.random.default_rng(0)
    factors = [(size, rng.integers(size, size=rows)) for size in levels]
    y = rng.normal(1 + sum(rng.normal(0, 0.5, size)[level] for size, level in factors))

    def declare(m: ppl.Model) -> None:
        mean = m.prior("mean", ppl.Normal(0, 10))
        for i, (size, level) in enumerate(factors):
            scale = m.prior(f"scale_{i}", ppl.HalfNormal(1))
            mean = mean + m.prior(f"effect_{i}", ppl.Normal(0, scale), shape=size)[level]
        m.observe("y", ppl.Normal(mean, m.prior("noise", ppl.HalfNormal(1))), y)

    return declare


def logistic(rows: int, columns: int = 2) -> Declare:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    y = (rng.logistic(size=rows) < 0.2 + x @ np.resize([0.7, -0.3], columns)).astype(int)

    def declare(m: ppl.Model) -> None:
        logit = m.prior("intercept", ppl.Normal(0, 10)) + x @ m.prior("slope", ppl.Normal(0, 10), shape=columns)
        m.observe("y", ppl.Bernoulli(logit=logit), y)

    return declare


def local_level(steps: int) -> Declare:
    """A random walk seen through noise, with both scales unknown."""
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(0, 0.3, steps).cumsum())

    def declare(m: ppl.Model) -> None:
        walk = ppl.GaussianRandomWalk(m.prior("step", ppl.HalfNormal(1)), initial=ppl.Normal(0, 10))
        m.observe("y", ppl.Normal(m.prior("level", walk, shape=steps), m.prior("noise", ppl.HalfNormal(1))), y)

    return declare


def gaussian_process(points: int) -> Declare:
    """A regression on unevenly spaced points, with the amplitude, the length and the noise unknown."""
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 20, points))
    y = np.linalg.cholesky(np.exp(-0.5 * np.subtract.outer(x, x) ** 2) + 0.3**2 * np.eye(points)) @ rng.normal(
        size=points
    )

    def declare(m: ppl.Model) -> None:
        amplitude, noise = m.prior("amplitude", ppl.HalfNormal(2)), m.prior("noise", ppl.HalfNormal(1))
        signal = ppl.gp.squared_exponential(x, amplitude=amplitude, length=m.prior("length", ppl.LogNormal(0, 1)))
        m.observe("y", ppl.MvNormal(np.zeros(points), cov=signal + noise**2 * np.eye(points)), y)

    return declare


def garch(steps: int) -> Declare:
    """A GARCH(1, 1) series whose variance starts at 1."""
    y, variance = np.random.default_rng(0).normal(size=steps), 1.0
    for t in range(steps):
        y[t] *= variance**0.5
        variance = 0.2 + 0.3 * y[t] ** 2 + 0.5 * variance

    def declare(m: ppl.Model) -> None:
        mean, floor = m.prior("mean", ppl.Normal(0, 1)), m.prior("floor", ppl.HalfNormal(1))
        reaction, memory = m.prior("reaction", ppl.Uniform(0, 1)), m.prior("memory", ppl.Uniform(0, 1))
        variances = ppl.scan(lambda v, last: floor + reaction * (last - mean) ** 2 + memory * v, 1.0, y[:-1])
        m.observe("y", ppl.Normal(mean, ppl.sqrt(variances)), y[1:])

    return declare
