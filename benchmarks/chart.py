"""Draw ppl's lead over the best peer, for each posterior."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from . import posteriors


def draw(leads: dict[str, float], path: Path) -> None:
    ranked = sorted(leads, key=leads.__getitem__)
    figure = Figure(figsize=(7, 1.2 + 0.21 * len(ranked)), layout="constrained")
    axes = figure.subplots()
    for group, names in posteriors.by_group(leads).items():
        bars = axes.barh([ranked.index(n) for n in names], [leads[n] - 1 for n in names], left=1, label=group)
        axes.bar_label(bars, [f"{leads[name]:.3g}" for name in names], padding=3, fontsize=8)
    axes.set(xscale="log", xlabel="Effective draws per second, over the best peer's", xlim=(1, 2 * max(leads.values())))
    axes.set_yticks(range(len(ranked)), ranked, fontsize=8)
    axes.set_xticks([1, 3, 10, 30, 100], ["1x", "3x", "10x", "30x", "100x"])
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.margins(y=0.01)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=90)
