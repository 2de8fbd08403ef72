"""The disk cache of the entry points, tried on a private copy of the kernels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ppl.backend.kernels import entry

ANNOUNCEMENT = "compiling the sampler"
SCRIPT = """
import ctypes
import numpy as np
from ppl.backend.kernels import entry

@ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.POINTER(ctypes.c_double)] * 4)
def double(source, target, constants, work):
    target[0] = 2 * source[0]
    return 0.0

source, target = np.array([1.0, 2.0, 3.0]), np.zeros(3)
results, address = np.zeros(3), ctypes.cast(double, ctypes.c_void_p).value
entry.map_rows()((address, 0, 0, source.ctypes.data, 1, target.ctypes.data, 1, results.ctypes.data, 3))
print(*target)
"""


@pytest.fixture
def kernels(tmp_path):
    folder = tmp_path / "ppl" / "backend" / "kernels"
    shutil.copytree(Path(entry.__file__).parent, folder, ignore=shutil.ignore_patterns("__pycache__"))
    for package in folder.parents[:2]:
        (package / "__init__.py").touch()
    return folder


def run(kernels):
    """The rows that a new process computes, and how often it announces a compilation."""
    root = kernels.parents[2]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"], str(root / "home"))
    command = [sys.executable, "-B", "-c", SCRIPT]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return [float(word) for word in done.stdout.split()], done.stderr.count(ANNOUNCEMENT)


def test_the_cache_is_reused_until_a_kernel_changes(kernels):
    assert run(kernels) == ([2, 4, 6], 1)
    assert run(kernels) == ([2, 4, 6], 0)

    # Numba alone would not notice a change outside the entry point's file.
    (kernels / "native.py").write_text((kernels / "native.py").read_text() + "\n")
    assert run(kernels) == ([2, 4, 6], 1)

    source = (kernels / "sweep.py").read_text()
    assert source.count("range(rows)") == 1
    (kernels / "sweep.py").write_text(source.replace("range(rows)", "range(rows - 1)"))
    assert run(kernels) == ([2, 4, 0], 1)


def test_every_source_is_in_the_key(kernels, monkeypatch):
    digest = entry._source_digest.__wrapped__
    digests = [digest()]
    monkeypatch.setattr(entry, "__file__", str(kernels / "entry.py"))
    assert digest() == digests[0]
    for path in sorted(kernels.rglob("*.py")):
        path.write_bytes(path.read_bytes() + b"\n")
        digests.append(digest())
    assert len(set(digests)) == len(digests) > 10


def test_it_runs_when_no_cache_folder_is_writable(kernels):
    # Files in the place of the folders stop even a superuser, which permissions would not.
    root = kernels.parents[2]
    (kernels / "__pycache__").touch()
    (root / "home").touch()
    assert run(kernels) == ([2, 4, 6], 1)
    assert not list(root.rglob("*.nb[ic]"))
