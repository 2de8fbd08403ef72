"""The effect of coaching in eight schools. Data: Rubin (1981)."""

import ppl

schools = {
    "school": list("ABCDEFGH"),
    "effect": [28, 8, -3, 7, -1, 1, 18, 12],
    "error": [15, 10, 16, 11, 9, 11, 10, 18],
}

m = ppl.Model()
d = m.table(schools)
school = d.group("school")
mu = m.prior("mu", ppl.Normal(0, 5))
tau = m.prior("tau", ppl.HalfCauchy(5))
theta = m.derive("theta", mu + tau * m.prior("z", ppl.Normal(0, 1), dims=school))
m.observe("y", ppl.Normal(theta[school], d["error"]), d["effect"])

print(m.fit(seed=1).summary(["mu", "tau", "theta"]).round(2).to_string())
