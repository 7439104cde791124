"""Using a stream's id again on a user's own client, which feeds its own `Router`."""

import asyncio

import pytest

from seqlane import Descriptor, Limits, Router, SeqlaneError, SidecarError
from seqlane.testing import FakeClient

from ..support import (
    REF,
    asking,
    chunk_frame,
    end_frame,
    interrupted,
    provider_of,
    read_all,
    turns,
    waiting,
)


class OwnClient:
    """Answers any prompt with itself, but only accepts "stall" and never answers "ignore"."""

    plugin_id, providers, alive = "demo", [Descriptor(ref=REF)], True

    def __init__(self, **limits):
        self.router = Router("demo", limits=Limits(**limits))

    async def catalog(self):
        return self.providers

    async def open(self, params):
        match prompt := params.request.messages[-1].content:
            case "ignore":
                await asyncio.Event().wait()
            case "refuse":
                raise SidecarError("no", reason="internal")
            case "time out":
                raise SidecarError("no answer")
            case "stall" | "decline":
                return prompt == "stall"
        self.reply(params.stream_id, prompt)
        return True

    def reply(self, stream_id, content):
        self.router.feed(chunk_frame(stream_id, 1, content) + end_frame(stream_id, 1))


async def give_up(provider, how):
    """Leaves the client running a stream that the host has given up, and returns its id."""
    if how == "abandon":
        opening = await waiting(provider.stream(asking("ignore"), stream_id="s"))
        opening.cancel()
        await asyncio.wait([opening])
        return "s"
    if how == "time out":
        with pytest.raises(SidecarError):
            await provider.stream(asking(how), stream_id="s")
        return "s"
    stream = await provider.stream(asking("stall"))
    if how == "cancel":
        stream.cancel()
    elif how == "thread":
        await asyncio.to_thread(stream.cancel)
    return stream.id


async def read_at_once(provider):
    opening = asyncio.create_task(provider.stream(asking("new"), stream_id="s"))
    await turns(5)
    return await read_all(opening.result())


@pytest.mark.parametrize("how", ["cancel", "drop", "thread", "abandon", "time out"])
@pytest.mark.parametrize("from_thread", [False, True], ids=["fed here", "fed by a thread"])
async def test_an_open_waits_for_the_end_of_an_old_stream_with_its_id(how, from_thread):
    provider = provider_of(client := OwnClient())
    stream_id = await give_up(provider, how)
    opening = asyncio.create_task(provider.stream(asking("new"), stream_id=stream_id))
    await turns(10)
    assert not opening.done()
    if from_thread:
        await asyncio.to_thread(client.reply, stream_id, "OLD")
    else:
        client.reply(stream_id, "OLD")
    assert await read_all(await opening) == (["new"], None)


async def test_an_id_whose_old_stream_goes_on_without_an_end_is_refused():
    provider = provider_of(client := OwnClient(open_timeout=0.05))
    stream_id = await give_up(provider, "cancel")
    opening = await waiting(provider.stream(asking(), stream_id=stream_id))
    client.router.feed(chunk_frame(stream_id, 1, "OLD"))
    with interrupted("busy", "use a new id"):
        await opening


@pytest.mark.parametrize("how", ["cancel", "abandon"])
async def test_an_id_whose_old_stream_falls_silent_is_used_again(how):
    provider = provider_of(OwnClient(open_timeout=0.05))
    stream = await provider.stream(asking("new"), stream_id=await give_up(provider, how))
    assert await read_all(stream) == (["new"], None)


async def test_an_open_that_waits_for_an_id_learns_of_a_disconnect_at_once():
    provider = provider_of(client := OwnClient())
    opening = await waiting(provider.stream(asking(), stream_id=await give_up(provider, "cancel")))
    client.router.disconnect()
    await turns(5)
    assert opening.exception().reason == "disconnected"


async def test_the_id_of_an_unfinished_stream_is_the_callers_mistake():
    provider = provider_of(OwnClient())
    async with provider.stream(asking("stall"), stream_id="s"):
        with pytest.raises(ValueError, match="already open"):
            await provider.stream(asking(), stream_id="s")


@pytest.mark.parametrize("first", ["complete", "decline", "refuse"])
async def test_an_id_is_free_when_no_old_stream_runs(first):
    provider = provider_of(OwnClient())
    [outcome] = await asyncio.gather(
        provider.stream(asking(first), stream_id="s"), return_exceptions=True
    )
    assert isinstance(outcome, SeqlaneError) == (first != "complete")
    assert await read_at_once(provider) == (["new"], None)


async def test_a_fake_clients_cancelled_stream_needs_no_end():
    provider = provider_of(fake := FakeClient("demo", ["fake/x"]))
    fake.stall()
    fake.reply("new")
    (await provider.stream(asking(), stream_id="s")).cancel()
    assert await read_at_once(provider) == (["new"], None)
