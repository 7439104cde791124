"""Starting, dying and closing, with real children."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from seqlane import Limits, Sidecar, SidecarError

from ..support import (
    KEY,
    ask,
    asking,
    assert_hides,
    assert_interrupted,
    child,
    descriptors,
    has_children,
    interrupted,
    is_running,
    provider_of,
    puppet,
    read_all,
    report_of,
    run_python,
    until,
    waiting,
)

QUICK_CLOSE = Limits(shutdown_timeout=0.05)
STUBBORN = "signal.signal(signal.SIGTERM, signal.SIG_IGN); on_shutdown = on_eof = hang"
HOST = """
import asyncio, os, sys
from tests.support import *
"""


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    before = descriptors()
    yield
    gc.collect()
    assert not has_children()
    assert descriptors() <= before + 2  # libuv keeps one signal pipe for good.


async def failed_start(sidecar, saying):
    with pytest.raises(SidecarError, match=saying) as caught:
        await sidecar.start()
    assert not sidecar.alive
    assert not has_children()
    await sidecar.aclose()
    return caught.value


async def test_a_whole_life():
    sidecar = puppet()
    assert (sidecar.pid, sidecar.alive, sidecar.providers) == (None, False, ())
    async with sidecar:
        assert (await ask(sidecar, "x" * 70_000)).text == "x" * 70_000
        assert (sidecar.alive, sidecar.returncode) == (True, None)
        cut = await provider_of(sidecar).stream(asking("stall"))
    await assert_interrupted(cut, "disconnected", saying="was closed")
    assert (sidecar.alive, await sidecar.wait()) == (False, 0)
    await sidecar.aclose()
    with pytest.raises(RuntimeError, match="starts once"):
        await sidecar.start()


async def test_a_missing_program_or_folder_is_named():
    await failed_start(Sidecar("demo", ["/no/such/program"]), "No such file.*/no/such/program")
    await failed_start(puppet(cwd="/no/such/folder"), "/no/such/folder")
    await failed_start(Sidecar("demo", [__file__]), "Permission denied")


async def test_a_crash_in_the_handshake_tells_its_cause():
    script = (
        f"print('usage: sidecar', flush=True); print('bad key {KEY}', file=sys.stderr); os._exit(3)"
    )
    error = await failed_start(puppet(script), "demo exited with code 3.*usage: sidecar.*bad key")
    assert_hides(error, KEY)


async def test_a_silent_start_times_out():
    sidecar = puppet("hang()", limits=Limits(start_timeout=0.1))
    await failed_start(sidecar, "start_timeout")


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ("protocolVersion='1'", "unsupported_version"),
        ("protocolVersion='2.0'", "protocol_error"),
        ("protocolVersion='2', providers=[{'ref': 'plugin/other/x'}]", "capability_not_declared"),
        ("protocolVersion='2', providers=[{'ref': 5}]", "protocol_error"),
        ("protocolVersion='2', providers=7", "protocol_error"),
    ],
)
async def test_a_wrong_handshake_fails_the_start(result, reason):
    sidecar = puppet(f"handshake = lambda call: answer(call, {result})")
    assert (await failed_start(sidecar, "sidecar demo")).reason == reason


async def test_a_cancelled_start_leaves_no_child():
    sidecar = puppet("hang()")
    start = asyncio.create_task(sidecar.start())
    await asyncio.sleep(0)
    start.cancel()
    await asyncio.wait([start])
    assert sidecar.returncode == -signal.SIGKILL


async def test_banners_are_counted_and_not_answered():
    banner = r"""write(b'Welcome!\n\n{"level":"info","id":1}\n\xef\xbb\xbf')"""
    async with puppet(banner) as sidecar:
        assert (await report_of(sidecar), sidecar.router.stats.noise_lines) == ([], 2)


@pytest.mark.parametrize("pidfd", [True, False], ids=["pidfd", "polling"])
@pytest.mark.parametrize(
    ("death", "saying"),
    [
        ("os._exit(0)", "exited with code 0"),
        ("write(chunk(call, 2, 'half')[:-9]); os._exit(2)", "exited with code 2"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "killed by signal 9 (SIGKILL)"),
        ("os.close(1); hang()", "closed its output, then was killed"),
        ("subprocess.Popen(['sleep', '600']); os._exit(4)", "exited with code 4"),
    ],
    ids=["exit 0", "mid-line", "signal", "closed stdout", "grandchild holds the pipe"],
)
async def test_dying_mid_stream_interrupts_after_what_was_received(
    death, saying, pidfd, monkeypatch
):
    if not pidfd:
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    script = f"def on_open(call): write(accept(call) + chunk(call, 1, 'a')); {death}"
    async with puppet(script) as sidecar:
        stream = await provider_of(sidecar).stream(asking())
        await assert_interrupted(stream, "disconnected", ["a"], saying)
        assert not sidecar.alive
        with interrupted("disconnected"):
            await ask(sidecar)


async def test_a_crash_during_an_open_interrupts_every_waiter(caplog):
    script = f"def on_open(call): print(prompt(call), '{KEY}', file=sys.stderr); os._exit(3)"
    caplog.set_level(logging.DEBUG, "seqlane")
    async with puppet(script) as sidecar:
        asks = (ask(sidecar, "a private prompt") for _ in range(50))
        errors = await asyncio.gather(*asks, return_exceptions=True)
    assert {error.reason for error in errors} == {"disconnected"}
    assert str(errors[-1]).endswith("code 3")
    assert errors[-1].stderr == "a private prompt [REDACTED]\n"
    assert_hides(errors[-1], KEY)
    assert "exited with code 3" in caplog.text
    assert "private" not in caplog.text


async def test_a_reply_written_before_its_answer_and_a_last_line_without_lf_count():
    script = """
        def on_open(call):
            write(end(call, 1) + chunk(call, 1, "a") + accept(call)[:-1])
            os._exit(0)
    """
    async with puppet(script) as sidecar:
        assert (await ask(sidecar)).text == "a"


async def test_an_endless_line_kills_the_sidecar_and_names_the_limit():
    script = """
        def on_open(call):
            write(accept(call) + chunk(call, 1, "a"))
            while True:
                write(b"x" * 65536)
    """
    async with puppet(script) as sidecar:
        stream = await provider_of(sidecar).stream(asking())
        await assert_interrupted(stream, "disconnected", ["a"], "max_frame_bytes=8388608")
        assert not sidecar.alive
        with interrupted("disconnected", "max_frame_bytes"):
            await ask(sidecar)
        assert await sidecar.wait() == -signal.SIGKILL


async def test_a_stderr_flood_is_drained_into_a_bounded_tail():
    script = r"""
        def on_open(call):
            os.write(2, "数据 ".encode() * 750_000)
            for byte in "🙂 end\x1b]0;title\x07".encode():
                os.write(2, bytes([byte]))
            echo(call)
    """
    async with puppet(script) as sidecar:
        assert (await ask(sidecar)).text == "hi"
    tail = sidecar.stderr_tail
    assert tail.endswith("数据 🙂 end\\x1b]0;title\\x07")
    assert "\ufffd" not in tail
    assert 16_000 < len(tail.encode()) <= 16_384


@pytest.mark.parametrize("shakes_hands", [True, False])
async def test_no_orphan_outlives_a_shell_wrapper(shakes_hands, tmp_path):
    script = f"{STUBBORN}; print(os.getpid(), file=open('pid', 'w'), flush=True)"
    script += "" if shakes_hands else "; handshake = lambda call: answer(call)"
    argv = ["sh", "-c", '"$@"; exit', "sh", *child("puppet", script)]
    sidecar = Sidecar("demo", argv, cwd=tmp_path, limits=QUICK_CLOSE)
    if shakes_hands:
        await (await sidecar.start()).aclose()
    else:
        await failed_start(sidecar, "version")
    await until(lambda: not is_running((tmp_path / "pid").read_text().strip()))
    assert sidecar.returncode < 0


@pytest.mark.parametrize(
    ("script", "number"), [("on_eof = hang", signal.SIGTERM), (STUBBORN, signal.SIGKILL)]
)
async def test_closing_escalates(script, number):
    sidecar = await puppet(script, limits=QUICK_CLOSE).start()
    await asyncio.gather(sidecar.aclose(), sidecar.aclose())
    assert sidecar.returncode == -number


async def test_a_cancelled_close_still_finishes():
    sidecar = await puppet(STUBBORN).start()
    closing = asyncio.create_task(sidecar.aclose())
    await asyncio.sleep(0)
    closing.cancel()
    await asyncio.wait([closing])
    assert (closing.cancelled(), sidecar.returncode) == (True, -signal.SIGKILL)


async def test_drain_refuses_opens_and_waits_for_streams():
    script = "def on_catalog(call): write(end(received[2], 0) + answer(call, providers=[]))"
    async with puppet(script) as sidecar:
        stream = await provider_of(sidecar).stream(asking("stall"))
        assert await sidecar.drain(0.01) is False
        with interrupted("disconnected", "draining"):
            await ask(sidecar)
        assert await asyncio.gather(sidecar.drain(30), sidecar.catalog()) == [True, []]
        assert await read_all(stream) == ([], None)


@pytest.mark.parametrize("inherit", [True, False])
async def test_env_adds_variables_and_isolation_is_a_separate_choice(inherit, monkeypatch):
    monkeypatch.setenv("FROM_HOST", "yes")
    script = (
        "report = lambda: [os.getenv(n) for n in ('FROM_HOST', 'EXTRA', 'REASONIX_PLUGIN_NAME')]"
    )
    by_bare_name = ["env", *child("puppet", script)]
    async with Sidecar("demo", by_bare_name, env={"EXTRA": "1"}, inherit_env=inherit) as sidecar:
        assert await report_of(sidecar) == ["yes" if inherit else None, "1", "demo"]


async def test_the_child_gets_real_pipes():
    script = (
        "import stat; report = lambda: [stat.S_ISFIFO(os.fstat(fd).st_mode) for fd in range(3)]"
    )
    async with puppet(f"{script}; sys.stdin = open('/dev/stdin')") as sidecar:
        assert await report_of(sidecar) == [True] * 3


def test_a_sidecar_outlives_the_thread_that_started_it():
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        with ThreadPoolExecutor(1) as thread:
            sidecar = thread.submit(loop.run_until_complete, puppet().start()).result()
        assert loop.run_until_complete(ask(sidecar)).text == "hi"
        loop.run_until_complete(sidecar.aclose())


def test_exiting_mid_flood_without_closing_is_quiet_and_leaves_no_child():
    host = f"""{HOST}
