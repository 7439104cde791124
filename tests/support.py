"""Helpers that several test modules share."""

import asyncio
import contextlib
import gc
import json
import os
import pickle
import socket
import subprocess
import sys
import textwrap
import tomllib
import traceback
import tracemalloc
from pathlib import Path

import pytest

import seqlane
from seqlane import Chunk, Message, Request, Resolver, Sidecar

ROOT = Path(__file__).parent.parent
CHILDREN = ROOT / "tests" / "children"
REF = "plugin/demo/fake/x"
KEY = "sk-" + "Fake1nvented9Key4Tests7Only"


def text(content):
    return Chunk("text", content)


def complete(chunks, router=None):
    """A stream whose whole reply has arrived."""
    router = router or seqlane.Router()
    stream = router.open()
    for seq, chunk in enumerate(chunks, 1):
        router.route_chunk(stream.id, seq, chunk)
    router.route_end(stream.id, len(chunks))
    return stream


def asking(prompt="hi"):
    return Request([Message("user", prompt)], max_tokens=16)


def provider_of(client):
    return Resolver([client]).resolve(REF)


async def ask(client, prompt="hi"):
    return await (await provider_of(client).stream(asking(prompt))).collect()


async def read_all(stream):
    """Returns the texts that a reader gets, and the error that follows them, if any."""
    texts = []
    try:
        async for chunk in stream:
            texts.append(chunk.text)
    except seqlane.StreamError as error:
        return texts, error
    return texts, None


async def assert_interrupted(stream, reason, after=(), saying=""):
    texts, error = await read_all(stream)
    assert (texts, type(error)) == (list(after), seqlane.StreamInterruptedError)
    assert error.reason == reason
    assert saying in str(error)
    return error


@contextlib.contextmanager
def interrupted(reason, match=None):
    with pytest.raises(seqlane.StreamInterruptedError, match=match) as caught:
        yield caught
    assert caught.value.reason == reason


def assert_hides(error, secret):
    """Checks that the secret is in no text, traceback or pickle of the error or of its causes."""
    views = [repr(pickle.dumps(error)), "".join(traceback.format_exception(error))]
    while error is not None:
        views += [str(error), repr(error), repr(error.args), repr(vars(error))]
        error = error.__cause__ or error.__context__
    assert not [view for view in views if secret[-8:] in view]


def frame(method, **params):
    message = {"jsonrpc": "2.0", "method": f"extension/provider/stream/{method}", "params": params}
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def chunk_frame(stream_id, seq, content="", **fields):
    return frame(
        "chunk", streamId=stream_id, seq=seq, chunk={"type": "text", "text": content} | fields
    )


def end_frame(stream_id, last_seq, **fields):
    return frame("end", streamId=stream_id, lastSeq=last_seq, **fields)


def child(name, *arguments):
    return [sys.executable, "-S", str(CHILDREN / f"{name}.py"), *map(str, arguments)]


def puppet(script="", **options):
    """A sidecar that runs `script` in the namespace of children/puppet.py, and then serves."""
    return Sidecar("demo", child("puppet", textwrap.dedent(script)), **options)


async def report_of(sidecar):
    """Returns what a test child has recorded, once the child has read every earlier frame."""
    [descriptor] = await sidecar.catalog()
    return json.loads(descriptor.display_name)


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def waiting(awaitable):
    """A task that has run up to its first wait."""
    task = asyncio.ensure_future(awaitable)
    await asyncio.sleep(0)
    assert not task.done()
    return task


@contextlib.contextmanager
def counting_turns():
    """Gives a list that grows by one item in each turn of the loop."""
    handles = []

    def count():
        handles.append(asyncio.get_running_loop().call_soon(count))

    count()
    try:
        yield handles
    finally:
        handles[-1].cancel()


@contextlib.contextmanager
def no_collector():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def counted(monkeypatch, owner, name):
    """Gives a list that grows by one item each time that `owner.name` is called."""
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(None) or original(*args))
    return calls


def set_constant(monkeypatch, name, value):
    """Replaces a constant of seqlane, in its own module and in those that have imported it."""
    modules = [each for key, each in list(sys.modules.items()) if key.startswith("seqlane.")]
    holders = [module for module in modules if name in vars(module)]
    assert holders, f"no module of seqlane has the constant {name}"
    for module in holders:
        monkeypatch.setattr(module, name, value)


@contextlib.contextmanager
def tracing_memory():
    """Gives a function for the bytes that Python has allocated since, and still holds."""
    tracemalloc.start()
    try:
        yield lambda: tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


async def until(condition):
    """Polls a condition that has no event to wait on, such as a process having been reaped."""
    while not condition():
        await asyncio.sleep(0.005)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


def has_children():
    """Whether any child of this process exists, zombies included."""
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def descriptors():
    return len(os.listdir("/dev/fd"))


def declared_extras():
    """The requirements of each of the package's extras."""
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def activated_environment():
    """The environment of a shell in which this Python's virtual environment is active."""
    return os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def run_python(source, *arguments, **options):
    command = [sys.executable, "-W", "error", "-c", textwrap.dedent(source), *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=60, **{"cwd": ROOT} | options
    )


def free_port():
    """A port for a server that is about to start. It is left in TIME_WAIT, so the system gives it
    to nobody else meanwhile, while a server can still bind it."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        listener.accept()[0].close()
        return listener.getsockname()[1]
