"""The results of a benchmark run, as a Markdown table."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from targets import TARGETS

COLUMNS = {"Workload": 16, "kiln ms": 8, "Peer ms": 8, "Peer": 11, "Ratio": 5, "Goal ms": 7, "Error": 8}
COLUMNS |= {"Layers": 6, "Build s": 7, "Verdict": 7}
# On seeded weights this only tells 8-bit rounding from a wrong result. tests/models measures accuracy.
QUANTIZED_ERROR_LIMIT = 0.25


@dataclass
class Result:
    name: str
    quantized: bool = False
    failure: str = ""
    ms: float | None = None
    error: float | None = None
    layers: int | None = None
    build_seconds: float | None = None
    # Other workloads were being exported meanwhile, and took some of the cores.
    shared_cores: bool = False
    goal_ms: float | None = None
    peer_ms: float | None = None
    peer: str = ""

    @property
    def passed(self) -> bool:
        limit = QUANTIZED_ERROR_LIMIT if self.quantized else TARGETS[self.name].error_limit
        return not self.failure and self.error is not None and self.error <= limit

    @property
    def ratio(self) -> float | None:
        """A time counts only with its error."""
        return self.peer_ms / self.ms if self.passed and self.peer_ms and self.ms else None

    def offer_peer(self, ms: float | None, peer: str) -> None:
        if ms is not None and (self.peer_ms is None or ms < self.peer_ms):
            self.peer_ms, self.peer = ms, peer


def line(cells: Iterable[str]) -> str:
    padded = (cell.ljust(width) for cell, width in zip(cells, COLUMNS.values(), strict=True))
    return f"| {' | '.join(padded)} |"


def header() -> str:
    return line(COLUMNS) + "\n" + line("-" * width for width in COLUMNS.values())


def row(result: Result) -> str:
    def number(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    return line(
        [
            result.name,
            number(result.ms, ".4g"),
            number(result.peer_ms, ".4g"),
            result.peer or "-",
            number(result.ratio, ".2f"),
            number(result.goal_ms, "g"),
            "-" if result.error is None else f"{100 * result.error:.2g}%",
            number(result.layers, "d"),
            number(result.build_seconds, ".1f") + ("*" if result.shared_cores else ""),
            "ok" if result.passed else result.failure or "WRONG",
        ]
    )


def table(results: list[Result]) -> str:
    lines = [header(), *map(row, results), ""]
    if ratios := [result.ratio for result in results if result.ratio]:
        mean = statistics.geometric_mean(ratios)
        lines.append(
            f"Geometric mean of the ratios: {mean:.2f}, over {len(ratios)} of {len(results)} workloads."
        )
    if any(result.peer == "recorded" for result in results):
        lines.append("recorded: PyTorch's time on an H100 from targets.py, not measured in this run.")
    if any(result.shared_cores for result in results):
        lines.append("*: built while other workloads were being exported. A second run reuses the exports.")
    return "\n".join(lines)
