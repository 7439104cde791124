"""A sidecar in the process around it: other loops, signal handlers, logs, pipes, a manifest."""

import asyncio
import fcntl
import json
import logging
import os
import signal

import pytest

from seqlane import OpenParams, Resolver, Sidecar, SidecarError, StreamError

from ..support import REF, ask, asking, child, has_children, interrupted, puppet, report_of, waiting
from .wrapper import Wrapper


async def use_alive(sidecar):
    assert not sidecar.alive


async def use_open(sidecar):
    class Trusting(Wrapper):
        alive = True

    for client in (sidecar, Trusting(sidecar), sidecar):
        with interrupted("disconnected", "event loop that is closed"):
            await ask(client)


async def use_bare_open(sidecar):
    async with sidecar.router.open("s"):
        with pytest.raises(SidecarError, match="event loop that is closed"):
            await sidecar.open(OpenParams(stream_id="s", provider_ref=REF, request=asking()))


async def use_catalog(sidecar):
    assert await Resolver([sidecar]).catalog() == []
    with pytest.raises(SidecarError, match="event loop that is closed"):
        await sidecar.catalog()


@pytest.mark.parametrize(
    "use", [use_alive, use_open, use_bare_open, use_catalog, Sidecar.wait, Sidecar.drain]
)
def test_a_sidecar_of_an_earlier_loop_is_not_alive_says_why_and_can_be_closed(use):
    async def later():
        await use(sidecar)
        assert not sidecar.alive
        await sidecar.aclose()

    sidecar = asyncio.run(puppet().start())
    asyncio.run(later())
    assert not has_children()


async def test_a_sidecar_refuses_another_running_loop_and_is_unharmed():
    async def elsewhere():
        for client in (sidecar, Wrapper(sidecar)):
            with pytest.raises((RuntimeError, StreamError), match="another event loop"):
                await ask(client)
        with pytest.raises(RuntimeError, match="another event loop"):
            await sidecar.aclose()

    async with puppet() as sidecar:
        await asyncio.to_thread(asyncio.run, elsewhere())
        assert ((await ask(sidecar)).text, await report_of(sidecar)) == ("hi", ["open"])


@pytest.mark.one_loop
async def test_a_status_that_the_system_has_discarded_is_unknown():
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        async with puppet("def on_open(call): os._exit(3)") as sidecar:
            with interrupted("disconnected", "unknown status"):
                await ask(sidecar)
            assert await sidecar.wait() is None
    finally:
        signal.signal(signal.SIGCHLD, before)


async def test_a_kill_that_the_host_asked_for_raises_no_alarm(caplog):
    caplog.set_level(logging.WARNING, "seqlane")
    started = await puppet("on_shutdown = hang").start()
    for step in (puppet("hang()").start(), started.aclose()):
        task = await waiting(step)
        task.cancel()
        await asyncio.wait([task])
    assert (caplog.records, has_children()) == ([], False)


@pytest.mark.skipif(not hasattr(fcntl, "F_GETPIPE_SZ"), reason="pipes have one size")
async def test_a_quiet_sidecar_goes_back_to_pipes_of_the_usual_size():
    script = "import fcntl; report = lambda: [fcntl.fcntl(n, fcntl.F_GETPIPE_SZ) for n in range(3)]"
    ends = os.pipe()
    usual = fcntl.fcntl(ends[0], fcntl.F_GETPIPE_SZ)
    for end in ends:
        os.close(end)
    async with puppet(script) as sidecar:
        await ask(sidecar)
        while max(await report_of(sidecar)) > usual:
            await asyncio.sleep(0.1)


async def test_the_hello_carries_what_the_manifest_declares(tmp_path):
    command, *arguments = child("puppet", "report = lambda: received[0]['params']['manifest']")
    provided = {"namespace": "plugin/demo", "kind": "provider", "id": "fake/x", "version": "1.0.0"}
    manifest = {
        "apiVersion": "reasonix.io/plugin/v2",
        "name": "demo",
        "provides": [provided | {"schemaHash": "sha256:0"}],
        "runtime": {"command": command, "args": arguments, "capabilities": ["providers"]},
    }
    (tmp_path / "reasonix-plugin.json").write_text(json.dumps(manifest))
    async with Sidecar.from_manifest(tmp_path) as sidecar:
        declared = await report_of(sidecar)
    assert (declared["providers"], declared["provides"]) == ([REF], manifest["provides"])
