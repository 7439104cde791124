"""The `openai` client must get the same through the gateway and the bridge as from the model.

`run`, beside this file, sets the model up and names it in the environment.
"""

import json
import sys

import openai
import pytest

from ..gateway import running_gateway
from .llama import CAPITAL, CONTEXT, idle_slot, wait_for

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def routes(address):
    """The client and the model's name: directly, and then through the gateway."""
    bridge = [sys.executable, "-m", "seqlane.openai", f"--base-url={address}/v1", "--model=smol"]
    with (
        running_gateway(bridge, PLUGIN="llama", OPENAI_API_KEY="") as gateway,
        openai.OpenAI(base_url=f"{address}/v1", api_key="unused", max_retries=0) as direct,
        openai.OpenAI(base_url=gateway.url, api_key="unused", max_retries=0) as through,
    ):
        yield [(direct, "smol"), (through, "plugin/llama/smol")]


def chat(model, prompt, **fields):
    # A cached prompt is computed in other batches, which can change the tokens.
    repeatable = {"temperature": 0, "seed": 1, "extra_body": {"cache_prompt": False}}
    return {"model": model, "messages": [{"role": "user", "content": prompt}]} | repeatable | fields


def plain(client, body):
    answer = client.chat.completions.create(**body)
    return answer.choices[0].message.content, answer.choices[0].finish_reason, counts(answer)


def streamed(client, body):
    *events, last = client.chat.completions.create(
        **body, stream=True, stream_options={"include_usage": True}
    )
    text = "".join(event.choices[0].delta.content or "" for event in events)
    return text, events[-1].choices[0].finish_reason, counts(last)


def counts(answer):
    return answer.usage.prompt_tokens, answer.usage.completion_tokens, answer.usage.total_tokens


@pytest.fixture(params=[plain, streamed])
def read(request):
    return request.param


@pytest.fixture
def ask(routes, read):
    """Asks by both routes, and gives what they agree on."""

    def ask(prompt, **fields):
        direct, through = (read(client, chat(model, prompt, **fields)) for client, model in routes)
        assert through == direct
        return through

    return ask


def test_a_reply(ask):
    text, reason, _ = ask(CAPITAL)
    assert ("Paris" in text, reason) == (True, "stop")


def test_a_stop_sequence(ask):
    text, reason, _ = ask(CAPITAL, stop=["Paris"])
    assert ("France" in text, "Paris" in text, reason) == (True, False, "stop")


def test_a_json_schema(ask):
    schema = {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}
    text, _, _ = ask(CAPITAL, response_format=schema)
    assert json.loads(text).keys() == {"city"}


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
def test_a_token_limit(ask, name):
    _, reason, (_, completion_tokens, _) = ask(CAPITAL, **{name: 3})
    assert (reason, completion_tokens) == ("length", 3)


def test_a_context_overflow(routes, read):
    errors = []
    for client, model in routes:
        with pytest.raises(openai.BadRequestError) as caught:
            read(client, chat(model, "word " * CONTEXT))
        errors.append(caught.value)
    direct, through = errors
    assert through.code == direct.type
    assert direct.body["message"] in through.body["message"]


def test_a_cancel(routes, address):
    beginnings = []
    for client, model in routes:
        body = chat(model, "Tell a story.", stream=True, max_tokens=1500)
        body["extra_body"]["ignore_eos"] = True
        with client.chat.completions.create(**body) as events:
            texts = filter(None, (event.choices[0].delta.content for event in events))
            beginnings.append([next(texts) for _ in range(5)])
        [progress] = wait_for(lambda: idle_slot(address))["next_token"]
        assert 5 <= progress["n_decoded"] < 500
    assert beginnings[0] == beginnings[1]
