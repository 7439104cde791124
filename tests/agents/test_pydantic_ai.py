"""pydantic-ai's real adapters over a scripted model, checked by the protocols' own models."""

import asyncio
import json

import pytest

from seqlane import ProviderFailedError, sse

from ..store.sources import ANN
from .support import DIALECTS, data_of, outcome, request_body, response_to

pytest.importorskip("ag_ui")
pytest.importorskip("pydantic_ai")
from ag_ui.core import Event
from pydantic import TypeAdapter
from pydantic_ai import Agent, CallDeferred, DeferredToolRequests, ModelRetry
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel
from pydantic_ai.ui.ag_ui import AGUIAdapter
from pydantic_ai.ui.vercel_ai import VercelAIAdapter
from pydantic_ai.ui.vercel_ai.response_types import AbortChunk, ErrorChunk

pytestmark = [pytest.mark.one_loop, pytest.mark.parametrize("dialect", DIALECTS)]


def run(dialect, model, **options):
    agent = Agent(FunctionModel(stream_function=model), output_type=[str, DeferredToolRequests])

    @agent.tool_plain
    def look_up(city: str):
        if city == "here":
            raise CallDeferred
        if city == "nowhere":
            raise ModelRetry("no such city")
        return "sunny"

    adapter = VercelAIAdapter if dialect == "vercel" else AGUIAdapter
    run_input = adapter.build_run_input(json.dumps(request_body(dialect, "Hi")).encode())
    ui = adapter(agent, run_input, **options)
    return sse.parse(ui.encode_stream(ui.run_stream()), dialect)


def assert_last_event_is_valid(dialect, body, vercel_class):
    last = data_of(body)[-1]
    if dialect == "vercel":
        vercel_class.model_validate(last)
    else:
        assert TypeAdapter(Event).validate_python(last).type == "RUN_ERROR"


async def test_a_run_has_its_text_and_only_the_calls_that_are_left_to_the_client(dialect):
    cities = iter(["nowhere", "Oslo", "here"])

    async def model(messages, info):
        city = next(cities)
        yield {0: DeltaThinkingPart(content="hm")}
        yield city
        yield "?"
        yield {1: DeltaToolCall("look_up", '{"city":', tool_call_id=city)}
        yield {1: DeltaToolCall(json_args=f'"{city}"}}')}

    options = {"include_usage": True} if dialect == "ag-ui" else {}
    reply = await run(dialect, model, **options).collect()
    assert (reply.text, reply.reasoning) == ("nowhere?Oslo?here?", "hmhmhm")
    calls = [(call.id, call.name, call.arguments) for call in reply.tool_calls]
    assert calls == [("here", "look_up", '{"city":"here"}')]
    if dialect == "ag-ui":
        [used] = TypeAdapter(Event).validate_json(reply.events[-1].text).usage
        assert (reply.finish_reason, reply.usage.total_tokens) == ("success", used.total_tokens)


async def test_an_exception_in_the_run_is_a_failure_whose_words_stay_on_the_server(dialect):
    async def model(messages, info):
        yield "Half"
        raise OSError("db.internal is down")

    reply, error = await outcome(run(dialect, model))
    assert (reply.text, type(error)) == ("Half", ProviderFailedError)
    assert "db.internal is down" in str(error)
    *_, body = await response_to(run(dialect, model))
    assert b"db.internal" not in body
    assert_last_event_is_valid(dialect, body, ErrorChunk)


async def test_a_stores_cancel_stops_the_model(few_stores, dialect):
    started, stopped = asyncio.Event(), asyncio.Event()

    async def model(messages, info):
        try:
            yield "Half"
            started.set()
            await asyncio.Event().wait()
        finally:
            stopped.set()

    async with few_stores() as (runner, reader):
        await runner.start("r", lambda: run(dialect, model), **ANN)
        await started.wait()
        assert await reader.cancel("r", **ANN)
        await stopped.wait()
        *_, body = await response_to(reader.attach("r", **ANN))
    assert_last_event_is_valid(dialect, body, AbortChunk)
