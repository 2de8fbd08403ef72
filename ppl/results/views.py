"""A fit as a notebook shows it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ppl import markup
from ppl.results.diagnostics import diagnose, interval
from ppl.results.elements import choose

if TYPE_CHECKING:
    from ppl.results.fit import Fit

_MOST_ROWS = 30
_MOST_WARNINGS = 20
# A fit that skipped its checks is checked for the view only if it holds no more numbers than this.
_MOST_CHECKED = 2_000_000


def _rounded(value: float, sd: float) -> str:
    """To the second digit of the sd, however far from zero the value lies."""
    if not (math.isfinite(value) and 1e-6 < sd < 1e9):
        return f"{value:.6g}"
    return f"{value:.{max(1 - math.floor(math.log10(sd)), 0)}f}"


def fit_html(fit: Fit) -> str:
    """Only the rows that are shown are summarised."""
    shown = choose(fit, None, _MOST_ROWS)
    chains, draws, _ = shown.draws.shape
    seconds = f", in {fit.timings['total']:.2f} s" if "total" in fit.timings else ""
    html = markup.paragraph(
        f"{chains} chain{'s' * (chains > 1)} of {draws:,} draws, after {fit.warmup:,} of warm-up{seconds}. "
        f"The seed is {fit.seed}."
    )
    if fit._warnings is None and chains * draws * shown.total > _MOST_CHECKED:
        html += markup.paragraph("Convergence has not been checked. fit.warnings does that.")
    elif warnings := fit.warnings:
        html += markup.paragraph(f"⚠ {len(warnings)} warning{'s' * (len(warnings) > 1)}:")
        html += markup.bullets(
            warnings[:_MOST_WARNINGS] + ["fit.warnings has the rest."] * (len(warnings) > _MOST_WARNINGS)
        )
    else:
        html += markup.paragraph("The checks found nothing wrong.")
    found, ends = diagnose(shown.draws, 1), interval(shown.draws, 0.89, "eti")
    rows = [
        [
            label,
            *(_rounded(x, found["sd"][k]) for x in (found["mean"][k], found["sd"][k], *ends[:, k])),
            *(f"{found[column][k]:.0f}" for column in ("ess_bulk", "ess_tail")),
            f"{found['r_hat'][k]:.3f}",
        ]
        for k, label in enumerate(shown.labels)
    ]
    html += markup.table(
        ("", "mean", "sd", "eti89_lb", "eti89_ub", "ess_bulk", "ess_tail", "r_hat"), rows, numbers=True
    )
    if note := shown.left_out("fit.summary() has them all."):
        html += markup.paragraph(note)
    return html + markup.folded("Plan", fit.plan._repr_html_())
