"""Other ways to write the reference posteriors. A function's name starts with that of the posterior that it spells."""

from typing import Any

import numpy as np

import ppl

from ..adapters import inputs
from ..adapters.inputs import Data


def _shuffled(d: Data, *columns: str) -> Data:
    order = np.random.default_rng(0).permutation(len(getattr(d, columns[0])))
    return Data(**vars(d) | {name: getattr(d, name)[order] for name in columns})


def _wells_logit(m: Any, d: Data) -> Any:
    return m.prior("alpha", ppl.Flat()) + inputs.wells_design(d) @ m.prior("beta", ppl.Flat(), shape=6)


def wells__loop_for_the_product(m: Any, d: Data) -> None:
    logit, beta = m.prior("alpha", ppl.Flat()), m.prior("beta", ppl.Flat(), shape=6)
    for k, column in enumerate(inputs.wells_design(d).T):
        logit = logit + beta[k] * column
    m.observe("switched", ppl.Bernoulli(logit=logit), d.switched)


def wells__sigmoid(m: Any, d: Data) -> None:
    m.observe("switched", ppl.Bernoulli(p=ppl.sigmoid(_wells_logit(m, d))), d.switched)


def wells__sigmoid_written_out(m: Any, d: Data) -> None:
    odds = ppl.exp(_wells_logit(m, d))
    m.observe("switched", ppl.Binomial(1, p=odds / (1 + odds)), d.switched)


def diamonds__loop_for_the_product(m: Any, d: Data) -> None:
    x = inputs.diamonds_design(d)
    b, mean = m.prior("b", ppl.Normal(0, 1), shape=x.shape[1]), m.prior("intercept", ppl.StudentT(3, 8, 10))
    mean += sum(b[k] * x[:, k] for k in range(x.shape[1]))
    m.observe("log_price", ppl.Normal(mean, m.prior("sigma", ppl.HalfStudentT(3, 10))), d.Y)


def kidiq__standardised_residuals(m: Any, d: Data) -> None:
    beta, sigma = m.prior("beta", ppl.Flat(), shape=4), m.prior("sigma", ppl.HalfCauchy(2.5))
    residuals = (d.kid_score - (inputs.kidiq_design(d) * beta).sum(axis=1)) / sigma
    m.potential("score", -0.5 * (residuals**2).sum() - d.N * ppl.log(sigma))


def schools__loop_over_schools(m: Any, d: Data) -> None:
    mu, tau = m.prior("mu", ppl.Normal(0, 5)), m.prior("tau", ppl.HalfCauchy(5))
    effects = [m.prior(f"theta {j}", ppl.Normal(mu, tau)) for j in range(d.J)]
    for j, effect in enumerate(effects):
        m.observe(f"y {j}", ppl.Normal(effect, d.sigma[j]), d.y[j])
    m.derive("theta", ppl.stack(effects))


def _radon(m: Any, effect: Any, county: Any, floor: Any, y: Any) -> None:
    alpha, beta = (
        effect(name, m.prior(f"mu_{name}", ppl.Normal(0, 10)), m.prior(f"sigma_{name}", ppl.HalfNormal(1)))
        for name in ("alpha", "beta")
    )
    m.observe("log_radon", ppl.Normal(alpha[county] + beta[county] * floor, m.prior("sigma_y", ppl.HalfNormal(1))), y)


def radon__shuffled_table(m: Any, d: Data) -> None:
    d = _shuffled(d, "county_idx", "floor_measure", "log_radon")
    table = m.table({"county": [f"c{k:03}" for k in d.county_idx], "floor": d.floor_measure, "y": d.log_radon})
    county = table.group("county")
    _radon(m, lambda name, *both: m.prior(name, ppl.Normal(*both), dims=county), county, table["floor"], table["y"])


def radon__non_centred(m: Any, d: Data) -> None:
    def effect(name: str, mean: Any, sd: Any) -> Any:
        return m.derive(name, mean + sd * m.prior(f"z {name}", ppl.Normal(0, 1), shape=d.J))

    _radon(m, effect, d.county_idx - 1, d.floor_measure, d.log_radon)


def seeds__non_centred_sigmoid(m: Any, d: Data) -> None:
    alpha = m.prior("alpha", ppl.Normal(0, 1000), shape=4)
    sigma = m.derive("sigma", m.prior("tau", ppl.Gamma(1e-3, rate=1e-3)) ** -0.5)
    b = m.derive("b", sigma * m.prior("z", ppl.Normal(0, 1), shape=d.I))
    m.observe("germinated", ppl.Binomial(d.N, p=ppl.sigmoid(inputs.seeds_design(d) @ alpha + b)), d.n)


def surgical__non_centred(m: Any, d: Data) -> None:
    sigma = m.derive("sigma", ppl.sqrt(m.prior("variance", ppl.InverseGamma(1e-3, scale=1e-3))))
    b = m.derive("b", m.prior("mu", ppl.Normal(0, 1000)) + sigma * m.prior("z", ppl.Normal(0, 1), shape=d.N))
    m.observe("deaths", ppl.Binomial(d.n, logit=b), d.r)


def peregrines__product_of_rates(m: Any, d: Data) -> None:
    alpha, beta = m.prior("alpha", ppl.Uniform(-20, 20)), m.prior("beta", ppl.Uniform(-10, 10), shape=3)
    eps = m.prior("eps", ppl.Normal(0, m.prior("sigma", ppl.Uniform(0, 5))), shape=d.n)
    rate = ppl.exp(alpha) * ppl.exp(inputs.peregrines_design(d) @ beta) * ppl.exp(eps)
    m.observe("pairs", ppl.Poisson(rate), d.C)


def irt__shuffled_rows(m: Any, d: Data) -> None:
    scales = {part: m.prior(f"sigma_{part}", ppl.HalfCauchy(2)) for part in ("theta", "a", "b")}
    theta = m.prior("theta", ppl.Normal(0, scales["theta"]), shape=d.J)
    a = m.prior("a", ppl.LogNormal(0, scales["a"]), shape=d.I)
    b = m.prior("b", ppl.Normal(m.prior("mu_b", ppl.Normal(0, 5)), scales["b"]), shape=d.I)
    item, person = np.divmod(np.random.default_rng(0).permutation(d.I * d.J), d.J)
    m.observe("correct", ppl.Bernoulli(logit=a[item] * (theta[person] - b[item])), d.y[item, person])


def mixture__labels(m: Any, d: Data) -> None:
    mu, sigma = m.prior("mu", ppl.Ordered(ppl.Normal(0, 2)), shape=2), m.prior("sigma", ppl.HalfNormal(2), shape=2)
    label = m.prior("label", ppl.Bernoulli(p=1 - m.prior("theta", ppl.Beta(5, 5))), shape=d.N)
    m.observe("y", ppl.Normal(mu[label], sigma[label]), d.y)


def garch__python_loop(m: Any, d: Data) -> None:
    mu, a0, a1 = m.prior("mu", ppl.Flat()), m.prior("alpha0", ppl.Flat(lower=0)), m.prior("alpha1", ppl.Uniform(0, 1))
    b1, variances = m.prior("beta1", ppl.Flat(lower=0, upper=1 - a1)), [d.sigma1**2]
    for y in d.y[:-1]:
        variances.append(a0 + a1 * (y - mu) ** 2 + b1 * variances[-1])
    m.observe("y", ppl.Normal(mu, ppl.sqrt(ppl.stack(variances))), d.y)
