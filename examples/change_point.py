"""When did a rate of accidents fall? The year is a discrete unknown, and every step is a Gibbs step.

The counts are simulated, with a fall from 3 a year to 1 in 1890.
"""

import numpy as np

import ppl

years = np.arange(1851, 1963)
accidents = np.random.default_rng(1).poisson(np.where(years < 1890, 3, 1))

m = ppl.Model()
switch = m.prior("switch", ppl.DiscreteUniform(years[1], years[-1]))
early = m.prior("early", ppl.Exponential(rate=1))
late = m.prior("late", ppl.Exponential(rate=1))
m.observe("accidents", ppl.Poisson(ppl.where(years < switch, early, late)), accidents)

print(m.plan(), end="\n\n")
print(m.fit(seed=1).summary().round(2).to_string())
