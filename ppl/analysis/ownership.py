"""Which elements of the unknowns belong to a single row of an observation."""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from ppl.analysis.density import Term, terms
from ppl.dsl.model import Statement
from ppl.ir.graph import Array, Node, positions, walk
from ppl.ir.interpret import evaluate

NOBODY = -1


def own_elements(statements: Mapping[str, Statement], observed: Statement) -> dict[str, Array]:
    """For each row, the element of an unknown that nothing else reads, or NOBODY. The last declared comes first.

    What is read by the prior of a row's own element counts as read by the row.
    """
    found = {term.statement.name: term for term in terms(statements.values(), in_support=False)}
    rows = np.arange(np.prod(found[observed.name].shape, dtype=int))
    owners, elements = {observed.name: rows}, {}
    for name, s in reversed(list(statements.items())):
        x = s.value.node
        # Scalars that a loop declared would each need code of their own.
        if s.kind != "prior" or not s.dist or not s.dist.proper or s.dist.event_rank or not (x.shape and x.size):
            continue
        shared, pairs = np.zeros(x.size + 1, int), [np.empty((2, 0), int)]
        for other, term in found.items():
            for first, last in _spans(term, x) if other != name else ():
                row = owners.get(other, np.full(first.shape, NOBODY))
                single = (first == last) & (row != NOBODY)
                wide = (first <= last) & ~single
                np.add.at(shared, first[wide], 1)
                np.add.at(shared, last[wide] + 1, -1)
                pairs.append(np.stack([row[single], first[single]]))
                # A row that reads several elements has none of its own.
                pairs += [np.stack([row, end])[:, wide & (row != NOBODY)] for end in (first, last)]
        row, element = np.divmod(np.unique(np.array([x.size, 1]) @ np.hstack(pairs)), x.size)
        alone = (np.bincount(row)[row] == 1) & (np.bincount(element)[element] == 1) & (shared.cumsum()[element] == 0)
        if alone.any() and s.dist.support.is_interval:
            owners[name], elements[name] = np.full(x.size, NOBODY), np.full(rows.size, NOBODY)
            owners[name][element[alone]], elements[name][row[alone]] = row[alone], element[alone]
    return elements


def _spans(term: Term, x: Node) -> list[tuple[Array, Array]]:
    """The first and the last element of `x` that each element of the term reads. If none, the first is the greater."""
    if x.detail not in term.density.inputs:
        # Only its tests can read it, which follow no rows.
        size, tested = np.prod(term.shape, dtype=int), any(x.detail in test.inputs for test in term.conditions)
        return [(np.zeros(size, int), np.full(size, x.size - 1))] * tested
    ends = (_extreme(term.density, x, np.minimum, x.size), _extreme(term.density, x, np.maximum, -1))
    first, last = (np.broadcast_to(end, term.shape).ravel() for end in ends)
    return [(first, last)]


def _extreme(root: Node, x: Node, pick: np.ufunc, none: int) -> Array:
    found: dict[Node, Array] = {}
    for node in walk([root], lambda node: x.detail not in node.inputs):
        args = [found.get(arg, np.broadcast_to(none, arg.shape)) for arg in node.args]
        if x.detail not in node.inputs:
            continue
        if node.op == "input":
            value = positions(node.shape)
        elif node.op == "where" and node.args[0].known:
            value = np.where(evaluate(node.args[0]), args[1], args[2])
        elif node.elementwise:
            value = reduce(pick, args)
        elif node.op == "take":
            value = np.ravel(args[0])[node.detail]
        elif node.op in ("sum", "max"):
            value = pick.reduce(args[0], node.detail, initial=none)
        elif node.op == "concatenate":
            value = np.concatenate(args, node.detail)
        elif node.op == "gather":
            value = pick(pick.reduce(args[0], None, initial=none), args[1])
        else:
            value = reduce(pick, (pick.reduce(arg, None, initial=none) for arg in args))
        found[node] = np.broadcast_to(value, node.shape)
    return found[root]
