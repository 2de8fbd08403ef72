"""A smooth Gaussian field on a cubic grid, seen through Poisson counts, with its draws streamed to disk.

`python field.py 100 field.zarr` has a million parameters. Stop it at any time: the same command goes on.
"""

import sys
import tempfile

import numpy as np
from scipy.ndimage import gaussian_filter

import ppl

side = int(sys.argv[1]) if len(sys.argv) > 1 else 12
rng = np.random.default_rng(0)
truth = 4 * gaussian_filter(rng.normal(size=(side, side, side)), 1.2, mode="wrap")

m = ppl.Model()
field = m.prior("field", ppl.Normal(0, 1), shape=truth.shape)
m.potential("neighbours", -0.5 * sum((np.diff(field, axis=axis) ** 2).sum() for axis in range(3)))
m.derive("roughness", (np.diff(field) ** 2).mean())
m.observe("galaxies", ppl.Poisson(10 * ppl.exp(field)), rng.poisson(10 * np.exp(truth)))

with tempfile.TemporaryDirectory() as scratch:
    fit = m.fit(seed=1, store=sys.argv[2] if len(sys.argv) > 2 else f"{scratch}/field.zarr")
    print(fit.summary(["roughness"]).round(3).to_string())
    # Only this plane is read from the store.
    plane = fit["field"][:, :, 0].mean(("chain", "draw"))
print(f"Correlation with the truth in one plane: {np.corrcoef(np.ravel(plane), truth[0].ravel())[0, 1]:.2f}")
