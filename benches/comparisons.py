"""Compares seqlane with whole other ways to join a worker to its host, which are in `rivals/`.

A cost is the CPU of both processes and all their threads, on uvloop. Before any timing, each
contender's reply is compared with the text that it should be.
"""

import asyncio
import contextlib
import importlib
import resource
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, NamedTuple

from .harness import QUICK, all_started, alternating, installed
from .memory import MB
from .rivals.replies import Plan, whole_text

# Each contender's module in `rivals/`, and the library that it needs besides `SHARED_LIBRARIES`.
CONTENDERS = {
    "seqlane": ("sidecar", "seqlane"),
    "seqlane, pushed": ("sidecar_push", "seqlane"),
    "ZeroMQ": ("zeromq_lists", "zmq"),
    "ZeroMQ with tasks": ("zeromq_tasks", "zmq"),
    "ZeroMQ as in vLLM": ("zeromq_steps", "zmq"),
    "gRPC": ("grpc_aio", "grpc"),
    "SSE": ("event_stream", "aiohttp"),
    "No transport": ("no_transport", "seqlane"),
}
SHARED_LIBRARIES = ["msgspec", "uvloop"]


class Traffic(NamedTuple):
    """The work of one round: `at_once` callers, who each read `in_a_row` replies of one plan."""

    plan: Plan
    at_once: int = 1
    in_a_row: int = 1


class Rounds(NamedTuple):
    """What each round of some traffic cost one contender, and how much it carried."""

    cpu_seconds: list[float]
    wall_seconds: list[float]
    megabytes: float
    pieces: int
    calls: int

    def megabytes_a_second(self) -> float:
        return self.megabytes / statistics.median(self.wall_seconds)

    def cpu(self, unit: str) -> list[float]:
        """Each round's CPU, in "ms/MB", "µs/token" or "µs/call"."""
        scales = {
            "ms/MB": 1e3 / self.megabytes,
            "µs/token": 1e6 / self.pieces,
            "µs/call": 1e6 / self.calls,
        }
        return [seconds * scales[unit] for seconds in self.cpu_seconds]

    def median_cpu(self, unit: str) -> float:
        return statistics.median(self.cpu(unit))


# The rounds of each case, and within it of each contender.
Measured = dict[Any, dict[str, Rounds]]


def missing_libraries(contenders: Sequence[str]) -> list[str]:
    libraries = {*SHARED_LIBRARIES, *(CONTENDERS[name][1] for name in contenders)}
    return sorted(library for library in libraries if not installed(library))


async def compare(cases: Mapping[Any, Traffic], contenders: Sequence[str], rounds: int) -> Measured:
    """Measures every case on every contender. The contenders stay running, and take turns."""
    # With gRPC and SSE, a stream may need a descriptor of its own.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    async with all_started({name: _host(name) for name in contenders}) as readers:
        return {
            case: await _measure(traffic, readers, 1 if QUICK else rounds)
            for case, traffic in cases.items()
        }


@contextlib.asynccontextmanager
async def _host(contender: str) -> AsyncIterator[Any]:
    module = importlib.import_module(f".rivals.{CONTENDERS[contender][0]}", __package__)
    with tempfile.TemporaryDirectory() as folder:
        async with module.host(folder) as reader:
            yield reader


async def _measure(traffic: Traffic, readers: Mapping[str, Any], rounds: int) -> dict[str, Rounds]:
    expected, calls = whole_text(traffic.plan), traffic.at_once * traffic.in_a_row
    for name, reader in readers.items():
        checks = (_check(reader, traffic.plan, expected) for _ in range(traffic.at_once))
        assert all(await asyncio.gather(*checks)), f"{name} gave the wrong text"

    amounts = len(expected.encode()) * calls / MB, traffic.plan.pieces * calls, calls
    results = {name: Rounds([], [], *amounts) for name in readers}
    for _, order in zip(range(rounds), alternating(readers), strict=False):
        for name in order:
            reader = readers[name]
            cpu_before, began = _cpu_seconds(reader.worker_pid), time.perf_counter()
            await _play(reader, traffic, len(expected))
            results[name].wall_seconds.append(time.perf_counter() - began)
            results[name].cpu_seconds.append(_cpu_seconds(reader.worker_pid) - cpu_before)
    return results


async def _check(reader: Any, plan: Plan, expected: str) -> bool:
    """Whether a reply is exactly the expected text. Reading it also warms up both ends."""
    position = 0

    def matching_characters(text: str) -> int:
        nonlocal position
        start, position = position, position + len(text)
        return len(text) if expected.startswith(text, start) else 0

    return await reader.read(plan, matching_characters) == position == len(expected)


async def _play(reader: Any, traffic: Traffic, characters: int) -> None:
    async def caller() -> None:
        for _ in range(traffic.in_a_row):
            assert await reader.read(traffic.plan, len) == characters

    await asyncio.gather(*(caller() for _ in range(traffic.at_once)))


def _cpu_seconds(worker_pid: int | None) -> float:
    """The CPU that this process and the worker have used so far."""
    if worker_pid is None:
        return time.process_time()
    worker_clock = (~worker_pid << 3) | 2  # This is what Linux's `clock_getcpuclockid` returns.
    return time.process_time() + time.clock_gettime(worker_clock)
