"""Turns a row's figures into a line of a Markdown table, and several into a chart."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rows import FERRULE, PEAK, Figures, Row

HEADING = "| Work | Ferrule | Peers | Ratio (range) | Target | Of peak |\n|---|--:|---|---|---|--:|"


@dataclass(frozen=True)
class Outcome:
    row: Row
    figures: Figures

    @property
    def peers(self) -> list[str]:
        return [name for name in self.figures.rounds if name not in (FERRULE, PEAK)]

    @cached_property
    def rival(self) -> str:
        return min(self.row.rivals or self.peers, key=self._median)

    @cached_property
    def ratios(self) -> list[float]:
        return self._ratios(FERRULE, self.rival)

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    def __str__(self) -> str:
        peers = [f"{name} {self._figure(name)}" for name in self.peers]
        if len(peers) > 1:
            rival = self.peers.index(self.rival)
            peers[rival] = f"**{peers[rival]}**"
        of_peak = self._ratios(PEAK, FERRULE) if PEAK in self.figures.rounds else None
        cells = [
            self.row.name,
            self._figure(FERRULE),
            ", ".join(peers),
            f"{self.ratio:.2f} ({min(self.ratios):.2f} to {max(self.ratios):.2f})",
            verdict(self.ratio, self.row.target),
            f"{statistics.median(of_peak):.0%}" if of_peak else "",
        ]
        return f"| {' | '.join(cells)} |"

    def _median(self, name: str) -> float:
        return statistics.median(self.figures.rounds[name])

    def _ratios(self, first: str, second: str) -> list[float]:
        rounds = self.figures.rounds
        return [a / b for a, b in zip(rounds[first], rounds[second], strict=True)]

    def _figure(self, name: str) -> str:
        value = self._median(name)
        if self.figures.unit == "bytes":
            return f"{value / 2**20:.0f} MiB"
        if value < 1e-4:
            return f"{value * 1e6:.3g} us"
        return f"{value * 1e3:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def verdict(ratio: float, target: float | None) -> str:
    return "" if target is None else f"{target}: {'met' if ratio <= target else 'MISSED'}"


def summary(outcomes: Sequence[Outcome]) -> str:
    mean = statistics.geometric_mean(outcome.ratio for outcome in outcomes)
    worst = max(outcomes, key=lambda outcome: outcome.ratio)
    missed = sum(o.row.target is not None and o.ratio > o.row.target for o in outcomes)
    return (
        f"{len(outcomes)} rows, {missed} missed. The geometric mean of the ratios is {mean:.2f}, "
        f"and the largest is {worst.ratio:.2f} ({worst.row.name})."
    )


def save_chart(outcomes: Sequence[Outcome], path: Path) -> None:
    """Draws a bar for each ratio, with its range and a mark at its target."""
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1 + 0.26 * len(outcomes)), layout="constrained")
    axes = figure.subplots()
    labels = [f"{outcome.row.name}  [{outcome.rival}]" for outcome in outcomes]
    spread = [
        [outcome.ratio - min(outcome.ratios) for outcome in outcomes],
        [max(outcome.ratios) - outcome.ratio for outcome in outcomes],
    ]
    axes.barh(labels, [outcome.ratio for outcome in outcomes], xerr=spread, color="#6f9fd8")
    targets = [outcome.row.target or float("nan") for outcome in outcomes]
    axes.plot(targets, labels, "D", color="#c0392b", markersize=4, label="target")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_ylim(len(outcomes) - 0.4, -0.6)
    axes.set_xlabel("Ferrule over the peer (less is better)")
    axes.legend(loc="upper right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ferrule"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
