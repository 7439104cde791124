"""`ChildTransport`, with real children."""

import asyncio
import contextvars
import fcntl
import gc
import os
import random
import signal
import sys
import weakref

import pytest

from seqlane._transport import ChildTransport, child

from ..support import descriptors, has_children, run_python, until
from .recorder import Recorder

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux resizes pipes")


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    before = descriptors()
    yield
    assert not has_children()
    assert descriptors() <= before + 2  # libuv keeps one signal pipe for good.


@pytest.fixture(params=["pidfd", "polling"])
def either_watch(request, monkeypatch):
    if request.param == "polling":
        monkeypatch.delattr(os, "pidfd_open", raising=False)


def shell(script, shutdown_timeout=30.0, on_stderr=len):
    transport = ChildTransport(
        ["sh", "-c", script],
        os.environ,
        None,
        shutdown_timeout=shutdown_timeout,
        on_stderr=on_stderr,
    )
    return transport, Recorder(transport)


def pipe_sizes(transport):
    sizes = []
    for number in (0, 1):
        end = os.open(f"/proc/{transport.pid}/fd/{number}", os.O_RDONLY | os.O_NONBLOCK)
        sizes.append(fcntl.fcntl(end, fcntl.F_GETPIPE_SZ))
        os.close(end)
    return sizes


async def test_frames_of_any_size_arrive_whole_and_in_order():
    rng = random.Random(1)
    sizes = [0, 3 << 20, *rng.choices([0, 1, 90, 5000], k=3000), 200_000]
    frames = [rng.randbytes(size) for size in sizes]
    transport, peer = shell("exec cat")
    for frame in frames:
        transport.send(frame)
    assert (transport.unsent + transport.written, peer.drains) == (sum(sizes), 0)
    await peer.until(lambda: len(peer.data) == sum(sizes))
    assert (transport.unsent, transport.written, peer.drains) == (0, sum(sizes), 1)
    assert peer.data == b"".join(frames)
    transport.close()
    assert (await peer.cause(), transport.returncode) == ("exited with code 0", 0)


async def test_closing_sends_what_is_queued_and_nothing_later():
    transport, peer = shell("exec wc -c")
    transport.send(bytes(2_000_000))
    transport.close()
    transport.send(b"late")
    assert (await peer.cause(), int(peer.data)) == ("exited with code 0", 2_000_000)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("exit 3", "exited with code 3"),
        ("kill -TERM $$", "was killed by signal 15 (SIGTERM)"),
        ("sleep 600 & exit 4", "exited with code 4"),
        ("exec sleep 600 >&-", "closed its output, then was killed by signal 9 (SIGKILL)"),
    ],
)
@pytest.mark.usefixtures("either_watch")
async def test_the_last_output_comes_before_the_cause(script, cause):
    stderr = bytearray()
    _, peer = shell(f"printf out; printf err >&2; {script}", on_stderr=stderr.extend)
    assert (await peer.cause(), peer.data, stderr) == (cause, b"out", b"err")


async def test_a_closed_input_is_not_reported_from_inside_send():
    transport, peer = shell("exec <&-; echo; exec sleep 600")
    await peer.until(lambda: peer.data)
    transport.send(b"frame\n")
    assert (peer.causes, transport.unsent, transport.written) == ([], 0, 0)
    assert (await peer.cause()).startswith("closed its input, then was killed")


async def test_abort_drops_the_queue_and_its_first_fault_leads_the_cause():
    transport, peer = shell("exec sleep 600")
    transport.send(bytes(2 << 20))
    transport.abort("did not read")
    transport.abort("another")
    transport.close()
    assert await peer.cause() == "did not read, then was killed by signal 9 (SIGKILL)"
    assert (transport.unsent, peer.drains) == (0, 0)


@pytest.mark.parametrize(("trap", "number"), [(":", signal.SIGTERM), ("trap '' TERM", 9)])
async def test_closing_escalates_even_if_the_queue_is_never_read(trap, number):
    transport, peer = shell(f"{trap}; echo; exec sleep 600", shutdown_timeout=0.05)
    await peer.until(lambda: peer.data)
    transport.send(bytes(2 << 20))
    transport.close()
    assert (await peer.cause()).startswith(f"was killed by signal {number}")


async def test_catching_up_needs_no_turn_of_the_loop(tmp_path):
    os.mkfifo(done := tmp_path / "done")
    stderr = bytearray()
    script = f"printf out; printf err >&2; : > {done}; exec cat"
    transport, peer = shell(script, on_stderr=stderr.extend)
    done.read_bytes()
    transport.catch_up()
    transport.catch_up_stderr()
    assert (peer.data, stderr) == (b"out", b"err")
    transport.kill_and_reap()
    assert (len(peer.causes), transport.returncode) == (1, -signal.SIGKILL)


