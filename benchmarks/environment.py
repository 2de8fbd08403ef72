"""The peers' own virtual environment, created when absent and kept to its requirements, and where CmdStan is."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from .protocol import BenchmarkError

PEERS = Path(__file__).resolve().parent / ".peers"
PEER_PYTHON = PEERS / "bin" / "python"
REQUIREMENTS = PEERS.with_name("requirements.txt")
CMDSTAN_PREFIX = PEERS.with_name(".cmdstan")
STAN_PROGRAMS = PEERS.parent / "adapters" / "stan"


def find_cmdstan() -> Path | None:
    """CmdStan's folder: the one that `CMDSTAN` names, or else conda-forge's beside the peers' environment."""
    home = Path(os.environ.get("CMDSTAN") or CMDSTAN_PREFIX / "bin" / "cmdstan")
    return home.resolve() if (home / "makefile").is_file() else None


def ensure_peers(python: str | None) -> None:
    if not PEER_PYTHON.exists():
        _create(python)
    # When every pin is met, pip does nothing and needs no network.
    install = [str(PEER_PYTHON), "-m", "pip", "install", "-q", "--disable-pip-version-check", "-r", str(REQUIREMENTS)]
    if subprocess.run(install, stdout=sys.stderr, check=False).returncode:
        raise BenchmarkError(f"could not install the peers in {PEERS}; see the output above")


def _create(python: str | None) -> None:
    interpreter = _find_interpreter(python)
    print(f"creating the peers' environment in {PEERS}", file=sys.stderr)
    try:
        subprocess.run([interpreter, "-m", "venv", PEERS], stdout=sys.stderr, check=True)
    except BaseException as error:
        shutil.rmtree(PEERS, ignore_errors=True)  # A partial environment would pass for a whole one.
        if isinstance(error, subprocess.CalledProcessError):
            raise BenchmarkError("could not create the peers' environment; see the output above") from error
        raise


def _find_interpreter(python: str | None) -> str:
    candidates = [python] if python else [sys.executable, "python3.12", "python3.13"]
    for candidate in filter(shutil.which, candidates):
        probe = [candidate, "-c", "import sys; sys.exit(sys.version_info < (3, 12))"]
        if subprocess.run(probe, capture_output=True, check=False).returncode == 0:
            return candidate
    raise BenchmarkError(
        f"the peers need Python >= 3.12, and none of these runs it: {', '.join(candidates)}. "
        "Name one with --peer-python, or leave the peers out with --tools ppl"
    )
