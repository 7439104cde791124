"""The official clients must get the same through the example relay as from the model.

`run`, beside this file, sets the model up and names it in the environment.
"""

import anthropic
import openai
import pytest

from ..http.relay import running_relay
from .llama import CAPITAL, CONTEXT, idle_slot, wait_for

# A cached prompt is computed in other batches, which can change the tokens.
REPEATABLE = {"model": "smol", "extra_body": {"cache_prompt": False, "temperature": 0, "seed": 1}}
OPTIONS = {"api_key": "unused", "max_retries": 0}


@pytest.fixture(scope="module")
def addresses(address):
    """The model's own, and the relay's."""
    with running_relay(f"{address}/v1") as (relay, _):
        yield address, relay


def chat(address, prompt, is_streamed):
    body = REPEATABLE | {"messages": [{"role": "user", "content": prompt}], "max_tokens": 24}
    with openai.OpenAI(base_url=f"{address}/v1", **OPTIONS) as client:
        if is_streamed:
            with client.chat.completions.stream(
                **body, stream_options={"include_usage": True}
            ) as s:
                kinds, answer = [event.type for event in s], s.current_completion_snapshot
        else:
            kinds, answer = [], client.chat.completions.create(**body)
    return answer.choices[0].message.content, answer.usage.completion_tokens, kinds


def responses(address, prompt, is_streamed):
    body = REPEATABLE | {"input": prompt, "max_output_tokens": 24}
    with openai.OpenAI(base_url=f"{address}/v1", **OPTIONS) as client:
        answer = client.responses.create(**body, stream=is_streamed)
        events = list(answer) if is_streamed else []
    answer = events[-1].response if is_streamed else answer
    return answer.output_text, answer.usage.output_tokens, [event.type for event in events]


def messages(address, prompt, is_streamed):
    body = REPEATABLE | {"messages": [{"role": "user", "content": prompt}], "max_tokens": 24}
    with anthropic.Anthropic(base_url=address, **OPTIONS) as client:
        if is_streamed:
            with client.messages.stream(**body) as stream:
                kinds, answer = [event.type for event in stream], stream.get_final_message()
        else:
            kinds, answer = [], client.messages.create(**body)
    return answer.content[0].text, answer.usage.output_tokens, kinds


each_dialect = pytest.mark.parametrize("ask", [chat, responses, messages])
each_way = pytest.mark.parametrize("is_streamed", [True, False])


@each_dialect
@each_way
def test_a_reply(addresses, ask, is_streamed):
    direct, relayed = (ask(address, CAPITAL, is_streamed) for address in addresses)
    assert relayed == direct
    assert "Paris" in relayed[0]


@each_dialect
@each_way
def test_a_context_overflow(addresses, ask, is_streamed):
    for address in addresses:
        errors = (openai.BadRequestError, anthropic.BadRequestError)
        with pytest.raises(errors, match="exceeds the available context size"):
            ask(address, "word " * CONTEXT, is_streamed)


def test_requests_straight_after_each_other_lose_none(addresses):
    """llama.cpp closes a connection after a stream, without saying so."""
    body = {"model": "smol", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    with openai.OpenAI(base_url=f"{addresses[1]}/v1", **OPTIONS) as client:
        for _ in range(30):
            *_, last = client.chat.completions.create(**body, stream=True)
            assert last.choices[0].finish_reason == "length"


def test_a_client_that_leaves_stops_the_model(addresses):
    direct, relay = addresses
    body = {"model": "smol", "input": "Tell a story.", "max_output_tokens": 1500, "stream": True}
    with (
        openai.OpenAI(base_url=f"{relay}/v1", **OPTIONS) as client,
        client.responses.create(**body, extra_body={"ignore_eos": True}) as events,
    ):
        next(event for event in events if event.type == "response.output_text.delta")
    [progress] = wait_for(lambda: idle_slot(direct))["next_token"]
    assert 1 <= progress["n_decoded"] < 500
