"""Runs each measurement in a new process, so that none inherits a heap that another warmed."""

import asyncio
import gc
import importlib.util
import multiprocessing
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

ROUNDS = 5
HAS_MSGSPEC = importlib.util.find_spec("msgspec") is not None

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["pytest", "seqlane", "msgspec"])

# A coroutine function and its arguments.
Job = tuple[Any, ...]


def isolated(measure: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, _CONTEXT) as pool:
        return pool.submit(_run, measure, arguments).result()


def _run(measure: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
    gc.freeze()  # Or pytest's objects would slow whichever contender triggers a full collection.
    return asyncio.run(measure(*arguments))


def interleaved(benchmark: Any, jobs: dict[str, Job]) -> dict[str, list[Any]]:
    """Each job's results over several rounds, in each of which every job runs once."""
    results: dict[str, list[Any]] = {name: [] for name in jobs}

    def one_round() -> None:
        for name, job in jobs.items():
            results[name].append(isolated(*job))

    benchmark.pedantic(one_round, rounds=ROUNDS)
    return results


def median_ratio(above: Sequence[float], below: Sequence[float]) -> float:
    """The median of the pairs' ratios, which cancels noise that both sides of a pair shared."""
    return statistics.median(a / b for a, b in zip(above, below, strict=True))


def percentile(samples: Sequence[float], percent: int) -> float:
    return sorted(samples)[len(samples) * percent // 100]
