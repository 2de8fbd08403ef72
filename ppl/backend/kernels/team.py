"""Share the slabs of one long loop among threads, through a board at the head of a chain's work.

The chain's own thread posts a job and takes slabs from the front. Any helpers take theirs from the back, so that
each tends to find its data in its own cache. A slab's result does not depend on who took it, and nobody waits for a
helper who has taken none.
"""

from ppl.backend.kernels.native import add_atomically, call_slab, give_way, integers, kernel, peek, publish, swap

# The words of a board. CLAIMS holds the first slab that is left, and above `_HALF` bits the one after the last.
CLAIMS, FUNCTION, A, B, C, D = range(6)
FINISHED, NOTES = 8, 16
_HALF = 32
_PATIENCE = 2000


@kernel
def _take_one(address: int, from_back: bool) -> bool:
    """False if there was nothing to take."""
    board = integers(address)
    claims = peek(board, CLAIMS)
    first, stop = claims & ((1 << _HALF) - 1), claims >> _HALF
    if first >= stop:
        return False
    # The job is read only once a slab is held, since until that is finished no other can be posted.
    if swap(board, claims, claims - (1 << _HALF) if from_back else claims + 1):
        call_slab(board[FUNCTION], board[A], board[B], board[C], board[D], stop - 1 if from_back else first)
        add_atomically(board, FINISHED, 1)
    return True


def share(a: int, b: int, c: int, work: int, function: int, first: int, stop: int) -> None:
    """Call `function(a, b, c, work, slab)` once for each slab from `first` to before `stop`."""
    board = integers(work)
    board[FUNCTION], board[A], board[B], board[C], board[D], board[FINISHED] = function, a, b, c, work, 0
    publish(board, CLAIMS, first + (stop << _HALF))
    while _take_one(work, False):
        pass
    waited = 0
    while peek(board, FINISHED) < stop - first:
        waited += 1
        if waited % _PATIENCE == 0:
            give_way()


def assist(arguments: tuple[int, ...]) -> None:
    """Take slabs from `count` boards that lie `pitch` bytes apart, until the word at `dismissed` is set."""
    boards, pitch, count, turn, dismissed = arguments
    idle = 0
    while not peek(integers(dismissed), 0):
        if not _take_one(boards + pitch * (turn % count), True):
            turn, idle = turn + 1, idle + 1
            if idle % _PATIENCE == 0:
                give_way()
