"""Opens on a connection: their queue, their answers, and what they leave behind."""

import asyncio
import tracemalloc

import pytest

from seqlane import Limits, Message, ProviderFailedError, Request, SeqlaneError, SidecarError, Tool

from ..support import counted, interrupted, no_collector, turns
from .peer import EXTENSIONS, accept, answer, chunk, connected, echo, end, ignore, line, refusal

BUSY = -32099


async def test_a_busy_sidecar_is_asked_again():
    def every_other(call):
        return refusal(call, BUSY) if len(peer.got("open")) % 2 else echo(call)

    async with connected(open=every_other) as peer:
        prompts = [str(each) for each in range(8)]
        assert await asyncio.gather(*map(peer.ask, prompts)) == prompts


@pytest.mark.virtual_time
async def test_a_sidecar_that_stays_busy_is_busy_for_queued_opens_too():
    limits = Limits(open_timeout=0.2)
    async with connected(limits=limits, open=lambda call: refusal(call, BUSY)) as peer:
        errors = await asyncio.gather(*(peer.ask() for _ in range(30)), return_exceptions=True)
        assert {(error.reason, error.retryable) for error in errors} == {("busy", True)}


@pytest.mark.virtual_time
async def test_an_open_abandoned_while_queued_sends_nothing():
    async with connected(open=ignore) as peer:
        tasks = [peer.open() for _ in range(30)]
        await peer.verbs()
        for queued in tasks[4:]:
            queued.cancel()
        await asyncio.wait(tasks[4:])
        peer.send(b"".join(map(accept, peer.got("open"))))
        await asyncio.wait(tasks)
        assert await peer.verbs() == ["open"] * 4


@pytest.mark.virtual_time
async def test_time_in_the_queue_counts_and_timed_out_slots_come_back():
    async with connected(limits=Limits(open_timeout=0.2), open=ignore) as peer:
        errors = await asyncio.gather(*(peer.ask() for _ in range(200)), return_exceptions=True)
        assert {error.reason for error in errors} == {"open_timeout"}
        peer.replies["open"] = echo
        assert (await peer.ask("later"), len(peer.got("open")) < 200) == ("later", True)


@pytest.mark.virtual_time
@pytest.mark.parametrize("seqlane", [None, EXTENSIONS], ids=["plain", "extended"])
async def test_large_requests_are_encoded_only_as_the_sidecar_reads(seqlane):
    content = "x" * 600_000
    async with connected(seqlane, open=accept) as peer:
        peer.transport.pause_reading()
        tasks = [peer.open(content) for _ in range(20)]
        while not all(task.done() for task in tasks):
            await turns(3)
            assert peer.hosts_end.unsent < 3 * len(content)
            peer.transport.take(peer.hosts_end.unsent)


async def test_the_opens_of_one_turn_share_a_write(monkeypatch):
    async with connected(EXTENSIONS, open=accept) as peer, peer.provider.stream(Request()):
        writes = counted(monkeypatch, peer.hosts_end, "send")
        streams = await asyncio.gather(*(peer.open() for _ in range(100)))
        assert (len(streams), len(writes)) == (100, 1)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (lambda call: refusal(call, reason="provider_interrupted", retryable=True), "provider"),
        (lambda call: refusal(call, reason="provider_interrupted", retryable=False), None),
        (lambda call: answer(call, accepted=False), "declined"),
        (lambda call: answer(call, accepted=1), "declined"),
        (lambda call: line(id=call["id"], result=None), "protocol_error"),
        (lambda call: line(id=call["id"], error="no"), "protocol_error"),
        (lambda call: line(id=call["id"], error={"code": [], "message": {}, "data": 1}), None),
    ],
)
async def test_odd_answers_to_an_open_fail_it_at_once(reply, reason):
    async with connected(open=reply) as peer:
        [error] = await asyncio.gather(peer.ask(), return_exceptions=True)
        await peer.verbs()
        assert (error.reason, peer.connection.alive, peer.connection.load) == (reason, True, 0)


@pytest.mark.parametrize("pieces", [[], ["a"]])
async def test_a_reply_may_end_in_an_earlier_read_than_its_answer(pieces):
    def reply(call):
        return b"".join(chunk(call, 1, piece) for piece in pieces) + end(call, len(pieces))

    async with connected(open=reply) as peer:
        asking = asyncio.create_task(peer.ask())
        await peer.verbs()
        peer.send(accept(peer.got("open")[0]))
        assert (await asking, await peer.verbs()) == ("".join(pieces), ["open"])


