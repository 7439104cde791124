"""Gives each module a table, under the first line of its docstring, and prints them all."""

import dataclasses
import functools
import platform
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from .harness import QUICK, installed
from .report import Report, Row, markdown, shortfalls
from .workloads import Rendered, Workload, render

BENCHMARK_TIMEOUT = 600

_tables: dict[str, list[Row]] = {}


@pytest.fixture
def report(request: pytest.FixtureRequest, benchmark: Any) -> Iterator[Report]:
    yield (report := Report())
    if QUICK:  # A small run neither meets a target nor misses it.
        report.rows = [dataclasses.replace(row, target="", met=None) for row in report.rows]
    if report.rows:
        title = request.module.__doc__.splitlines()[0].removesuffix(".")
        _tables.setdefault(title, []).extend(report.rows)
        benchmark.extra_info["rows"] = [dataclasses.asdict(row) for row in report.rows]


@pytest.fixture(scope="session")
def rendered() -> Iterator[Callable[[Workload], Rendered]]:
    with tempfile.TemporaryDirectory() as folder:
        yield functools.cache(lambda workload: render(workload, Path(folder, str(hash(workload)))))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    """Leave the ordinary tests out of a benchmark run, which would list each one as skipped."""
    if not config.getoption("benchmark_only"):
        return
    tests = [item for item in items if "benchmark" not in item.fixturenames]
    config.hook.pytest_deselected(items=tests)
    items[:] = [item for item in items if "benchmark" in item.fixturenames]
    for item in items:
        item.add_marker(pytest.mark.timeout(BENCHMARK_TIMEOUT))


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    if not _tables:
        return
    terminalreporter.section(f"seqlane on CPython {platform.python_version()}")
    for line in markdown(_tables):
        terminalreporter.write_line(line)
    if not installed("msgspec"):
        terminalreporter.write_line("msgspec is not installed, so its baselines did not run.")
    if QUICK:
        terminalreporter.write_line("This was the quick form: its figures mean nothing.")
        return
    for line in shortfalls(_tables):
        terminalreporter.write_line(line)
