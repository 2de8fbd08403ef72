"""Peak memory, as Linux reports it."""

from pathlib import Path


def peak_megabytes(pid: int | None = None) -> float:
    """A running process's peak RSS, by default this one's. `getrusage` would not do: it starts from the parent's."""
    kibibytes = Path(f"/proc/{pid or 'self'}/status").read_text().partition("VmHWM:")[2].split()[0]
    return int(kibibytes) * 1024 / 1e6
