"""`serve` under a host that offers no extension. `hosting` checks its fields and its queue."""

import pytest

from seqlane import Chunk, StreamInterruptedError, ToolCall, Usage

from .hosts import CANCEL, CATALOG, OPEN, Endless, GoHost, Host, hosting, opening, yielding

pytestmark = pytest.mark.one_loop


@pytest.mark.parametrize(
    ("text", "count"), [("xxxx", 1000), ('"é\n' * 80, 8000), ("x" * 99_000, 9)]
)
async def test_a_burst_of_text_is_merged_and_paced(text, count):
    async with hosting(yielding(*[text] * count), GoHost) as host:
        await host.open()
        assert (await host.end(), host.text()) == ({}, text * count)
    sizes = [len(each["chunk"]["text"].encode()) for each in host.frames()[:-1]]
    assert max(sizes) <= max(64 << 10, len(text))
    assert count == 9 or max(sizes) > len(text.encode())


async def test_chunks_that_cannot_be_merged_keep_their_order():
    delta = Chunk("tool_call_args_delta", tool_call=ToolCall("c", "f"), arg_chars=1)
    chunks = [Chunk("text", "a"), Chunk("reasoning", "b"), Chunk("reasoning", "c", signature="s")]
    async with hosting(yielding(*[*chunks, delta] * 150), GoHost) as host:
        await host.open()
        await host.end()
    sent = [(each["chunk"]["type"], each["chunk"].get("text", "")) for each in host.frames()[:-1]]
    assert sent == [(chunk.type, chunk.text) for chunk in [*chunks, delta]] * 150


async def test_the_pace_is_the_whole_connections():
    ids = [f"s{n}" for n in range(400)]
    async with hosting(yielding("a", "b", "c"), GoHost) as host:
        for stream_id in ids:
            host.request(OPEN, opening(stream_id))
        assert [(await host.end(each), host.text(each)) for each in ids] == [({}, "abc")] * 400


async def test_an_id_is_not_free_while_its_end_waits_for_the_pace():
    async with hosting(Endless("x" * 500_000), GoHost) as host:
        await host.open()
        host.request(CANCEL, {"streamId": "s"})
        assert (await host.open())["data"]["reason"] == "protocol_error"
        assert await host.end() == {"interrupted": True}
        assert await host.open() == {"accepted": True}


async def test_it_is_sent_no_field_that_it_may_not_know():
    error = StreamInterruptedError("busy", code="overloaded", status=529, retry_after=2)
    fields = {"input_modalities": ["text"], "warn_on_missing_tool_call_reasoning": True}
    async with hosting(yielding(error), GoHost, vision=True, **fields) as host:
        providers = [{"ref": "plugin/p/x", "model": "x", "vision": True}]
        assert host.hello["providers"] == (await host.call(CATALOG))["providers"] == providers
        await host.open()
        assert await host.end() == {"error": "busy", "interrupted": True}


async def test_it_may_send_what_the_go_sdk_takes():
    async def reply(call):
        [first, second], temperature = call.request.messages, call.request.temperature
        yield repr((first.role, bool(second.tool_calls[0].id), temperature))

    past_call = {"role": "assistant", "tool_calls": [{"id": "", "name": "f", "arguments": ""}]}
    async with hosting(reply, GoHost) as host:
        await host.open(request={"messages": [{"content": "hi"}, past_call], "temperature": -1})
        assert (await host.end(), host.text()) == ({}, "('user', True, None)")


@pytest.mark.parametrize(("kind", "is_sent"), [(GoHost, False), (Host, True)])
async def test_a_count_that_go_does_not_know_goes_only_to_a_host_with_extensions(kind, is_sent):
    usage = Usage(prompt_tokens=9, cache_write_tokens=4)
    async with hosting(yielding(Chunk("usage", usage=usage)), kind) as host:
        await host.open()
        await host.end()
    assert ("cacheWriteTokens" in host.frames()[0]["chunk"]["usage"]) == is_sent
