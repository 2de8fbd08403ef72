"""Weekly counts with a drifting level and a season, a few weeks unrecorded, and a forecast. The data are simulated."""

import numpy as np
import pandas as pd

import ppl

rng = np.random.default_rng(1)
week = np.arange(160)
cases = rng.poisson(np.exp(3 + 0.05 * rng.normal(size=160).cumsum() + 0.4 * np.sin(2 * np.pi * week / 52))).astype(
    float
)
cases[70:73] = np.nan  # never recorded
cases[-4:] = np.nan  # still to come

m = ppl.Model()
d = m.table(pd.DataFrame({"week": week, "cases": cases}), dim="week")
walk = ppl.GaussianRandomWalk(m.prior("step", ppl.HalfNormal(0.2)), initial=ppl.Normal(0, 5))
level = m.prior("level", walk, dims="week")
angle = 2 * np.pi * d["week"] / 52
season = m.prior("sine", ppl.Normal(0, 1)) * ppl.sin(angle) + m.prior("cosine", ppl.Normal(0, 1)) * ppl.cos(angle)
m.observe("cases", ppl.Poisson(ppl.exp(level + season)), d["cases"], missing="impute")

print(m.plan(), end="\n\n")
print(m.fit(seed=1).summary(["step", "sine", "cosine", "cases_missing"]).round(2).to_string())
