"""The effect of coaching in eight schools, written in its centred form. Data: Rubin (1981)."""

import ppl

m = ppl.Model()
mu = m.prior("mu", ppl.Normal(0, 5))
tau = m.prior("tau", ppl.HalfCauchy(5))
theta = m.prior("theta", ppl.Normal(mu, tau), dims={"school": list("ABCDEFGH")})
m.observe("effect", ppl.Normal(theta, [15, 10, 16, 11, 9, 11, 10, 18]), [28, 8, -3, 7, -1, 1, 18, 12])

print(m.plan(), end="\n\n")
print(m.fit(seed=1).summary().round(2).to_string())
