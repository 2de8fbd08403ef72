"""Does a planet make this star wobble? A black-box likelihood in plain NumPy, and the evidence for and against.

The radial velocities are simulated, with a planet of 4 m/s on an eccentric orbit of 17 days.
"""

import numpy as np
from scipy import stats

import ppl

rng = np.random.default_rng(1)
days = np.sort(rng.uniform(-40, 40, 40))
NOISE = 2.0  # m/s


def wobble(period, amplitude, eccentricity, periastron, phase):
    """The star's velocity on each day. Kepler's equation has no closed form, so Newton's method solves it."""
    mean_anomaly = 2 * np.pi * days / period + phase - periastron
    anomaly = mean_anomaly + eccentricity * np.sin(mean_anomaly)
    while np.abs(miss := anomaly - eccentricity * np.sin(anomaly) - mean_anomaly).max() > 1e-6:
        anomaly -= miss / (1 - eccentricity * np.cos(anomaly))
    true_anomaly = 2 * np.arctan(np.sqrt((1 + eccentricity) / (1 - eccentricity)) * np.tan(anomaly / 2))
    return amplitude * (np.cos(true_anomaly + periastron) + eccentricity * np.cos(periastron))


velocity = rng.normal(1 + wobble(17, 4, 0.4, 3, 3), NOISE)


def log_likelihood(offset, *orbit):
    """The evidence depends on the constant, so it is kept."""
    z = (velocity - offset - (wobble(*orbit) if orbit else 0)) / NOISE
    return -0.5 * z @ z - days.size * np.log(NOISE * np.sqrt(2 * np.pi))


planet = ppl.Model()
offset = planet.prior("offset", ppl.Normal(0, 5))
orbit = [
    planet.prior("period", ppl.Uniform(10, 30)),
    planet.prior("amplitude", ppl.HalfNormal(10)),
    planet.prior("eccentricity", ppl.Uniform(0, 0.8)),
    planet.prior("periastron", ppl.Uniform(0, 2 * np.pi)),
    planet.prior("phase", ppl.Uniform(0, 2 * np.pi)),
]
planet.potential("velocity", ppl.external(log_likelihood, offset, *orbit))

no_planet = ppl.Model()
no_planet.potential("velocity", ppl.external(log_likelihood, no_planet.prior("offset", ppl.Normal(0, 5))))

fit = planet.fit(seed=1)  # With no gradient, it picks a sampler that needs none.
print(fit.summary().round(2).to_string(), end="\n\n")

one, none = fit.evidence(), no_planet.fit(seed=1).evidence()
print(f"log evidence, one planet: {one.log:.3f} +/- {one.error:.1g}")
print(f"log evidence, no planet: {none.log:.3f} +/- {none.error:.1g}")
print(f"log Bayes factor for the planet: {one.log - none.log:.2f} +/- {np.hypot(one.error, none.error):.2f}")

# A function of a vector needs no model at all. Its evidence is then its integral, so the prior's constant is kept too.
bare = ppl.sample(lambda x: log_likelihood(x[0]) + stats.norm.logpdf(x[0], 0, 5), init=[0.0], seed=1).evidence()
print(f"no planet again, by ppl.sample: {bare.log:.3f} +/- {bare.error:.1g}")
