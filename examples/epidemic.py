"""An outbreak with a lockdown: infer the rates of an SIR model, and the lockdown's effect, from daily counts."""

import numpy as np

import ppl

POPULATION, LOCKDOWN = 2000, 20
days = np.arange(1, 61)


def infectious(contact, recovery, effect, first):
    def rhs(t, y):
        susceptible, ill = y
        infections = contact * ppl.where(t < LOCKDOWN, 1, 1 - effect) * susceptible * ill / POPULATION
        return [-infections, infections - recovery * ill]

    return ppl.ode(rhs, [POPULATION - first, first], days)[:, 1]


# With plain numbers the solution is an array, so the same function simulates the data.
counts = np.random.default_rng(1).poisson(infectious(0.5, 0.15, 0.5, 5))

m = ppl.Model()
contact = m.prior("contact", ppl.LogNormal(np.log(0.5), 0.5))
recovery = m.prior("recovery", ppl.LogNormal(np.log(0.2), 0.2))
effect = m.prior("effect", ppl.Beta(2, 2))
first = m.prior("first", ppl.LogNormal(1, 1))
m.derive("R0", contact / recovery)
m.observe("counts", ppl.Poisson(infectious(contact, recovery, effect, first)), counts)

fit = m.fit(seed=1)
print(fit.summary().round(3).to_string())
print(fit.failed_solves)
