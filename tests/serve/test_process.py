"""A sidecar as a process: its lifespan, signals and exit. Its notes go to stderr."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

import seqlane

from ..support import KEY, ask
from .hosts import OPEN, OURS, hello, line, opening

SIDECAR = """
import asyncio, contextlib, multiprocessing, os, signal, sys, threading, time, seqlane

signal.signal(signal.SIGINT, signal.default_int_handler)  # Whatever the test run inherited.
signal.signal(signal.SIGHUP, signal.SIG_DFL)
limits, go_on, loop_factory = seqlane.Limits(), asyncio.Event(), None

async def start(): pass
async def stop(): pass
async def work(): pass

{changes}

@contextlib.asynccontextmanager
async def lifespan():
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, go_on.set)
    try:
        print("starting")
        await start()
        yield
    finally:
        await stop()
        print("stopped")

server = seqlane.serve.Server("p", "1", limits=limits, lifespan=lifespan)

@server.provider("x")
async def reply(call):
    try:
        yield "a"
        await work()
        yield "b"
    finally:
        print("closed")

server.run(loop_factory=loop_factory)
"""
CUT = {"streamId": "s", "lastSeq": 1, "interrupted": True, "error": "the sidecar is shutting down"}


class Child(subprocess.Popen):
    def send(self, method, params, **fields):
        self.stdin.write(line(method, params, **fields))
        self.stdin.flush()

    def receive(self):
        message = json.loads(self.stdout.readline())
        if message.get("method") == "seqlane/leaving":
            return ("leaving", message["params"])
        return message.get("params") or message.get("result") or message["error"]["data"]["reason"]

    def open(self):
        self.send("extension/initialize", hello("seqlane/1"), id=1)
        self.send("extension/initialized", {"seqlane": OURS})
        self.send(OPEN, opening(), id=2)
        assert [self.receive() for _ in range(3)][2]["chunk"]["text"] == "a"

    def outcome(self):
        return self.wait(30), self.stderr.read().decode().split()


def command(changes=""):
    return [sys.executable, "-c", SIDECAR.format(changes=textwrap.dedent(changes))]


@contextlib.contextmanager
def sidecar(changes=""):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with Child(command(changes), **pipes) as child:
        try:
            yield child
        finally:
            child.kill()


def test_the_lifespan_is_entered_before_the_hello_and_left_before_the_shutdown_is_answered():
    changes = """
        work = asyncio.Event().wait
        async def start():
            await asyncio.sleep(0.05)
            print("started")
        async def stop():
            await asyncio.sleep(0.05)
    """
    with sidecar(changes) as child:
        os.set_blocking(notes := child.stderr.fileno(), False)
        child.open()
        assert os.read(notes, 100).split() == [b"starting", b"started"]
        child.send("extension/shutdown", {"timeoutMillis": 5000}, id=3)
        assert [child.receive(), child.receive()] == [CUT, {"accepted": True}]
        assert os.read(notes, 100).split() == [b"closed", b"stopped"]
        assert child.wait(30) == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_lets_streams_finish_and_refuses_new_ones(number):
    with sidecar("work = go_on.wait") as child:
        child.open()
        child.send_signal(number)
        assert child.receive() == ("leaving", {})
        child.send(OPEN, opening(), id=3)
        assert child.receive() == "provider_interrupted"
        child.send_signal(number)
        child.send_signal(signal.SIGUSR1)
        assert child.receive()["chunk"]["text"] == "b"
        assert child.receive() == {"streamId": "s", "lastSeq": 2}
        assert child.outcome() == (0, ["starting", "closed", "stopped"])


def test_a_signal_cuts_a_stream_that_outlasts_the_shutdown_timeout():
    with sidecar("work, limits = go_on.wait, seqlane.Limits(shutdown_timeout=0.05)") as child:
        child.open()
        child.terminate()
        assert [child.receive(), child.receive()] == [("leaving", {}), CUT]
        assert child.outcome() == (0, ["starting", "closed", "stopped"])


def test_the_loop_can_be_chosen():
    pytest.importorskip("uvloop")
    changes = """
        from uvloop import new_event_loop as loop_factory
        async def start(): print(type(asyncio.get_running_loop()).__module__)
    """
    with sidecar(changes) as child:
        child.open()
        child.stdin.close()
        assert child.outcome() == (0, ["starting", "uvloop", "closed", "stopped"])


def test_a_signal_ends_a_sidecar_whose_loop_is_blocked():
    changes = """
        limits = seqlane.Limits(shutdown_timeout=0.01)
        async def work(): time.sleep(100)
    """
    with sidecar(changes) as child:
        child.open()
        child.terminate()
        assert child.outcome() == (0, ["starting"])


@pytest.mark.parametrize("leave", [Child.terminate, lambda child: child.stdin.close()])
def test_a_slow_start_is_called_off(leave):
    with sidecar("start = go_on.wait") as child:
        assert child.stderr.readline() == b"starting\n"
        leave(child)
        assert child.outcome() == (0, ["stopped"])


STUBBORN = """
async def work():
    threading.Thread(target=time.sleep, args=[100]).start()
    while True:
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(100)
"""


@pytest.mark.parametrize(
    ("changes", "notes"),
    [
        ("def work(): return asyncio.to_thread(time.sleep, 100)", ["closed", "stopped"]),
        (STUBBORN, ["stopped"]),
        ("work = stop = go_on.wait", ["closed"]),
    ],
    ids=["thread", "generator", "lifespan"],
)
def test_nothing_keeps_a_sidecar_alive_after_its_host(changes, notes):
    with sidecar(changes) as child:
        child.open()
        child.stdin.close()
        child.stdout.close()
        assert child.outcome() == (0, ["starting", *notes])


def test_a_lifespan_that_fails_gives_a_redacted_traceback_and_no_answer():
    with sidecar(f"async def start(): raise TimeoutError('{KEY}')") as child:
        child.send("extension/initialize", hello(), id=1)
        status, notes = child.outcome()
        assert (status, notes[-2:]) == (1, ["TimeoutError:", "[REDACTED]"])
        assert child.stdout.read() == b""


def test_a_generator_that_exits_leaves_the_lifespan_and_sets_the_status():
    with sidecar("async def work(): sys.exit(3)") as child:
        child.open()
        assert child.receive()["error"] == "SystemExit: 3"
        status, notes = child.outcome()
        assert (status, notes[-1]) == (3, "stopped")


EXITING = """
async def leave(): sys.exit(3)
async def stop(): await asyncio.sleep(0.01)
async def in_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(leave())
"""


@pytest.mark.parametrize(
    "work",
    [
        "in_group()",
        "asyncio.create_task(leave())",
        "asyncio.gather(asyncio.to_thread(time.sleep, 100), in_group())",
    ],
)
def test_an_exit_in_a_generators_own_task_leaves_the_lifespan_too(work):
    with sidecar(f"{EXITING}\nasync def work(): await {work}") as child:
        child.open()
        status, notes = child.outcome()
        assert (status, "stopped" in notes, "RuntimeError:" in notes) == (3, True, False)


STUCK = """
limits = seqlane.Limits(shutdown_timeout=0.1)
os.setsid()  # As under a host.
def hold_the_gil():
    __import__("subprocess").Popen(["sleep", "600"])
    print("stuck")
    __import__("ctypes").PyDLL(None).sleep(600)
