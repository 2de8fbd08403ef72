"""A seasonal signal with a trend, as a Gaussian process: fit its hyperparameters, then forecast."""

import numpy as np

import ppl

rng = np.random.default_rng(1)
years = np.sort(rng.uniform(0, 6, 70))
ahead = np.array([6.25, 6.5, 6.75, 7.0])


def truth(t):
    return np.sin(2 * np.pi * t) + 1.5 * np.sin(t / 2)


level = truth(years) + rng.normal(0, 0.25, years.size)

m = ppl.Model()
trend = m.prior("trend", ppl.HalfNormal(2))
trend_length = m.prior("trend_length", ppl.LogNormal(np.log(4), 0.5))
season = m.prior("season", ppl.HalfNormal(2))
smoothness = m.prior("smoothness", ppl.LogNormal(0, 0.5))
noise = m.prior("noise", ppl.HalfNormal(1))


def covariance(t, other=None):
    slow = ppl.gp.matern(t, other, nu=2.5, amplitude=trend, length=trend_length)
    return slow + ppl.gp.periodic(t, other, period=1, amplitude=season, length=smoothness)


seen = ppl.linalg.add_diagonal(covariance(years), noise**2)
m.observe("level", ppl.MvNormal(0, cov=seen), level)

cross = covariance(years, ahead)
m.derive("mean", ppl.gp.conditional_mean(seen, cross, level))
m.derive("variance", ppl.gp.conditional_variance(seen, cross, trend**2 + season**2))

fit = m.fit(seed=1)
print(fit.summary(names=["trend", "trend_length", "season", "smoothness", "noise"]).round(2).to_string())

# The forecast's variance is that at fixed hyperparameters, plus that of its mean as they vary.
means = fit["mean"].values
sds = np.sqrt(fit["variance"].values.mean(axis=(0, 1)) + means.var(axis=(0, 1)))
for t, mean, sd in zip(ahead, means.mean(axis=(0, 1)), sds, strict=True):
    print(f"year {t:.2f}: {mean:5.2f} +- {sd:.2f}   (truth {truth(t):5.2f})")
