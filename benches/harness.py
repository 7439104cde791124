"""Takes measurements in new processes, with the contenders in turn.

A measurement is a coroutine function at the top level of a module. Its arguments and its result
must pickle. `SEQLANE_BENCH_QUICK=1` runs one round of a twentieth of the work.
"""

import asyncio
import contextlib
import gc
import importlib
import importlib.util
import itertools
import multiprocessing
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from .memory import settle_allocator

ROOT = Path(__file__).parent.parent
QUICK = bool(os.getenv("SEQLANE_BENCH_QUICK"))
ROUNDS = 5
MEASUREMENT_TIMEOUT = 180

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["pytest", "seqlane", "msgspec"])

T = TypeVar("T")
Measurement = Callable[..., Awaitable[Any]]
# A job is a measurement followed by its arguments.
Job = tuple[Any, ...]


def scaled(size: int) -> int:
    """`size`, or what the quick form uses in its place."""
    return max(size // 20, 1) if QUICK else size


def installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def contenders(**by_library: T) -> dict[str, T]:
    """Leaves out each contender whose library is not installed."""
    return {library: each for library, each in by_library.items() if installed(library)}


def command(module: str, *arguments: object) -> list[str]:
    """The command with which a measurement runs a module of this package."""
    return [sys.executable, "-m", f"{__package__}.{module}", *map(str, arguments)]


@contextlib.asynccontextmanager
async def running(argv: list[str], **options: Any) -> AsyncIterator[asyncio.subprocess.Process]:
    process = await asyncio.create_subprocess_exec(*argv, **options)
    try:
        yield process
    finally:
        process.terminate()
        await process.communicate()


def isolated(measure: Measurement, *arguments: object, loop: str = "asyncio") -> Any:
    """The result of `measure` in a new process, which inherits no other measurement's heap."""
    with ProcessPoolExecutor(1, _CONTEXT) as pool:
        return pool.submit(_run, measure, arguments, loop).result()


def _run(measure: Measurement, arguments: tuple[object, ...], loop: str) -> Any:
    signal.alarm(MEASUREMENT_TIMEOUT)
    os.chdir(ROOT)
    settle_allocator()
    # Unless they are frozen, pytest's objects slow whichever contender triggers a full collection.
    gc.freeze()
    with asyncio.Runner(loop_factory=importlib.import_module(loop).new_event_loop) as runner:
        return runner.run(measure(*arguments))


def once(benchmark: Any, measure: Measurement, *arguments: object, loop: str = "asyncio") -> Any:
    """One isolated run, for a measurement that needs no rounds or has its own (see `in_turn`)."""
    return benchmark.pedantic(isolated, (measure, *arguments), {"loop": loop})


def interleaved(benchmark: Any, jobs: Mapping[T, Job], rounds: int = ROUNDS) -> dict[T, list[Any]]:
    """Each job's results. In each round every job runs once, isolated."""
    results: dict[T, list[Any]] = {name: [] for name in jobs}
    orders = alternating(jobs)

    def one_round() -> None:
        for name in next(orders):
            results[name].append(isolated(*jobs[name]))

    benchmark.pedantic(one_round, rounds=1 if QUICK else rounds)
    return results


async def in_turn(jobs: Mapping[T, Job], rounds: int) -> dict[T, list[Any]]:
    """As `interleaved`, but inside one measurement and after a round that warms up.

    For contenders that stay running from round to round.
    """
    results: dict[T, list[Any]] = {name: [] for name in jobs}
    for order in itertools.islice(alternating(jobs), 1 + (1 if QUICK else rounds)):
        for name in order:
            measure, *arguments = jobs[name]
            results[name].append(await measure(*arguments))
    return {name: each[1:] for name, each in results.items()}


def alternating(names: Iterable[T]) -> Iterator[list[T]]:
    """The order of each round. It is reversed every time, so that nobody always goes first."""
    forwards = list(names)
    return itertools.cycle([forwards, forwards[::-1]])


def column(results: Mapping[T, list[Any]], index: int) -> dict[T, list[Any]]:
    """One of the figures, from results that are tuples of several."""
    return {name: [result[index] for result in each] for name, each in results.items()}


@contextlib.asynccontextmanager
async def all_started(
    contexts: Mapping[T, contextlib.AbstractAsyncContextManager[Any]],
) -> AsyncIterator[dict[T, Any]]:
    """Enter each contender's context, for `in_turn`."""
    async with contextlib.AsyncExitStack() as stack:
        yield {name: await stack.enter_async_context(each) for name, each in contexts.items()}
