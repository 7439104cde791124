"""One stream id, used twice: the second reader never gets the first one's text."""

import asyncio
import re

import pytest

from seqlane import Descriptor, Router

from ..host.peer import accept, chunk, connected, echo, end, ignore, refusal
from ..support import REF, asking, chunk_frame, end_frame, provider_of, read_all, text


class OwnClient:
    """A client that accepts every open, and sends only what the test feeds it."""

    plugin_id, providers, alive = "demo", [Descriptor(ref=REF)], True

    def __init__(self):
        self.opened, self.cancelled, self.done = [], [], []
        self.router = Router("demo", on_cancel=self.cancelled.append, on_done=self.done.append)

    async def catalog(self):
        return self.providers

    async def open(self, params):
        self.opened.append(params.stream_id)
        return True

    def reply(self, index, content):
        stream_id = self.opened[index]
        self.router.feed(chunk_frame(stream_id, 1, content) + end_frame(stream_id, 1))


@pytest.mark.parametrize(
    "first",
    [
        accept,
        ignore,
        refusal,
        echo,
        lambda call: accept(call) + end(call, 1),
        lambda call: accept(call) + chunk(call, 999),
    ],
    ids=["running", "unanswered", "refused", "complete", "with a gap", "out of the window"],
)
@pytest.mark.parametrize("is_given_up", [False, True])
async def test_an_id_is_new_on_the_wire_whatever_became_of_its_last_stream(first, is_given_up):
    async with connected(open=first) as peer:
        opening = peer.open(stream_id="s")
        await peer.verbs()
        if is_given_up and not opening.cancel() and not opening.exception():
            opening.result().cancel()
        [old] = peer.got("open")
        peer.replies["open"] = lambda call: chunk(old, 1, "OLD") + end(old, 1) + echo(call)
        stream = await peer.open("new", stream_id="s")
        assert (stream.id, await read_all(stream)) == ("s", (["new"], None))
        ids = [call["params"]["streamId"] for call in peer.got("open")]
        assert re.fullmatch("s s_es_[0-9a-f]{24}", " ".join(ids))
    await asyncio.gather(opening, return_exceptions=True)


@pytest.mark.parametrize("given", ["s", None], ids=["chosen", "made"])
async def test_a_client_gets_the_wires_id_and_the_host_keeps_its_own(given):
    provider = provider_of(client := OwnClient())
    (old := await provider.stream(asking(), stream_id=given)).cancel()
    new, third = [await provider.stream(asking(), stream_id=old.id) for _ in range(2)]
    client.reply(0, "OLD")
    client.reply(1, "new")
    third.cancel()
    assert await read_all(new) == (["new"], None)
    assert (len(set(client.opened)), client.cancelled) == (3, client.opened[::2])
    assert [new.id, *(each.stream_id for each in client.done)] == [old.id] * 4


async def test_a_bare_router_refuses_an_id_until_its_last_stream_has_had_its_end():
    router = Router()
    stream = router.open("s")
    with pytest.raises(ValueError, match="already open"):
        router.open("s")
    stream.cancel()
    with pytest.raises(ValueError, match="never got its end"):
        router.open("s")
    router.route_end("s", 7)
    stream = router.open("s")
    router.route_chunk("s", 1, text("new"))
    router.route_end("s", 1)
    assert await read_all(stream) == (["new"], None)


async def test_an_id_whose_end_overtook_a_chunk_stays_refused():
    router = Router()
    stream = router.open("s")
    router.route_end("s", 1)
    stream.cancel()
    router.route_end("s", 1)
    with pytest.raises(ValueError, match="never got its end"):
        router.open("s")