@pytest.mark.one_loop
@pytest.mark.parametrize(
    "reply",
    [
        lambda call: chunk(call, 1, "x" * 500_000) + answer(call, accepted=False),
        lambda call: chunk(call, 1, "x" * 500_000) + end(call, 1) + refusal(call),
        lambda call: refusal(call, message="x " * 250_000),
        lambda call: answer(call, accepted=True, padding="x" * 500_000),
        ignore,
    ],
    ids=["declined", "refused after its end", "long refusal", "padded answer", "abandoned"],
)
async def test_an_open_leaves_nothing_large_to_the_collector(reply):
    async def attempt():
        try:
            async with asyncio.timeout(0.005 if reply is ignore else None):
                streams.append(await peer.provider.stream(Request([Message("user", "y" * size)])))
        except (SeqlaneError, TimeoutError):
            pass

    streams, size = [], 500_000
    async with connected(open=reply) as peer:
        with no_collector():
            tracemalloc.start()
            for _ in range(10):
                await attempt()
                await turns(5)
                peer.messages.clear()
            held, _ = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            assert (held < 2 * size, peer.table.stats["backlog_bytes"]) == (True, 0)


async def test_a_request_too_large_for_a_frame_fails_alone_with_nothing_sent():
    async with connected(limits=Limits(max_frame_bytes=2000)) as peer:
        with pytest.raises(SidecarError, match=r"\d+ bytes exceed Limits.max_frame") as caught:
            await peer.ask("x" * 2000)
        assert (caught.value.reason, await peer.verbs()) == ("frame_too_large", [])
        assert await peer.ask("x" * 1500) == "x" * 1500


async def test_requests_keep_zeros_nulls_in_schemas_and_odd_text():
    schema = {"default": None}
    request = Request([Message("user", "\ud83d\n")], tools=[Tool("t", "", schema)], temperature=0)
    async with connected(open=accept) as peer, peer.provider.stream(request):
        assert peer.got("open")[0]["params"]["request"] == {
            "messages": [{"role": "user", "content": "\ud83d\n"}],
            "tools": [{"name": "t", "description": "", "parameters": schema}],
            "temperature": 0,
            "maxTokens": 0,
        }


async def test_a_lost_connection_interrupts_sent_and_queued_opens_alike():
    async with connected(open=ignore) as peer:
        tasks = [peer.open() for _ in range(10)]
        await peer.verbs()
    for task in tasks:
        with interrupted("disconnected", "closed the connection"):
            await task


@pytest.mark.one_loop
async def test_thousands_of_streams_share_a_connection_with_no_task_of_their_own():
    async with connected(EXTENSIONS, open=accept) as peer:
        tasks = asyncio.all_tasks()
        streams = await asyncio.gather(*(peer.open() for _ in range(3000)))
        assert (peer.connection.load, asyncio.all_tasks()) == (len(streams), tasks)


@pytest.mark.parametrize("order", [1, -1], ids=["answer first", "end first"])
@pytest.mark.parametrize(("no", "kind"), [(refusal, SidecarError), (answer, ProviderFailedError)])
async def test_an_open_that_is_turned_down_and_ended_at_once_gives_no_empty_reply(order, no, kind):
    async with connected(open=lambda call: b"".join([no(call), end(call, 0)][::order])) as peer:
        with pytest.raises(kind):
            await peer.open()


async def test_an_end_with_no_chunks_and_then_a_refusal_is_the_refusal():
    done = []
    async with connected(on_done=done.append, open=lambda call: end(call, 0)) as peer:
        opening = peer.open()
        await peer.verbs()
        assert (opening.done(), done) == (False, [])
        peer.send(refusal(peer.got("open")[0], message="over quota"))
        with pytest.raises(SidecarError, match="over quota"):
            await opening
        assert [type(each.error) for each in done] == [SidecarError]


@pytest.mark.virtual_time
async def test_a_whole_reply_whose_open_is_never_answered_is_not_complete():
    async with connected(open=lambda call: chunk(call, 1, "a") + end(call, 1)) as peer:
        with interrupted("open_timeout"):
            await peer.open()
