"""Does a treatment prolong life? Survival times with censoring, and an age that was not always recorded.

The data are simulated: treatment multiplies the lifetime by exp(0.5), and ten years of age by exp(-0.3).
"""

import numpy as np
import pandas as pd

import ppl

rng = np.random.default_rng(1)
treated, age = rng.integers(2, size=300), rng.normal(60, 10, 300)
lifetime = np.exp(1.5 + 0.5 * treated - 0.03 * (age - 60)) * rng.weibull(1.4, 300)
followed = rng.uniform(2, 10, 300)
patients = pd.DataFrame(
    {
        "treated": treated,
        "age": np.where(rng.random(300) < 0.1, np.nan, age),
        "years": np.minimum(lifetime, followed),
        "died": lifetime < followed,
    }
)

m = ppl.Model()
d = m.table(patients, dim="patient")
ages = ppl.Normal(m.prior("usual_age", ppl.Normal(60, 20)), m.prior("age_spread", ppl.HalfNormal(20)))
age = m.observe("age", ages, d["age"], missing="impute")

treatment, ageing = m.prior("treatment", ppl.Normal(0, 1)), m.prior("ageing", ppl.Normal(0, 1))
scale = ppl.exp(m.prior("baseline", ppl.Normal(0, 3)) + treatment * d["treated"] + ageing * (age - 60) / 10)
# Of a patient who is still alive, we know only that the lifetime is longer than the years so far.
seen = ppl.between(d["years"], ppl.where(d["died"], d["years"], np.inf))
m.observe("lifetime", ppl.Weibull(m.prior("shape", ppl.LogNormal(0, 1)), scale=scale), seen)

fit = m.fit(seed=1)
print(fit.summary(["treatment", "ageing", "baseline", "shape", "usual_age"]).round(2).to_string())
longer = fit.expect(lambda draws: np.exp(draws["treatment"]) > 1.25)
print(f"\nThe chance that treatment adds over a quarter to a lifetime: {longer.value:.2f}")
