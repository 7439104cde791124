import functools
import platform
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from .harness import HAS_MSGSPEC, ROUNDS
from .report import Report
from .workloads import Rendered, Workload, render

_report = Report()


@pytest.fixture
def report() -> Report:
    return _report


@pytest.fixture(scope="session")
def rendered() -> Iterator[Callable[[Workload], Rendered]]:
    with tempfile.TemporaryDirectory() as folder:
        yield functools.cache(lambda workload: render(workload, Path(folder, str(hash(workload)))))


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    if not (lines := list(_report.lines())):
        return
    terminalreporter.section(f"seqlane on CPython {platform.python_version()}")
    lines.append(f"MB/s of reply text; medians of {ROUNDS} interleaved rounds.")
    lines.append(
        "Ratios are against msgspec read per chunk; batches() is against its batched mode."
        if HAS_MSGSPEC
        else "The msgspec baseline and its ratios were skipped: msgspec is not installed."
    )
    for line in lines:
        terminalreporter.write_line(line)