@pytest.mark.usefixtures("either_watch")
async def test_with_sigchld_ignored_the_status_is_unknown():
    handler = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        transport, peer = shell("read line; exit 3")
        transport.send(b"\n")
        assert (await peer.cause(), transport.returncode) == ("exited with an unknown status", None)
    finally:
        signal.signal(signal.SIGCHLD, handler)


@pytest.mark.parametrize("end", ["close", "abort", "kill_and_reap"])
@pytest.mark.parametrize("loops", ["asyncio", "uvloop"])
def test_a_child_is_ended_after_its_loop_has_closed(end, loops):
    async def start():
        transport, peer = shell("echo; exec sleep 600")
        transport.send(bytes(2 << 20))
        return transport, peer

    transport, peer = pytest.importorskip(loops).run(start())
    transport.send(b"frame\n")
    transport.catch_up()
    getattr(transport, end)()
    assert (transport.returncode, peer.causes) == (-signal.SIGKILL, [])


@linux_only
@pytest.mark.one_loop
async def test_pipes_are_large_only_while_traffic_fills_them(monkeypatch):
    monkeypatch.setattr(child, "_IDLE_SECONDS", 0.05)
    transport, peer = shell("exec cat")
    transport.send(b"small\n")
    await peer.until(lambda: peer.data)
    small = pipe_sizes(transport)
    assert max(small) < 1 << 20
    for _ in range(2):
        peer.data.clear()
        transport.send(bytes(230_000))
        assert (transport.unsent, pipe_sizes(transport)[0]) == (0, 1 << 20)
        while pipe_sizes(transport)[1] < 1 << 20:
            transport.send(bytes(230_000))
            await asyncio.sleep(0.001)
        await until(lambda: max(pipe_sizes(transport)) == 64 << 10)
    transport.kill_and_reap()


@linux_only
async def test_bytes_count_as_consumed_only_once_the_child_has_read_them(tmp_path):
    os.mkfifo(go := tmp_path / "go")
    transport, peer = shell(f": < {go}; read line; echo; exec sleep 600")
    transport.send(b"one\ntwo\n")
    assert (transport.written, transport.consumed) == (8, 0)
    go.write_bytes(b"")
    await peer.until(lambda: peer.data)
    assert (transport.written, transport.consumed) == (8, 4)
    transport.kill_and_reap()
    assert transport.consumed == 4


async def test_a_waiting_write_keeps_no_context_of_its_sender():
    class Tenant:
        pass

    def send_for(tenant):
        contextvars.ContextVar("tenant").set(tenant)
        transport.send(bytes(2 << 20))
        return weakref.ref(tenant)

    transport, _ = shell("exec sleep 600")
    tenant = contextvars.Context().run(send_for, Tenant())
    assert tenant() is None
    transport.kill_and_reap()


async def test_a_finished_transport_is_freed_without_the_collector():
    gc.disable()
    try:
        transport, peer = shell("exec cat")
        transport.send(bytes(2 << 20))
        transport.close()
        await peer.cause()
        freed = weakref.ref(transport)
        del transport
        assert freed() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("loops", ["asyncio", "uvloop"])
def test_a_fork_that_closes_the_inherited_loop_leaves_its_parents_pipes_watched(loops):
    """The app's hook is registered before the transport is imported, as that happens on demand."""
    result = run_python(f"""
        import os, seqlane, {loops}
        os.register_at_fork(after_in_child=lambda: loop.close())
        from tests.transport.test_child import shell
        async def start():
            transport, peer = shell("exec wc -c")
            transport.send(bytes(4 << 20))
            return transport, peer
        loop = {loops}.new_event_loop()
        transport, peer = loop.run_until_complete(start())
        if not (pid := os.fork()):
            transport.send(b"from the fork")
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0
        loop.run_until_complete(peer.until(lambda: peer.drains))
        transport.close()
        print(loop.run_until_complete(peer.cause()), int(peer.data))
        loop.close()
    """)
    assert (result.stdout, result.stderr) == (f"exited with code 0 {4 << 20}\n", "")


def test_importing_seqlane_needs_no_fcntl():
    """Windows has none, and `Router` works there."""
    result = run_python("import sys; sys.modules['fcntl'] = None; import seqlane._transport")
    assert (result.returncode, result.stderr) == (0, "")
