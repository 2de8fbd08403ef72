"""Real posteriors against long Stan runs. They are read from ../shared, which is not part of the project."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / "shared" / "posteriors" / "check.py"


@pytest.mark.skipif(not CHECK.exists(), reason="the reference posteriors are not beside this checkout")
def test_default_fits_match_their_references():
    result = subprocess.run([sys.executable, str(CHECK), "core", "planner"], capture_output=True, text=True)
    assert "17 of 17 posteriors match" in result.stdout, result.stdout + result.stderr
