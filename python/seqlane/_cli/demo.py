"""Stream a large, shuffled reply from the demo sidecar, check it, and report the speed."""

import argparse
import asyncio
import re
import sys
import time
import zlib

from .._host.sidecar import Sidecar
from .._routing.provider import Provider
from .._routing.resolver import Resolver
from .._stream import Stream
from .._values import Message, Request
from .._values.limits import DEFAULT_LIMITS

_UNITS = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
# This bounds the demo sidecar's memory, as it makes the whole text in advance.
_MAX_REPLY_BYTES = 2 * 10**9
_MAX_CHUNK_BYTES = 4 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--size",
        type=lambda text: _size(text, "mb", _MAX_REPLY_BYTES),
        default="32",
        help="of each reply, in MB or with a unit such as KB (default: %(default)s)",
    )
    parser.add_argument(
        "--chunk-size",
        type=lambda text: _size(text, "b", _MAX_CHUNK_BYTES),
        default="256",
        metavar="SIZE",
        help="in bytes or with a unit such as KiB (default: %(default)s)",
    )
    parser.add_argument(
        "--streams", type=int, default=1, metavar="N", help="replies at once (default: %(default)s)"
    )


def _size(text: str, default_unit: str, most: int) -> int:
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([a-z]*)", text.lower())
    if not found or (unit := _UNITS.get(found[2] or default_unit)) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 40MB, 4KiB or 256B")
    if not 1 <= (size := round(float(found[1]) * unit)) <= most:
        raise argparse.ArgumentTypeError(f"{size:,} bytes is not from 1 to {most:,}")
    return size


async def run(options: argparse.Namespace) -> bool:
    if not 1 <= options.streams <= DEFAULT_LIMITS.max_streams:
        options.usage_error(f"--streams must be from 1 to {DEFAULT_LIMITS.max_streams}")
    sizes = [f"--reply-bytes={options.size}", f"--chunk-bytes={options.chunk_size}"]
    async with Sidecar("demo", [sys.executable, "-m", "seqlane.demo", *sizes]) as sidecar:
        provider = Resolver([sidecar]).resolve("plugin/demo/fake/x")
        # Asking for the checksum has the sender make its text, before the clock starts.
        async with provider.stream(Request([Message("user", "checksum")])) as stream:
            expected = int((await stream.collect()).text)

        streams: list[Stream] = []
        progress = asyncio.create_task(_show_progress(streams, options.size * options.streams))
        try:
            began = time.perf_counter()
            readers = (_read(provider, streams) for _ in range(options.streams))
            checksums = await asyncio.gather(*readers)
            seconds = time.perf_counter() - began
        finally:
            progress.cancel()
            await asyncio.wait([progress])
    matches = all(checksum == expected for checksum in checksums)
    _report(streams, seconds, f"{'ok' if matches else 'MISMATCH'} (sender's CRC-32 {expected:08x})")
    return matches


async def _read(provider: Provider, streams: list[Stream]) -> int:
    checksum = 0
    async with provider.stream(Request([Message("user", "go")])) as stream:
        streams.append(stream)
        async for chunk in stream:
            checksum = zlib.crc32(chunk.text.encode(), checksum)
    return checksum


async def _show_progress(streams: list[Stream], total: int) -> None:
    if not sys.stderr.isatty():
        return
    try:
        while True:
            received = sum(stream.stats.bytes for stream in streams)
            line = f"{received / 1e6:,.1f} of {total / 1e6:,.1f} MB ({received / total:.0%})"
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
            await asyncio.sleep(0.1)
    finally:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _report(streams: list[Stream], seconds: float, checksum: str) -> None:
    stats = [stream.stats for stream in streams]
    megabytes = sum(each.bytes for each in stats) / 1e6
    rows = {
        "streams": f"{len(streams):,}",
        "size": f"{megabytes:,.{1 if megabytes >= 1 else 6}f} MB",
        "chunks": f"{sum(each.chunks for each in stats):,}",
        "reordered": f"{sum(each.reordered for each in stats):,}",
        "dropped": f"{sum(each.repeats for each in stats):,} repeats",
        "speed": f"{megabytes / seconds:,.1f} MB/s ({seconds:.3f} s: async for, with the checksum)",
        "checksum": checksum,
    }
    for name, value in rows.items():
        print(f"{name:<10} {value}")
