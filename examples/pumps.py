"""Failure rates of ten power-plant pumps. The rates are integrated out while their prior's shape is sampled.

Data: Gaver and O'Muircheartaigh (1987). Times are in thousands of hours.
"""

import ppl

pumps = {
    "pump": range(1, 11),
    "time": [94.3, 15.7, 62.9, 126, 5.24, 31.4, 1.05, 1.05, 2.1, 10.5],
    "failures": [5, 1, 5, 14, 3, 19, 1, 1, 4, 22],
}

m = ppl.Model()
d = m.table(pumps)
pump = d.group("pump")
alpha = m.prior("alpha", ppl.Exponential(rate=1))
beta = m.prior("beta", ppl.Gamma(0.1, rate=1))
rate = m.prior("rate", ppl.Gamma(alpha, rate=beta), dims=pump)
m.observe("y", ppl.Poisson(rate[pump] * d["time"]), d["failures"])

print(m.plan(), end="\n\n")
print(m.fit(seed=1).summary().round(3).to_string())
