"""A model's events that answer some other request than a model call are checked on their way."""

import gzip

import pytest

from ..http.support import DONE, event, finish
from .support import ERROR_EVENTS, EVENTS, answering, playing, stream_error_in
from .ways import ASK, openai_chat_events, openai_client

# isort: split
import httpx2
import openai

from seqlane.sdk import http_client

# The SDK marks the older completions as deprecated, though self-hosted servers still offer them.
pytestmark = [pytest.mark.one_loop, pytest.mark.filterwarnings("ignore:deprecated")]


async def resumed_response(http, server):
    responses = openai_client(http, server).responses
    events = await responses.retrieve("resp_1", stream=True, starting_after=2)
    return "".join([each.delta async for each in events if each.type.endswith("text.delta")])


async def claude_on_vertex(http, server):
    place = {"base_url": server.base_url, "region": "r", "project_id": "p", "access_token": "t"}
    vertex = pytest.importorskip("anthropic").AsyncAnthropicVertex
    async with vertex(http_client=http, **place).messages.stream(**ASK, max_tokens=9) as stream:
        return await stream.get_final_text()


async def older_completions(http, server):
    events = await openai_client(http, server).completions.create(model="m", prompt="", stream=True)
    return "".join([each.choices[0].text async for each in events if each.choices])


def completion(text, reason=None):
    return event(choices=[{"index": 0, "text": text, "finish_reason": reason}])


WAYS = {
    resumed_response: EVENTS["responses"][1:],
    claude_on_vertex: EVENTS["messages"],
    older_completions: [completion("Hello"), completion(" there", "stop") + DONE],
}


async def outcome_of(way, *scripts):
    async with playing(*scripts) as server, http_client() as http:
        try:
            return await way(http, server)
        except Exception as error:
            return stream_error_in(error)


@pytest.mark.parametrize("way", WAYS)
async def test_a_whole_reply_passes_and_a_cut_one_raises(way):
    events = WAYS[way]
    assert await outcome_of(way, answering(*events)) == "Hello there"
    for cut in (events[:-1], [*events[:-1], events[-1][:30]], []):
        assert (await outcome_of(way, answering(*cut))).retryable


async def test_a_compressed_reply_is_checked_as_its_reader_gets_it():
    events, headers = WAYS[older_completions], {"Content-Encoding": "gzip"}
    whole, cut = (
        answering(gzip.compress(each), headers=headers) for each in (b"".join(events), events[0])
    )
    assert await outcome_of(older_completions, whole) == "Hello there"
    assert (await outcome_of(older_completions, cut)).retryable


async def test_a_last_event_does_not_hide_a_finish_reason_that_is_an_error():
    script = answering(completion("Hello"), finish("abort") + DONE)
    assert (await outcome_of(older_completions, script)).code == "abort"


async def test_a_last_event_does_not_hide_an_error_event_that_the_sdk_does_not_know():
    script = answering(completion("Hello"), event(object="error", message="boom") + DONE)
    assert "boom" in str(await outcome_of(older_completions, script))


async def test_older_completions_need_no_finish_reason_before_their_last_event():
    assert await outcome_of(older_completions, answering(completion("Hello") + DONE)) == "Hello"
    assert (await outcome_of(older_completions, answering(DONE))).retryable


async def test_a_resumed_response_may_have_nothing_left_but_its_end():
    end = event(type="response.completed", response={"id": "resp_1", "output": []})
    assert await outcome_of(resumed_response, answering(end)) == ""


async def test_the_text_before_a_failure_arrives_even_in_the_same_read():
    script, texts = answering(completion("Hello") + finish("abort") + DONE), []
    async with playing(script) as server, http_client() as http:
        create = openai_client(http, server).completions.create
        with pytest.raises(openai.APIConnectionError):
            async for each in await create(model="m", prompt="", stream=True):
                texts.append(each.choices[0].text)
    assert texts == ["Hello"]


@pytest.mark.parametrize("status", [303, 307])
async def test_a_model_call_stays_checked_wherever_it_is_redirected(status):
    moved, events = answering(status=status, headers={"Location": "/jobs/1"}), EVENTS["chat"]
    assert await outcome_of(openai_chat_events, moved, answering(*events)) == "Hello there"
    assert (await outcome_of(openai_chat_events, moved, answering(*events[:2]))).retryable


async def test_an_error_event_is_passed_on_and_reading_past_it_raises():
    events, pieces = [EVENTS["responses"][1], ERROR_EVENTS["responses"]], []
    async with (
        playing(answering(*events)) as server,
        http_client() as http,
        http.stream("GET", server.base_url + "/responses/resp_1") as response,
    ):
        with pytest.raises(httpx2.ReadError, match="The model fell over"):
            async for piece in response.aiter_bytes():
                pieces.append(piece)
    assert b"".join(pieces) == b"".join(events)


async def test_closing_the_response_closes_its_connection():
    def begin(exchange):
        exchange.begin()
        exchange.write(EVENTS["responses"][1])

    async with playing(begin) as server, http_client() as http:
        async with http.stream("GET", server.base_url + "/responses/resp_1") as response:
            await anext(response.aiter_bytes())
        await server.seen[0].closed.wait()


async def test_events_of_any_other_kind_are_left_alone():
    async with playing(answering(b"data: one\n\n")) as server, http_client() as http:
        response = await http.post(server.base_url + "/audio/speech", json=ASK)
    assert response.content == b"data: one\n\n"
