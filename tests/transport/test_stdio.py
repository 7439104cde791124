"""`StdioTransport`, over real descriptors."""

import asyncio
import errno
import os
import pty
import socket
from io import FileIO

import pytest

from seqlane._transport import StdioTransport, stdio

from ..support import run_python
from .recorder import Recorder


class Wire:
    """Two pipes, and a transport on duplicates of the sidecar's ends."""

    def __init__(self):
        (stdin, to_sidecar), (from_sidecar, stdout) = os.pipe(), os.pipe()
        self.stdin, self.stdout = FileIO(stdin), FileIO(stdout, "w")
        self.to_sidecar, self.from_sidecar = FileIO(to_sidecar, "w"), FileIO(from_sidecar)

    def connect(self):
        return connect(self.stdin.fileno(), self.stdout.fileno())

    def blocking(self):
        return [os.get_blocking(file.fileno()) for file in (self.stdin, self.stdout)]


def connect(stdin, stdout):
    transport = StdioTransport(FileIO(os.dup(stdin)), FileIO(os.dup(stdout), "w"))
    return transport, Recorder(transport)


@pytest.fixture
def wire():
    wire = Wire()
    yield wire
    for file in vars(wire).values():
        file.close()


async def test_sending_outlives_the_end_of_stdin_and_closing_restores_the_modes(wire):
    transport, host = wire.connect()
    wire.to_sidecar.write(b"last")
    wire.to_sidecar.close()
    assert (await host.cause(), host.data) == ("closed its output", b"last")
    transport.send(b"answer")
    assert (wire.from_sidecar.read(100), wire.blocking()) == (b"answer", [False, False])
    transport.close()
    assert (wire.blocking(), await host.cause()) == ([True, True], "closed its output")


async def test_closing_waits_for_a_host_that_reads(wire):
    transport, host = wire.connect()
    wire.stdout.close()
    transport.send(bytes(500_000))
    transport.close()
    assert len(await asyncio.to_thread(wire.from_sidecar.readall)) == 500_000
    await transport.wait_closed()
    assert await host.cause() == "was closed"


async def test_closing_gives_up_on_a_host_that_does_not_read(wire, monkeypatch):
    monkeypatch.setattr(stdio, "_CLOSING_GRACE", 0.01)
    transport, _ = wire.connect()
    transport.send(bytes(500_000))
    transport.close()
    await transport.wait_closed()
    assert (transport.unsent, wire.blocking()) == (0, [True, True])


async def test_a_broken_stdout_is_a_loss_and_frees_a_waiting_sender(wire):
    transport, host = wire.connect()
    transport.send(bytes(500_000))
    wire.from_sidecar.close()
    assert (await host.cause(), host.drains, transport.unsent) == ("closed its input", 1, 0)
    transport.close()


async def test_one_socket_for_both_directions_gets_its_mode_back():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        transport, host = connect(ours.fileno(), ours.fileno())
        theirs.send(b"hello")
        await host.until(lambda: host.data)
        transport.abort("gave up")
        assert (os.get_blocking(ours.fileno()), await host.cause()) == (True, "gave up")


async def test_a_terminal_is_never_made_non_blocking(wire):
    screen, terminal = pty.openpty()
    transport, _ = connect(wire.stdin.fileno(), terminal)
    transport.send(b"frame")
    assert (os.get_blocking(terminal), os.read(screen, 100)) == (True, b"frame")
    transport.close()
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize("size", [None, 0, 300_000], ids=["null", "empty file", "file"])
async def test_stdin_that_cannot_be_polled_is_read_to_its_end(wire, tmp_path, size):
    (path := tmp_path / "frames").write_bytes(bytes(size or 0))
    with FileIO(os.devnull if size is None else path) as stdin:
        transport, host = connect(stdin.fileno(), wire.stdout.fileno())
    assert (await host.cause(), len(host.data)) == ("closed its output", size or 0)
    transport.close()


@pytest.mark.one_loop
async def test_kqueues_refusal_of_dev_null_is_a_quiet_end(wire, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(asyncio.get_running_loop(), "add_reader", refuse)
    with FileIO(os.devnull) as stdin:
        transport, host = connect(stdin.fileno(), wire.stdout.fileno())
    assert await host.cause() == "closed its output"
    transport.close()


def test_a_sidecar_that_exits_without_closing_restores_the_modes(wire):
    sidecar = """
        import asyncio
        from seqlane._transport import StdioTransport, claim_stdio
        async def main():
            global transport
            transport = StdioTransport(*claim_stdio())
            print("printed")
            transport.send(b"sent")
        asyncio.run(main())
    """
    result = run_python(sidecar, stdin=wire.stdin)
    assert (result.stdout, wire.blocking()) == ("sent", [True, True])
    assert result.stderr.startswith("printed\n")