"""


@pytest.mark.parametrize("place", ["start", "work"])
def test_it_and_its_workers_do_not_outlive_its_host_even_if_it_is_stuck_with_the_gil(place):
    with sidecar(f"{STUCK}async def {place}(): hold_the_gil()") as child:
        if place == "work":
            child.open()
        next(note for note in child.stderr if note == b"stuck\n")
        child.stdin.close()
        assert child.wait() == -signal.SIGKILL
        assert child.stderr.read() == b""  # It ends only once the worker has gone too.


def test_a_providers_forked_worker_can_be_terminated():
    changes = """
        async def work():
            forking = multiprocessing.get_context("fork")
            ready = forking.Event()
            worker = forking.Process(target=lambda: (ready.set(), time.sleep(100)))
            worker.start()
            ready.wait()
            worker.terminate()
            worker.join()
            raise seqlane.ProviderFailedError(str(worker.exitcode))
    """
    with sidecar(changes) as child:
        child.open()
        assert child.receive()["error"] == "-15"


FORKING = """
import os, sys, seqlane
server = seqlane.serve.Server("demo", "1")

@server.provider("fake/x")
async def reply(call):
    how = call.request.messages[0].content
    yield "status "
    if pid := os.fork():
        yield str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    elif how == "exits":
        sys.exit(7)
    elif how == "raises":
        os.execv("/no/such/program", ["program"])
    elif how == "yields":
        yield "the fork's words"

