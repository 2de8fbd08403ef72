"""Watch Gibbs, Metropolis and HMC explore one correlated Gaussian. It saves three_samplers.gif, and needs matplotlib.

Gibbs and Metropolis creep along the ridge in steps about as long as it is wide. HMC's momentum carries it far along.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation

import ppl

CORRELATION = 0.98
WIDTH = np.sqrt(1 - CORRELATION**2)  # The sd of either coordinate, given the other.
FRAMES = 50

m = ppl.Model()
x = m.prior("x", ppl.Normal(0, 1))
m.prior("y", ppl.Normal(CORRELATION * x, WIDTH))


def gibbs(state, rng):
    """Draw each coordinate from its conditional, given the latest value of the other."""
    x = rng.normal(CORRELATION * state["y"], WIDTH)
    return {"x": x, "y": rng.normal(CORRELATION * x, WIDTH)}


samplers = {
    "Gibbs": ppl.Conditional(gibbs),
    "Metropolis": ppl.Metropolis(proposal=lambda value: ppl.Normal(value, 2 * WIDTH)),
    "HMC": ppl.HMC(step_size=0.1, steps=20, mass=1),
}
start = {"x": -2.5, "y": -1.5}

figure, panels = plt.subplots(
    1, 3, figsize=(9, 3.6), sharex=True, sharey=True, gridspec_kw={"left": 0.07, "right": 0.99}
)
grid_x, grid_y = np.mgrid[-3.5:3.5:200j, -3.5:3.5:200j]
distance = np.hypot(grid_x, (grid_y - CORRELATION * grid_x) / WIDTH)
walks = []
for panel, (name, sampler) in zip(panels, samplers.items(), strict=True):
    # With no warm-up nothing is tuned or thrown away, so the draws show the sampler just as it was set.
    fit = m.fit(method=sampler, warmup=0, init=start, check=False, seed=1)
    print(name, fit.summary()[["mean", "sd", "ess_bulk", "r_hat"]].round(2), sep="\n", end="\n\n")

    path = np.array([[start[axis], *fit[axis].values[0]] for axis in "xy"])
    panel.contour(grid_x, grid_y, distance, levels=[1, 2, 3], colors="lightgrey")
    panel.set(title=name, xlabel="x", aspect="equal")
    walks.append((path, *panel.plot([], [], ".-", linewidth=0.4), *panel.plot([], [], "o")))
panels[0].set_ylabel("y")


def show(frame):
    for path, trail, head in walks:
        trail.set_data(path[:, : frame + 1])
        head.set_data(path[:, [frame]])


FuncAnimation(figure, show, FRAMES).save("three_samplers.gif", writer="pillow", fps=6, dpi=80)
plt.close(figure)
print("Saved three_samplers.gif")
