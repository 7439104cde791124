"""How large a sidecar's pipe is, and how much is read from it at once."""

import asyncio
import os
import sys

import pytest

from seqlane import Limits
from seqlane._core import PipeReader

from ..support import ask, asking, provider_of, puppet, read_all, report_of, set_constant

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux resizes pipes")
REPORT_PIPE_SIZE = """
import fcntl
def report(): return fcntl.fcntl(1, fcntl.F_GETPIPE_SZ)
"""


@pytest.mark.one_loop
@pytest.mark.parametrize(
    ("limits", "may_grow"),
    [
        (Limits(), True),
        (Limits(max_stream_bytes=400 << 10), False),
        (Limits(max_total_bytes=400 << 10), False),
        (Limits(max_queued_chunks=2048), False),
    ],
)
async def test_reads_grow_only_where_the_limits_have_room_for_them(limits, may_grow, monkeypatch):
    script = "def on_open(call): write(accept(call) + b' ' * 4_000_000 + b'\\n' + end(call, 0))"
    reads = []

    def noted_reader(*arguments, **options):
        reader = PipeReader(*arguments, **options)
        reads.append(reader.read_limit)
        return reader

    set_constant(monkeypatch, "PipeReader", noted_reader)
    async with puppet(script, limits=limits) as sidecar:
        await ask(sidecar)
    assert (max(reads) > 120 << 10) == may_grow


@linux_only
async def test_a_plain_sidecar_never_waits_to_write_while_the_hosts_loop_is_blocked(tmp_path):
    os.mkfifo(go := tmp_path / "go")
    os.mkfifo(unwritten := tmp_path / "unwritten")
    script = f"""
        def on_open(call):
            write(accept(call))
            open("{go}").read()
            frames = b"".join(chunk(call, seq, "x" * 1000) for seq in range(1, 501))
            os.set_blocking(1, False)
            with open("{unwritten}", "w") as fifo:
                fifo.write(str(len(frames) - os.write(1, frames)))
            write(end(call, 500))
    """
    async with puppet(script) as sidecar:
        stream = await provider_of(sidecar).stream(asking())
        go.write_text("")
        assert unwritten.read_text() == "0"
        assert await read_all(stream) == (["x" * 1000] * 500, None)


@linux_only
@pytest.mark.one_loop
async def test_a_plain_sidecars_pipe_is_large_until_its_last_stream_has_finished(monkeypatch):
    set_constant(monkeypatch, "_IDLE_SECONDS", 0.001)
    async with puppet(REPORT_PIPE_SIZE) as sidecar:
        assert await report_of(sidecar) < 1 << 20
        async with await provider_of(sidecar).stream(asking("stall")):
            await ask(sidecar)
            for _ in range(5):
                await asyncio.sleep(0.002)  # Longer than the pipe may idle.
                assert await report_of(sidecar) == 1 << 20
        while await report_of(sidecar) != 64 << 10:
            pass


@linux_only
@pytest.mark.one_loop
async def test_a_sidecar_with_extensions_can_wait_and_keeps_a_small_pipe():
    script = """
def handshake(call):
    ours = {"extensions": ["credit"], "maxFrameBytes": 1 << 20}
    return answer(call, protocolVersion="2", providers=[{"ref": REF}], seqlane=ours)
def check_message(message): pass
"""
    async with (
        puppet(REPORT_PIPE_SIZE + script) as sidecar,
        await provider_of(sidecar).stream(asking("stall")),
    ):
        assert await report_of(sidecar) < 1 << 20