server.run()
"""


async def test_a_fork_that_leaves_its_generator_exits_and_harms_no_reply():
    async with seqlane.Sidecar("demo", [sys.executable, "-c", FORKING]) as child:
        for how, status in {"returns": 0, "exits": 7, "raises": 1, "yields": 1}.items():
            assert (await ask(child, how)).text == f"status {status}"
    assert "FileNotFoundError" in child.stderr_tail
    assert "a forked process cannot yield" in child.stderr_tail


DRAINING_FORK = """
import asyncio, os, seqlane
server = seqlane.serve.Server("demo", "1")

@server.push_provider("fake/x")
async def reply(call, writer):
    turns = []
    asyncio.get_running_loop().call_soon(turns.append, 1)
    if not (pid := os.fork()):
        writer.write("the fork's words")
        await writer.drain()
        os._exit(len(turns))
    writer.write(f"{os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])} turns")

server.run()
"""


async def test_a_drain_in_a_fork_does_not_run_its_parents_loop():
    async with seqlane.Sidecar("demo", [sys.executable, "-c", DRAINING_FORK]) as child:
        assert (await ask(child, "")).text == "0 turns"


@pytest.mark.skipif(sys.version_info < (3, 12), reason="no eager tasks")
def test_a_lifespan_may_make_tasks_eager():
    changes = """
        async def start(): asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        async def work(): raise seqlane.ProviderFailedError("at once")
    """
    with sidecar(changes) as child:
        child.open()
        end = {"streamId": "s", "lastSeq": 1, "error": "at once", "public": True}
        assert child.receive() == end
        child.stdin.close()
        assert child.outcome() == (0, ["starting", "closed", "stopped"])


def test_with_no_host_it_exits_quietly_and_leaves_a_terminal_blocking():
    leader, terminal = os.openpty()
    with open(leader), open(terminal):
        result = subprocess.run(command(), input=b"", stdout=terminal, stderr=subprocess.PIPE)
        assert os.get_blocking(terminal)
    assert (result.returncode, result.stderr) == (0, b"starting\nstopped\n")


def test_a_stdin_that_cannot_be_polled_gives_a_quiet_exit():
    changes = """
        import errno, selectors
        register = selectors.DefaultSelector.register
        def like_kqueue(self, descriptor, *rest):
            if os.path.samestat(os.fstat(descriptor), os.stat(os.devnull)):
                raise OSError(errno.EINVAL, "Invalid argument")
            return register(self, descriptor, *rest)
        selectors.DefaultSelector.register = like_kqueue
    """
    result = subprocess.run(command(changes), stdin=subprocess.DEVNULL, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"starting\nstopped\n")


def test_mistakes_in_the_servers_options_are_named():
    async def undecorated():
        yield

    with pytest.raises(TypeError, match="asynccontextmanager"):
        seqlane.serve.Server("p", "1", lifespan=undecorated)
    with pytest.raises(TypeError, match="limits must be Limits"):
        seqlane.serve.Server("p", "1", limits={})
