"""The table at the end of a run. A missed target is marked, and fails nothing."""

from collections.abc import Iterator


class Report:
    def __init__(self) -> None:
        self.throughput: list[dict[str, str]] = []
        self.others: list[dict[str, str]] = []

    def add(self, measure: str, figure: str, target: str = "", met: bool = True) -> None:
        self.others.append({"measure": measure, "figure": figure, "target": mark(target, met)})

    def lines(self) -> Iterator[str]:
        for rows in (self.throughput, self.others):
            if rows:
                yield from _table(rows)
                yield ""


def mark(text: str, met: bool) -> str:
    return text if met else f"{text} MISSED"


def _table(rows: list[dict[str, str]]) -> Iterator[str]:
    """Markdown, so that it can go into the docs as it is."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [names, *([row.get(name, "-") for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for line in cells:
        yield f"| {' | '.join(map(str.ljust, line, widths))} |"
