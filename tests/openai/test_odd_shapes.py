"""Bodies and events in which any member may be missing or of any type."""

import collections
import json
import random
from dataclasses import replace

from seqlane import Reply, Request, StreamError
from seqlane.openai import completion, events, to_request

from ..http.support import event
from ..support import complete
from .support import body_of, data_of, parsed

ODD = [None, True, 0, 3, 1.5, "", "x", "text", "custom", [], [None], [{}], {}, {"type": []}]
SIGNED = {"type": "reasoning.text", "index": 0, "text": "hm", "signature": "1"}
CALLS = [
    {"index": 0, "id": "a", "type": "function", "function": {"name": "ls", "arguments": "{}"}},
    {"index": 1, "id": "b", "type": "custom", "custom": {"name": "sh", "input": "ls"}},
]
TURN = {
    "role": "assistant",
    "content": [
        {"type": "thinking", "thinking": "hm"},
        {"type": "text", "text": "a"},
        {"type": "image_url", "image_url": {"url": "data:,1"}},
    ],
    "refusal": "no",
    "reasoning_content": "hm",
    "reasoning_details": [SIGNED, {"type": "reasoning.encrypted", "data": "2"}],
    "tool_calls": [CALLS[0] | {"extra_content": {"google": {"thought_signature": "3"}}}, CALLS[1]],
    "audio": {"id": "a", "data": "YQ=="},
}
TOOLS = [{"type": "function", "function": {"name": "ls", "parameters": {}}}, {"type": "search"}]
BODY = {"messages": [TURN], "tools": TOOLS, "max_tokens": 5, "user": "ann", "logprobs": True}
EVENT = {"choices": [{"index": 0, "delta": TURN, "finish_reason": "stop"}], "usage": {"cost": 1}}
PLAIN_TURN = {
    "role": "assistant",
    "name": "ann",
    "tool_call_id": "z",
    "content": TURN["content"][1:],
    "reasoning_content": "hm",
    "reasoning_details": [{"type": "reasoning.text", "text": "hm", "signature": "1"}],
    "tool_calls": [{name: each for name, each in TURN["tool_calls"][0].items() if name != "index"}],
}
PLAIN_TOOL = {
    "type": "function",
    "function": {"name": "ls", "description": "", "parameters": {}, "strict": True},
}


def damaged(value, chance):
    if chance.random() < 0.03:
        return chance.choice(ODD)
    if isinstance(value, dict):
        return {k: damaged(v, chance) for k, v in value.items() if chance.random() > 0.03}
    return [damaged(each, chance) for each in value] if isinstance(value, list) else value


def test_a_body_is_refused_as_invalid_or_else_can_be_sent_on():
    chance, taken = random.Random(1), 0
    for _ in range(3000):
        try:
            request = to_request(damaged(BODY, chance))
        except ValueError:
            continue
        again = to_request(body_of(request))
        assert [(each.content, each.images) for each in again.messages] == [
            (each.content, each.images) for each in request.messages
        ]
        taken += 1
    assert taken > 300


def test_a_turn_or_a_tool_has_a_layout_only_if_its_fields_would_write_something_else():
    chance, kinds = random.Random(3), collections.Counter()
    for _ in range(3000):
        body = damaged({"messages": [PLAIN_TURN], "tools": [PLAIN_TOOL]}, chance)
        try:
            request = to_request(body)
        except ValueError:
            continue
        for name in "messages", "tools":
            for value in getattr(request, name):
                bare = Request(**{name: [replace(value, layout="")]})
                assert (body_of(bare)[name] == body[name]) == (not value.layout)
                kinds[name, bool(value.layout)] += 1
    assert (len(kinds), min(kinds.values()) > 50) == (4, True)


async def test_a_reply_fails_or_else_can_be_written_both_ways():
    chance, written = random.Random(2), 0
    for _ in range(500):
        body = (
            event(**{name: damaged(each, chance) for name, each in EVENT.items()}) for _ in "ab"
        )
        chunks, error = parsed(*body, for_a_client=True)
        if isinstance(error, StreamError):
            continue
        reply = Reply.from_chunks(chunks)
        sent = b"".join([piece async for piece in events(complete(chunks), model="m")])
        deltas = [json.loads(data)["choices"][0]["delta"] for data in data_of(sent)[:-1]]
        texts = [each["content"] for each in deltas if isinstance(each.get("content"), str)]
        message = json.loads(json.dumps(completion(reply, model="m")))["choices"][0]["message"]
        assert ("".join(texts), message["role"]) == (reply.text, "assistant")
        written += 1
    assert written > 250
