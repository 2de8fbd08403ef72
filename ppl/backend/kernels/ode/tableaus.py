"""The two Runge-Kutta methods. In both, the first stage is the old state and the last is the new.

Row i of a tableau gives stage i from the slopes before it. The row after the last stage gives the new state from all.
"""

from collections.abc import Sequence

import numpy as np

from ppl.ir.graph import Array


def _tableau(rows: Sequence[Sequence[float]], diagonal: float) -> Array:
    square = np.zeros((len(rows) + 2, len(rows) + 1))
    for i, row in enumerate([*rows, [*rows[-1], diagonal]], 1):
        square[i, : len(row)] = row
    return square


# Dormand and Prince's pair of orders 5 and 4.
STAGES = 7
EXPLICIT = _tableau(
    [
        [1 / 5],
        [3 / 40, 9 / 40],
        [44 / 45, -56 / 15, 32 / 9],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ],
    0.0,
)
EXPLICIT_TIMES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
EXPLICIT_ERROR = np.array([-71 / 57600, 0, 71 / 16695, -71 / 1920, 17253 / 339200, -22 / 525, 1 / 40])
# Shampine's interpolant: each slope's weight, by powers from 1 to 4 of the share of the step.
DENSE = np.array(
    [
        [1, -8048581381 / 2820520608, 8663915743 / 2820520608, -12715105075 / 11282082432],
        [0, 0, 0, 0],
        [0, 131558114200 / 32700410799, -68118460800 / 10900136933, 87487479700 / 32700410799],
        [0, -1754552775 / 470086768, 14199869525 / 1410260304, -10690763975 / 1880347072],
        [0, 127303824393 / 49829197408, -318862633887 / 49829197408, 701980252875 / 199316789632],
        [0, -282668133 / 205662961, 2019193451 / 616988883, -1453857185 / 822651844],
        [0, 40617522 / 29380423, -110615467 / 29380423, 69997945 / 29380423],
    ]
)

# Kennedy and Carpenter's L-stable pair of orders 4 and 3. Each stage after the first also has its own slope in it.
IMPLICIT_STAGES, DIAGONAL = 6, 1 / 4
IMPLICIT = _tableau(
    [
        [1 / 4],
        [8611 / 62500, -1743 / 31250],
        [5012029 / 34652500, -654441 / 2922500, 174375 / 388108],
        [15267082809 / 155376265600, -71443401 / 120774400, 730878875 / 902184768, 2285395 / 8070912],
        [82889 / 524892, 0, 15625 / 83664, 69875 / 102672, -2260 / 8211],
    ],
    DIAGONAL,
)
IMPLICIT_TIMES = np.array([0, 1 / 2, 83 / 250, 31 / 50, 17 / 20, 1])
IMPLICIT_ERROR = IMPLICIT[-1] - np.array(
    [4586570599 / 29645900160, 0, 178811875 / 945068544, 814220225 / 1159782912, -3700637 / 11593932, 61727 / 225920]
)
