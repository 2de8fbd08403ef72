"""The API reference lists every public name, with arguments that it takes and links that lead somewhere."""

import inspect
import re
from pathlib import Path

import pytest

import ppl

DOCS = Path(__file__).resolve().parent.parent / "docs"
TEXT = (DOCS / "api.md").read_text()
# Each entry is a code span in a table's first column, such as `m.prior(name, dist, *, shape=)`.
ENTRIES = [
    entry
    for cell in re.findall(r"^\| (.*?) \|", TEXT, re.MULTILINE)
    for entry in re.findall(r"`([\w.]+)\.(\w+)(?:\((.*?)\))?`", cell)
]


@pytest.fixture(scope="module")
def owners():
    m = ppl.Model()
    d = m.table({"g": ["a"]})
    dist = ppl.Normal(0, 1)
    m.prior("x", dist)
    return {
        **{module.__name__: module for module in (ppl, ppl.gp, ppl.linalg)},
        "ppl.MarkovChain": ppl.MarkovChain,
        "chain": ppl.MarkovChain([[1.0]]),
        "m": m,
        "d": d,
        "group": d.group("g"),
        "dist": dist,
        "plan": m.plan(),
        "fit": m.fit(10, seed=1, check=False),
    }


@pytest.mark.parametrize("owner", ["ppl", "ppl.gp", "ppl.linalg", "m", "fit", "chain"])
def test_every_public_name_is_listed(owner, owners):
    public = getattr(owners[owner], "__all__", None) or [name for name in dir(owners[owner]) if name[0] != "_"]
    spellings = {owner, "ppl.MarkovChain"} if owner == "chain" else {owner}
    listed = {name for prefix, name, _ in ENTRIES if prefix in spellings}
    listed |= {prefix.removeprefix(f"{owner}.") for prefix, _, _ in ENTRIES}
    assert set(public) - listed == set()


def test_every_listed_name_exists(owners):
    assert [f"{prefix}.{name}" for prefix, name, _ in ENTRIES if not hasattr(owners[prefix], name)] == []


def test_listed_arguments_are_those_of_the_code(owners):
    wrong = {}
    for prefix, name, arguments in ENTRIES:
        if callable(function := getattr(owners[prefix], name, None)) and arguments:
            listed = [word for word in re.findall(r"(?:^|, )\**(\w*)", arguments) if word]
            taken = list(inspect.signature(function).parameters)
            if not (set(listed) <= set(taken) if "..." in arguments else sorted(listed) == sorted(taken)):
                wrong[f"{prefix}.{name}"] = taken
    assert wrong == {}


@pytest.mark.parametrize("page", ["api.md", "habits.md"])
def test_links_lead_to_a_page_and_a_heading(page):
    def leads_somewhere(name, anchor):
        headings = re.findall(r"^#+ (.*)", (DOCS / name).read_text(), re.MULTILINE) if (DOCS / name).exists() else []
        return any(anchor in ("", re.sub(r"[^\w -]", "", text).lower().replace(" ", "-")) for text in headings)

    links = re.findall(r"\]\((\w+\.md)#?([\w-]*)\)", (DOCS / page).read_text())
    assert links
    assert [link for link in links if not leads_somewhere(*link)] == []
