"""The Markdown tables at the end of a run. A missed target is marked, and fails nothing."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

# Each contender's figure in each round: seqlane's first, then the baseline's if it ran.
Results = Mapping[str, Sequence[float]]

HEADINGS = ["Case", "seqlane", "Baseline", "Speed", "Target", "Met"]


@dataclass(frozen=True)
class Row:
    case: str
    figure: str
    baseline: str = ""
    ratio: float | None = None
    target: str = ""
    met: bool | None = None

    def cells(self) -> list[str]:
        ratio = "" if self.ratio is None else f"{self.ratio:.2f}x"
        met = {None: "", True: "yes", False: "**no**"}[self.met]
        return [self.case, self.figure, self.baseline, ratio, self.target, met]


class Report:
    """The rows of one benchmark. A floor is a target speed, as a multiple of the baseline's."""

    def __init__(self) -> None:
        self.rows: list[Row] = []

    def speeds(self, case: str, results: Results, unit: str, floor: float | None = None) -> None:
        """Compare figures of which more is better."""
        ours, *theirs = results.values()
        self._compare(case, results, unit, median_ratio(ours, *theirs) if theirs else None, floor)

    def costs(self, case: str, results: Results, unit: str, floor: float | None = None) -> None:
        """Compare figures of which less is better."""
        ours, *theirs = results.values()
        self._compare(case, results, unit, median_ratio(*theirs, ours) if theirs else None, floor)

    def figure(
        self,
        case: str,
        value: float,
        unit: str,
        *,
        at_most: float | None = None,
        at_least: float | None = None,
    ) -> None:
        """Add a figure that has no baseline."""
        target, met = "", None
        if at_most is not None:
            target, met = f"≤ {at_most:,g} {unit}", value <= at_most
        elif at_least is not None:
            target, met = f"≥ {at_least:,g} {unit}", value >= at_least
        self.rows.append(Row(case, f"{rounded(value)} {unit}", target=target, met=met))

    def _compare(
        self, case: str, results: Results, unit: str, ratio: float | None, floor: float | None
    ) -> None:
        medians = {name: rounded(statistics.median(each)) for name, each in results.items()}
        (_, ours), *theirs = medians.items()
        baseline = "".join(f"{figure} ({name})" for name, figure in theirs)
        target = "" if floor is None else f"≥ {floor:.3g}x"
        met = None if floor is None or ratio is None else ratio >= floor
        self.rows.append(Row(case, f"{ours} {unit}", baseline, ratio, target, met))


def median_ratio(above: Sequence[float], below: Sequence[float]) -> float:
    """The median of the pairs' ratios, which cancels noise that both sides of a pair shared."""
    return statistics.median(a / b for a, b in zip(above, below, strict=True))


def markdown(tables: Mapping[str, list[Row]]) -> Iterator[str]:
    for title, rows in tables.items():
        yield from (f"### {title}", "", *table(HEADINGS, [row.cells() for row in rows]), "")


def shortfalls(tables: Mapping[str, list[Row]]) -> Iterator[str]:
    """Lines that name each missed target, and each case that is slower than its baseline."""
    rows = [row for each in tables.values() for row in each]
    met = [row.met for row in rows if row.met is not None]
    yield f"{sum(met)} of {len(met)} targets met."
    yield from (f"- Missed: {row.case}" for row in rows if row.met is False)
    yield from (
        f"- Slower than its baseline: {row.case} ({row.ratio:.2f}x)"
        for row in rows
        if row.ratio is not None and row.ratio < 1
    )


def rounded(value: float) -> str:
    """Writes three significant digits, or all that come before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The lines of a Markdown table, without the columns that are empty."""
    columns = zip(headings, *rows, strict=True)
    used = [(heading, *cells) for heading, *cells in columns if any(cells)]
    widths = [max(map(len, column)) for column in used]
    first, *lines = zip(*used, strict=True)
    for line in (first, ["-" * width for width in widths], *lines):
        yield f"| {' | '.join(map(str.ljust, line, widths))} |"
