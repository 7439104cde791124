"""A worker and its host, against other ways to join them.

These are the comparisons of docs/performance.md, with a target for each against ZeroMQ.
"""

import shutil
import sys
from xml.etree import ElementTree

import pytest

from .comparisons import missing_libraries
from .figures import COMPARISONS, publish
from .harness import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads another process's clock")

# The other long replies have a floor of 1. With smaller pieces the generator is much of the cost,
# and with larger ones UTF-8 is, and every contender pays for those alike.
LONG_REPLY_FLOORS = {
    ("32 MB of code, 256 B pieces", "chunk by chunk"): 1.7,
    ("32 MB of code, 256 B pieces", "merged"): 1.5,
}
PACED_FLOOR = 1.3
PUSHED_FLOORS = {"in step": 1.5, "spread": 1.4}
SMALL_CALL_FLOOR = 2


@pytest.fixture
def measure(benchmark, tmp_path):
    """Gives a function that measures a comparison, and writes it to a copy of the page."""

    def measure(name):
        if missing := missing_libraries(COMPARISONS[name].contenders):
            pytest.skip(f"needs {', '.join(missing)}")
        measured = benchmark.pedantic(COMPARISONS[name].measure)
        shutil.copy(ROOT / "docs" / "performance.md", tmp_path)
        publish(name, measured, tmp_path)
        return measured

    return measure


def add_rows(report, case, results, unit, floors, ours="seqlane"):
    """Adds a row for each rival that `floors` names. A floor of `None` sets no target."""
    for rival, floor in floors.items():
        report.costs(case, {name: results[name].cpu(unit) for name in (ours, rival)}, unit, floor)


def test_long_replies(measure, report, tmp_path):
    measured = measure("long-replies")
    for (title, way), results in measured.items():
        floors = {"ZeroMQ": LONG_REPLY_FLOORS.get((title, way), 1), "gRPC": None, "SSE": None}
        add_rows(report, f"{title}, {way}", results, "ms/MB", floors)
    bars = ElementTree.parse(tmp_path / "long-replies.svg").findall("{*}rect")
    assert len(bars) == sum(map(len, measured.values()))


def test_every_text_in_every_size_of_piece(measure, report):
    for (text, size), results in measure("texts-and-sizes").items():
        add_rows(report, f"{text} in {size} pieces", results, "ms/MB", {"ZeroMQ": 1})


def test_paced_streams(measure, report):
    for pace, results in measure("paced-streams").items():
        case = f"1,000 streams at 50 tokens/s, {pace}"
        floors = {"ZeroMQ with tasks": PACED_FLOOR, "gRPC": None, "SSE": None}
        add_rows(report, case, results, "µs/token", floors)
        floors = {"ZeroMQ as in vLLM": PUSHED_FLOORS[pace]}
        add_rows(report, f"{case}, pushed", results, "µs/token", floors, ours="seqlane, pushed")


def test_small_calls(measure, report):
    [(case, results)] = measure("small-calls").items()
    floors = {"ZeroMQ": SMALL_CALL_FLOOR, "gRPC": None, "SSE": None}
    add_rows(report, case, results, "µs/call", floors)
