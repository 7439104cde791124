"""A model API on loopback whose replies are large, in the shapes that real servers give them.

`model_api [PEM]` prints its port, and speaks HTTPS if it is given a certificate with its key. The
first part of a request's path names the reply. Each event is an HTTP chunk of its own.
"""

import asyncio
import base64
import contextlib
import functools
import json
import random
import re
import ssl
import sys

from .endpoint import HEAD, tokens

COMPACT = {"separators": (",", ":"), "ensure_ascii": False}


def openai_event(number, delta, finish_reason=None):
    """OpenAI pads each event with a random string."""
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
    members = {"id": "chatcmpl-0123456789abcdefghijklmnopqrs", "object": "chat.completion.chunk"}
    members |= {"created": 1_800_000_000, "model": "model", "system_fingerprint": "fp_0123456789"}
    padding = f"{number * 2654435761:x}"[: number % 11]
    return json.dumps(members | {"choices": [choice], "obfuscation": padding}, **COMPACT)


def python_event(number, delta, finish_reason=None):
    """A server in Python writes spaces and escapes. This one adds a clock and running counts."""
    choice = {"finish_reason": finish_reason, "index": 0, "delta": delta}
    usage = {"prompt_tokens": 9, "completion_tokens": number, "total_tokens": number + 9}
    members = {"choices": [choice], "created": 1_800_000_000 + number // 50, "id": "chat-01234567"}
    return json.dumps(
        members | {"model": "model", "object": "chat.completion.chunk", "usage": usage}
    )


def chat(write, deltas):
    return [*(write(*each) for each in enumerate(deltas)), write(len(deltas), {}, "stop"), "[DONE]"]


def responses(words):
    """Its last event repeats the whole text."""
    place = {"item_id": "msg_0123456789abcdefghijklmnopqrs", "output_index": 0, "content_index": 0}
    output = [{"type": "message", "content": [{"type": "output_text", "text": "".join(words)}]}]
    events = [("created", {"response": {"id": "resp_1"}})]
    events += [("output_text.delta", place | {"delta": word, "logprobs": []}) for word in words]
    events += [("completed", {"response": {"id": "resp_1", "output": output}})]
    return [
        json.dumps({"type": f"response.{kind}", "sequence_number": number} | members, **COMPACT)
        for number, (kind, members) in enumerate(events)
    ]


@functools.cache
def reply(name):
    """The data of each event of the reply `KIND-SIZE`, or its whole answer as the only item."""
    kind, size = name.split("-")
    if kind == "images":
        url = base64.b64encode(random.Random(1).randbytes(int(size) * 3 // 32)).decode()
        return chat(openai_event, [{"images": [{"image_url": {"url": url}}]}] * 8)
    if kind == "answer":
        message = {"content": "".join(tokens(int(size)))}
        return [json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}, **COMPACT)]
    if kind == "responses":
        return responses(tokens(int(size)))
    write = {"openai": openai_event, "python": python_event}[kind]
    return chat(write, [{"content": word} for word in tokens(int(size))])


@functools.cache
def response(name):
    if name.startswith("answer"):
        body = reply(name)[0].encode()
        return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    events = [*(f"data: {data}\n\n".encode() for data in reply(name)), b""]
    return HEAD + b"".join(b"%x\r\n%b\r\n" % (len(event), event) for event in events)


async def serve(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(EOFError, OSError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            writer.write(response(head.split(b"/")[1].decode()))
            await writer.drain()


async def main(pem=None):
    context = pem and ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    if context:
        context.load_cert_chain(pem)
    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context, limit=1 << 24)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
