"""A Markov chain forgets its start: every row of T**n tends to the stationary distribution.

The picture is saved as matrix_powers.png. It needs the plot extra.
"""

import ppl

weather = ppl.MarkovChain(
    [
        [0.80, 0.20, 0.00, 0.00],
        [0.30, 0.40, 0.30, 0.00],
        [0.00, 0.45, 0.40, 0.15],
        [0.00, 0.00, 0.60, 0.40],
    ],
    states=["sun", "cloud", "rain", "storm"],
)

print("After 20 days:", weather.power(20).round(3), sep="\n", end="\n\n")
print("Stationary:", weather.stationary().round(3).to_string(), sep="\n", end="\n\n")
print(f"Every start is within 0.01 of it after {weather.mixing_time(0.01)} days.")
weather.plot_powers(30).savefig("matrix_powers.png", dpi=120)
