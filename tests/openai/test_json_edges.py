"""JSON at its edges: large, deep, not quite valid, or stored by an earlier release."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from seqlane import BadRequestError, Chunk, Message, Reply, Request, ToolCall
from seqlane._core import write_chat_request
from seqlane.openai import completion, events, to_request

from ..http.support import delta
from ..support import complete
from .support import body_of, data_of, parsed

HI = {"role": "user", "content": "hi"}
ODD = {"z": 2**70, "half \ud83d": ["\udc00", -1.5e-300, 0.1], "a": True}


def nested(depth, inside=1):
    for _ in range(depth):
        inside = [inside]
    return inside


def passed_on(member):
    """The chunks for an event whose choice has `member`, which is JSON text, as its `extra`."""
    data = b'data: {"choices":[{"delta":{"content":"a"},"extra":%b}]}\n\n' % member.encode()
    chunks, error = parsed(data, for_a_client=True)
    assert error is None
    return chunks


def whole_extra(chunks):
    return completion(Reply.from_chunks(chunks), model="m")["choices"][0]["extra"]


async def streamed_extra(chunks):
    sent = b"".join([piece async for piece in events(complete(chunks), model="m")])
    return json.loads(data_of(sent)[1])["choices"][0]["extra"]


def test_a_request_keeps_its_numbers_lone_surrogates_and_order():
    body = body_of(to_request({"messages": [HI | {"extra": ODD}], "extra": ODD}))
    assert repr(body["extra"]) == repr(body["messages"][0]["extra"]) == repr(ODD)


async def test_a_reply_keeps_its_numbers_lone_surrogates_and_order():
    chunks = passed_on(json.dumps(ODD))
    assert repr(whole_extra(chunks)) == repr(await streamed_extra(chunks)) == repr(ODD)


async def test_nan_from_a_server_in_python_becomes_null():
    chunks = passed_on('[NaN, -Infinity, "NaN"]')
    assert whole_extra(chunks) == await streamed_extra(chunks) == [None, None, "NaN"]


def test_a_request_that_is_nested_too_deeply_is_refused():
    cycle = []
    cycle.append(cycle)
    for extra in nested(511), cycle:
        with pytest.raises(BadRequestError, match=r"^messages\[0\]: (it is nested|Circular)"):
            to_request({"messages": [HI | {"extra": extra}]})


def test_deep_json_passes_both_ways_on_a_small_stack():
    def translate():
        request = to_request({"messages": [HI | {"extra": nested(500)}]})
        return write_chat_request(request, "m", "", "common"), whole_extra(passed_on(too_deep))

    too_deep, usual = "[" * 100_000 + "]" * 100_000, threading.stack_size(128 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            body, extra = pool.submit(translate).result()
    finally:
        threading.stack_size(usual)
    assert json.loads(body)["messages"][0]["extra"] == nested(500)
    assert extra == nested(509, None)


def test_a_body_whose_keys_are_not_strings_is_refused():
    with pytest.raises(BadRequestError, match="key that is not str"):
        to_request({"messages": [HI], 7: "seven"})


def test_large_texts_and_images_are_shared_and_not_copied():
    text, url, arguments = "é" * 100_000, "data:," + "A" * 100_000, f'"{"a" * 100_000}"'
    parts = [{"type": "text", "text": text}, {"type": "image_url", "image_url": url}]
    [message] = to_request({"messages": [HI | {"content": parts}]}).messages
    reply = Reply(text=text, tool_calls=(ToolCall("a", "ls", arguments),))
    answer = completion(reply, model="m")["choices"][0]["message"]
    assert message.content is answer["content"] is text
    assert message.images[0] is url
    assert answer["tool_calls"][0]["function"]["arguments"] is arguments


def test_a_layout_counts_characters_and_never_changes():
    parts = [{"type": "text", "text": text} for text in ("é😀\ud83d", "", "日\n本")]
    turn = {"role": "developer", "content": [*parts, {"type": "file"}], "refusal": None}
    [message] = to_request({"messages": [turn]}).messages
    assert message.layout == (
        '{"needs":"a part of type \'file\'","form":{"role":"developer","content":['
        '{"type":"text","text":3},{"type":"text","text":0},{"type":"text","text":3},'
        '{"type":"file"}]}}'
    )
    assert body_of(Request([message]))["messages"][0]["content"] == turn["content"]


def test_the_layout_of_signed_blocks_never_changes():
    pieces = [("é", "1"), ("b", "2"), ("c", "")]
    reply = Reply.from_chunks(Chunk("reasoning", text, signature=mark) for text, mark in pieces)
    assert reply.to_message().layout == (
        '{"form":{"content":"","reasoning_details":['
        '{"type":"reasoning.text","text":"é","signature":"1"},'
        '{"type":"reasoning.text","text":"b","signature":"2"},'
        '{"type":"reasoning.text","text":"c"}]}}'
    )
    assert '"text":"","signature":"2"' in replace(reply, reasoning="x").to_message().layout


def test_a_signature_that_holds_blocks_never_changes():
    block = {"type": "reasoning.encrypted", "data": "c2ln"}
    packed = 'reasoning_details:[{"type":"reasoning.encrypted","data":"c2ln"}]'
    assert parsed(delta(reasoning_details=[block])) == (
        [Chunk("reasoning", signature=packed)],
        None,
    )
    [turn] = body_of(Request([Message("assistant", reasoning_signature=packed)]))["messages"]
    assert turn["reasoning_details"] == [block]


@pytest.mark.parametrize("layout", ["x", "[]", '{"form":7}', "\ud83d"])
def test_a_layout_from_elsewhere_is_refused(layout):
    with pytest.raises(ValueError, match="layout"):
        body_of(Request([Message("user", "hi", layout=layout)]))
