"""Write the further models' moments from long NumPyro runs. Run it with the peers' Python, as a module."""

import json
import sys

import numpy as np

from .. import posteriors
from ..adapters import numpyro_adapter
from ..protocol import CHAINS, NONCENTRED, Target
from . import MODELS

DRAWS = 20_000
_DIAGONAL = ("rasch", "robust_radon", "volatility", "hospitals")

if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        data, variables = MODELS[name]
        target = Target(name, NONCENTRED, data, tuple(variables.split()), DRAWS // (4 if name == "rasch" else 1))
        draws = numpyro_adapter.declare(target, dense_mass=name not in _DIAGONAL).sample(2027)
        found = {variable: posteriors.catalogue().moments(x) for variable, x in draws.items()}
        assert max(each.pop("rhat").max() for each in found.values()) < 1.005
        rounded = {
            variable: {key: [float(f"{x:.6g}") for x in np.ravel(each[key])] for key in each if key != "ess"}
            for variable, each in found.items()
        }
        source = f"NumPyro, {CHAINS} chains of {target.draws} draws"
        (posteriors.OWN_REFERENCES / f"{name}.json").write_text(
            json.dumps({"source": source, "variables": rounded}) + "\n"
        )
