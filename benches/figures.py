"""The comparisons that docs/performance.md shows, and the command that puts them there.

`python -m benches.figures NAME...` measures each named table, prints it, and replaces the one on
the page, which lies between the comments `<!-- NAME -->` and `<!-- end -->`.
"""

import os
import platform
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from . import chart
from .comparisons import Measured, Rounds, Traffic, compare
from .harness import QUICK, ROOT, isolated, scaled
from .memory import MB
from .report import median_ratio, rounded, table
from .rivals.replies import Plan
from .texts import TEXTS

WAYS_TO_READ = {"chunk by chunk": False, "merged": True}
# The megabytes of each long reply, its text, and the bytes in each of its pieces.
LONG_REPLIES = {
    "24 MB of prose, 16 B pieces": (24, "prose", 16),
    "32 MB of code, 256 B pieces": (32, "code", 256),
    "40 MB of CJK, 4 KB pieces": (40, "CJK", 4000),
}
# The bytes in a piece, and the megabytes of a reply of such pieces.
PIECE_SIZES = {
    "4 B": (4, 2),
    "64 B": (64, 16),
    "1 KB": (1000, 32),
    "64 KB": (64_000, 32),
    "4 MB": (4 * MB, 32),
}
# In how many groups an engine steps its streams.
PACES = {"in step": 1, "spread": 20}


class Comparison(NamedTuple):
    """One table of the page. `lines` writes it, and may put a chart in the folder that it gets."""

    cases: Callable[[], dict[Any, Traffic]]
    contenders: list[str]
    rounds: int
    lines: Callable[[Measured, Path], Iterator[str]]

    def measure(self) -> Measured:
        return isolated(compare, self.cases(), self.contenders, self.rounds, loop="uvloop")


def long_replies() -> dict[Any, Traffic]:
    return {
        (title, way): Traffic(Plan.of_size(scaled(size * MB), text, piece_bytes, merged=merged))
        for title, (size, text, piece_bytes) in LONG_REPLIES.items()
        for way, merged in WAYS_TO_READ.items()
    }


def texts_and_sizes() -> dict[Any, Traffic]:
    return {
        (text, title): Traffic(Plan.of_size(scaled(size * MB), text, piece_bytes))
        for text in TEXTS
        for title, (piece_bytes, size) in PIECE_SIZES.items()
    }


def paced_streams() -> dict[Any, Traffic]:
    tokens = 5 if QUICK else 50
    return {
        pace: Traffic(Plan("prose", 4, tokens, groups=groups), at_once=scaled(1000))
        for pace, groups in PACES.items()
    }


def small_calls() -> dict[Any, Traffic]:
    return {"A call of 20 tokens": Traffic(Plan("prose", 4, 20), in_a_row=scaled(1000))}


def cpu_ratio(results: dict[str, Rounds], rival: str, ours: str = "seqlane") -> float:
    """The rival's CPU over seqlane's."""
    return median_ratio(results[rival].cpu_seconds, results[ours].cpu_seconds)


def _long_replies_lines(measured: Measured, folder: Path) -> Iterator[str]:
    def cell(rounds: Rounds) -> str:
        return f"{rounds.megabytes_a_second():,.0f} ({rounds.median_cpu('ms/MB'):.2f})"

    (folder / "long-replies.svg").write_text(chart.draw(measured))
    contenders = next(iter(measured.values()))
    rows = [
        [title, way, *map(cell, results.values()), f"{cpu_ratio(results, 'ZeroMQ'):.1f}"]
        for (title, way), results in measured.items()
    ]
    yield from table(["Reply", "Read", *contenders, "ZeroMQ's CPU over seqlane's"], rows)


def _texts_and_sizes_lines(measured: Measured, folder: Path) -> Iterator[str]:
    rows = [
        [text, *(f"{cpu_ratio(measured[text, size], 'ZeroMQ'):.1f}" for size in PIECE_SIZES)]
        for text in TEXTS
    ]
    return table(["Text", *PIECE_SIZES], rows)


def _paced_streams_lines(measured: Measured, folder: Path) -> Iterator[str]:
    rows = [
        [name, *(rounded(results[name].median_cpu("µs/token")) for results in measured.values())]
        for name in next(iter(measured.values()))
    ]
    return table(["µs of CPU a token", *map(str.capitalize, measured)], rows)


def _small_calls_lines(measured: Measured, folder: Path) -> Iterator[str]:
    [(title, results)] = measured.items()
    costs = [rounded(rounds.median_cpu("µs/call")) for rounds in results.values()]
    return table(["µs of CPU", *results], [[title, *costs]])


_UNPACED = ["seqlane", "ZeroMQ", "gRPC", "SSE", "No transport"]
_PACED = [
    "seqlane",
    "ZeroMQ with tasks",
    "seqlane, pushed",
    "ZeroMQ as in vLLM",
    "gRPC",
    "SSE",
    "No transport",
]
COMPARISONS = {
    "long-replies": Comparison(long_replies, _UNPACED, 5, _long_replies_lines),
    "texts-and-sizes": Comparison(
        texts_and_sizes, ["seqlane", "ZeroMQ"], 15, _texts_and_sizes_lines
    ),
    "paced-streams": Comparison(paced_streams, _PACED, 3, _paced_streams_lines),
    "small-calls": Comparison(small_calls, _UNPACED, 5, _small_calls_lines),
}


def publish(name: str, measured: Measured, folder: Path) -> str:
    """Replaces a table of performance.md in `folder`, and returns the new one."""
    text = "\n".join([*COMPARISONS[name].lines(measured, folder), "", _conditions()])
    page = folder / "performance.md"
    before, opening, rest = page.read_text().partition(f"<!-- {name} -->\n")
    _, closing, after = rest.partition("<!-- end -->")
    assert closing, f"{page} has no place for the table {name}"
    page.write_text(f"{before}{opening}{text}\n{closing}{after}")
    return text


def _conditions() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    cores = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"
    return f"<sub>CPython {platform.python_version()} on Linux, with {cores}.</sub>"


def main(names: list[str]) -> None:
    if QUICK:
        sys.exit("SEQLANE_BENCH_QUICK is set, and the figures of a quick run mean nothing.")
    if not names or not set(names) <= set(COMPARISONS):
        sys.exit(f"Name one or more of these tables: {', '.join(COMPARISONS)}")
    for name in names:
        print(publish(name, COMPARISONS[name].measure(), ROOT / "docs"), end="\n\n")


if __name__ == "__main__":
    main(sys.argv[1:])
