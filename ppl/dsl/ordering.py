"""Text labels sort by the alphabet, which is not the order that a series over months or doses means."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ppl.dsl.axes import Axes
from ppl.dsl.distributions.base import Distribution
from ppl.dsl.distributions.series import AutoRegressive, GaussianRandomWalk
from ppl.dsl.distributions.vectors import Ordered
from ppl.dsl.frames import ordered_categories
from ppl.dsl.table import Group, Table
from ppl.errors import ModelError

_CALENDAR = re.compile(
    r"(?<![a-z])(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    r"|nov(ember)?|dec(ember)?|(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?)(?![a-z])",
    re.IGNORECASE,
)


def check_order(dist: Distribution, axes: Axes, tables: Iterable[Table]) -> None:
    """Refuse a prior that reads its last axis in order, if its labels were sorted into one that they do not mean."""
    if not isinstance(dist, AutoRegressive | GaussianRandomWalk | Ordered) or not axes:
        return
    for table in tables:
        for group in table.used.values():
            if isinstance(group, Group) and group.levels is axes[-1] and _is_misordered(group):
                name, shown = group.detail["name"], ", ".join(map(repr, group.labels[:6].tolist()))
                raise ModelError(
                    f"{type(dist).__name__} follows the order of {name!r}, whose labels were sorted as {shown}. "
                    f"Make them numbers or dates, or give their order with group({name!r}, levels=...)"
                )


def _is_misordered(group: Group) -> bool:
    name = group.detail["name"]
    if not group.sets_labels or group.detail["levels"] is not None or group.table.has_table_of_levels(name):
        return False
    labels = group.labels.tolist()
    if len(labels) < 2 or not all(isinstance(label, str) for label in labels):
        return False
    if (categories := ordered_categories(group.table.columns[name])) is not None:
        return list(filter(set(labels).__contains__, categories)) != labels
    return all(map(_CALENDAR.search, labels)) or any(keys != sorted(keys) for keys in _readings(labels))


def _readings(labels: Sequence[str]) -> Iterator[list[Any]]:
    """The numbers in each label, most significant first, for each way in which they could be meant."""
    if all(re.fullmatch(r"-?\d+(\.\d+)?", label) for label in labels):
        yield list(map(float, labels))
        return
    if len({re.match(r"\D*", label)[0] for label in labels}) > 1:  # type: ignore[index]
        return
    numbers = [list(map(int, re.findall(r"\d+", label))) for label in labels]
    if not all(len(each) in (2, 3) and each[0] <= 53 and each[-1] > 1000 for each in numbers):
        yield numbers
        return
    # The year comes last, after a quarter, a week or a month; or after a day and a month, either way round.
    if all(len(each) == 2 or each[0] <= 12 for each in numbers):
        yield [[each[-1], *each[:-1]] for each in numbers]
    if all(each[1] <= 12 for each in numbers):
        yield [each[::-1] for each in numbers]