FLOOD = '''
def on_open(call):
    write(accept(call))
    for seq in range(1, 10**9):
        write(chunk(call, seq, "flood"))
'''
async def main():
    global sidecar, stream
    sidecar = await puppet(FLOOD).start()
    stream = await provider_of(sidecar).stream(asking())
    await anext(stream)
    print(sidecar.pid)
    if sys.argv[1] == "exit":
        sys.exit()
asyncio.run(main())
"""
    for way in ["return", "exit"] * int(os.getenv("SEQLANE_EXIT_RUNS", 2)):
        result = run_python(host, way)
        assert (result.returncode, result.stderr) == (0, "")
        assert not is_running(result.stdout.strip())


def test_after_a_fork_the_old_handle_raises_and_a_new_one_works():
    result = run_python(f"""{HOST}
async def in_the_fork(old, stream):
    for use in (ask(old), old.catalog(), old.wait(), anext(stream)):
        with pytest.raises((RuntimeError, seqlane.StreamInterruptedError), match="process|loop"):
            await use
    stream.cancel()
    await old.aclose()
    async with puppet() as new:
        print((await ask(new, "from the fork")).text)

loop = asyncio.new_event_loop()
sidecar = loop.run_until_complete(puppet().start())
stream = loop.run_until_complete(provider_of(sidecar).stream(asking("stall")))
if not (pid := os.fork()):
    asyncio.run(in_the_fork(sidecar, stream))
    sys.exit()
assert os.waitpid(pid, 0)[1] == 0
print(loop.run_until_complete(report_of(sidecar)), sidecar.router.active)
loop.run_until_complete(sidecar.aclose())
loop.close()
""")
    assert result.stdout == "from the fork\n['open'] 1\n", result.stderr


async def test_a_drain_during_the_start_holds_afterwards():
    sidecar = puppet()
    starting = await waiting(sidecar.start())
    assert await sidecar.drain()
    async with await starting:
        with interrupted("disconnected", "draining"):
            await ask(sidecar)
