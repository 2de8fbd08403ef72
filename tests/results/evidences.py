"""Models, each with its log evidence from a closed form or quadrature."""

import math

import numpy as np
from scipy import integrate, special, stats

import ppl

_EFFECTS, _ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def regression(size=8):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, size)) + 1
    y = x @ rng.normal(size=size) + rng.normal(size=60)
    m = ppl.Model()
    m.observe("y", ppl.Normal(x @ m.prior("b", ppl.Normal(0, 3), shape=size), 1), y)
    m.prior("unused", ppl.Gamma(2, rate=1))
    return m, stats.multivariate_normal(cov=9 * x @ x.T + np.eye(60)).logpdf(y)


def narrow_regression():
    """The coefficients narrow with the noise, which the data put far below its prior."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(100, 6)), 0.01 * rng.normal(size=100)
    m = ppl.Model()
    m.observe("y", ppl.Normal(x @ m.prior("b", ppl.Normal(0, 10), shape=6), m.prior("sd", ppl.HalfCauchy(2))), y)
    variances, vectors = np.linalg.eigh(100 * x @ x.T)
    sds = np.linspace(0.004, 0.02, 401)
    logs = stats.norm.logpdf(y @ vectors, scale=np.sqrt(variances + sds[:, None] ** 2)).sum(axis=1)
    return m, special.logsumexp(logs + stats.halfcauchy(scale=2).logpdf(sds)) + math.log(sds[1] - sds[0])


def unknown_noise():
    """Normal and inverse gamma, whose marginal is a Student-t."""
    y = np.array([1.2, 0.3, 2.2, 1.9, -0.4])
    m = ppl.Model()
    variance = m.prior("variance", ppl.InverseGamma(3, scale=2))
    m.observe("y", ppl.Normal(m.prior("mean", ppl.Normal(0, variance=4 * variance)), variance=variance), y)
    return m, stats.multivariate_t(shape=2 / 3 * (np.eye(5) + 4), df=6).logpdf(y)


def shares():
    counts, prior = np.array([[3, 0, 9], [1, 4, 2]]), np.array([0.5, 2.0, 1.0])
    m = ppl.Model()
    m.observe("y", ppl.Multinomial(counts.sum(axis=1), p=m.prior("p", ppl.Dirichlet(prior), shape=(2, 3))), counts)
    return m, stats.dirichlet_multinomial(prior, counts.sum(axis=1)).logpmf(counts).sum()


def noisy_shares():
    y = np.array([0.2, 0.7])
    m = ppl.Model()
    m.observe("y", ppl.Normal(m.prior("p", ppl.Dirichlet([2, 1, 1]))[:2], 0.3), y)

    def density(b, a):
        return 6 * a * math.exp(-((a - y[0]) ** 2 + (b - y[1]) ** 2) / 0.18) / (0.18 * math.pi)

    return m, math.log(integrate.dblquad(density, 0, 1, 0, lambda a: 1 - a)[0])


def vague_rate():
    y = np.array([3, 7, 4])
    m = ppl.Model()
    m.observe("y", ppl.Poisson(m.prior("rate", ppl.Gamma(0.001, rate=0.001))), y)
    gammas = special.gammaln([14.001, 0.001, *(y + 1)])
    return m, gammas[0] - gammas[1:].sum() + 0.001 * math.log(0.001) - 14.001 * math.log(3.001)


def schools():
    m = ppl.Model()
    mu, tau = m.prior("mu", ppl.Normal(0, 5)), m.prior("tau", ppl.HalfCauchy(5))
    m.observe("y", ppl.Normal(m.prior("theta", ppl.Normal(mu, tau), shape=8), _ERRORS), _EFFECTS)

    def density(tau):
        marginal = stats.multivariate_normal(cov=25 + np.diag(tau**2 + _ERRORS**2))
        return math.exp(marginal.logpdf(_EFFECTS) + 30) * stats.halfcauchy(scale=5).pdf(tau)

    return m, math.log(integrate.quad(density, 0, 2000, points=[10, 100])[0]) - 30


def counts_by_group(groups=30):
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(1 + 0.3 * rng.normal(size=groups)))
    m = ppl.Model()
    sd = m.prior("sd", ppl.HalfNormal(1))
    m.observe("y", ppl.Poisson(ppl.exp(m.prior("effect", ppl.Normal(1, sd), shape=groups))), y)
    z, grid = np.linspace(-8, 8, 801), np.linspace(0, 2, 801)
    each = stats.poisson.pmf(y[:, None, None], np.exp(1 + grid[:, None] * z)) @ stats.norm.pdf(z) * (z[1] - z[0])
    return m, math.log(integrate.simpson(each.prod(axis=0) * stats.halfnorm.pdf(grid), x=grid))


def change_point():
    y = np.random.default_rng(0).poisson(np.where(np.arange(40) < 25, 4, 2))
    m = ppl.Model()
    rates, k = m.prior("rates", ppl.Gamma(2, rate=1), shape=2), m.prior("k", ppl.DiscreteUniform(0, 40))
    m.observe("y", ppl.Poisson(ppl.where(np.arange(40) < k, rates[0], rates[1])), y)

    def part(y):
        return special.gammaln(2 + y.sum()) - (2 + y.sum()) * math.log(1 + len(y)) - special.gammaln(y + 1).sum()

    return m, special.logsumexp([part(y[:k]) + part(y[k:]) for k in range(41)]) - math.log(41)


def moving_bound():
    m = ppl.Model()
    x = m.prior("x", ppl.Uniform(0, m.prior("top", ppl.Uniform(1, 3))))
    m.observe("y", ppl.StudentT(3, x, 0.5), 1.5)
    mass = integrate.quad(lambda top: np.diff(stats.t.cdf([0, top], 3, 1.5, 0.5))[0] / (2 * top), 1, 3)[0]
    return m, math.log(mass)


def mixture():
    y = np.array([-1.0, 2.5, 3.1, 0.2])
    m = ppl.Model()
    label = m.prior("label", ppl.Bernoulli(p=0.3), shape=4)
    m.observe("y", ppl.Normal(3 * label, 1), y)
    return m, np.log(0.3 * stats.norm.pdf(y, 3) + 0.7 * stats.norm.pdf(y)).sum()
