"""Access to the reference posteriors, which are read in place from beside the repository."""

import importlib
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from .extra import MODELS
from .protocol import BenchmarkError

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT.parent / "shared" / "posteriors"
OWN_REFERENCES = ROOT / "benchmarks" / "extra" / "moments"
SPELLINGS = "spellings"


def catalogue() -> ModuleType:
    """The module with the data loader, the comparison and its thresholds. It does not import ppl."""
    if not (FOLDER / "catalogue.py").is_file():
        raise BenchmarkError(f"the reference posteriors are missing: expected them in {FOLDER}")
    if str(FOLDER) not in sys.path:
        sys.path.append(str(FOLDER))
    return importlib.import_module("catalogue")


def registry() -> dict[str, Any]:
    """Every posterior by name, each with its group, the name of its data and its ppl model."""
    posteriors: dict[str, Any] = catalogue().POSTERIORS
    importlib.import_module("models")
    own = importlib.import_module("benchmarks.extra.models")
    for name, (data, _) in MODELS.items():
        catalogue().posterior("further", data)(getattr(own, name))
    for name, declare in vars(importlib.import_module("benchmarks.extra.spellings")).items():
        if name != spelt(name):
            catalogue().posterior(SPELLINGS, posteriors[spelt(name)].data)(declare)
    return posteriors


def spelt(name: str) -> str:
    """The posterior that this is a spelling of, which may be itself."""
    return name.partition("__")[0] or name


def reference(name: str) -> Any:
    return json.loads(
        ((OWN_REFERENCES if name in MODELS else FOLDER / "reference") / f"{spelt(name)}.json").read_text()
    )


def by_group(names: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(registry()[name].group, []).append(name)
    return groups


def select(names: list[str]) -> list[str]:
    """The posteriors that are named, or whose group is."""
    groups = {name: posterior.group for name, posterior in registry().items()}
    known = dict.fromkeys([*groups.values(), *groups])
    if unknown := [name for name in names if name not in known]:
        raise BenchmarkError(f"no such group or posterior: {', '.join(unknown)}; there are {', '.join(known)}")
    return [name for name, group in groups.items() if name in names or group in names]
