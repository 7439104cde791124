"""An OpenAI-compatible endpoint on loopback that answers with `max_tokens` tokens.

Its argument is the pause between events, in seconds, and it prints its port. Events are as OpenAI
writes them, each in an HTTP chunk of its own.
"""

import asyncio
import contextlib
import functools
import json
import re
import sys

WORDS = ["The", " quick", " brown", " fox", ",", " déjà", " vu", ".\n\n", ' "so"', " 42"]
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def tokens(count):
    return [WORDS[index % len(WORDS)] for index in range(count)]


def event(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
    members = {
        "id": "chatcmpl-0123456789abcdefghijklmnopqrs",
        "object": "chat.completion.chunk",
        "created": 1_800_000_000,
        "model": "model",
        "service_tier": "default",
        "system_fingerprint": "fp_0123456789",
        "choices": [choice],
        "usage": None,
    }
    return f"data: {json.dumps(members, separators=(',', ':'), ensure_ascii=False)}\n\n".encode()


@functools.cache
def writes(count, pause):
    texts = {word: event({"content": word}) for word in WORDS}
    pieces = [event({"role": "assistant", "content": ""}), *map(texts.get, tokens(count))]
    pieces += [event({}, "stop"), b"data: [DONE]\n\n", b""]
    response = [HEAD, *(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces)]
    return response if pause else [b"".join(response)]


async def serve(pause, reader, writer):
    with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            length = int(re.search(rb"content-length: (\d+)", head, re.IGNORECASE)[1])
            for data in writes(json.loads(await reader.readexactly(length))["max_tokens"], pause):
                writer.write(data)
                await writer.drain()
                await asyncio.sleep(pause)


async def main(pause):
    server = await asyncio.start_server(
        functools.partial(serve, pause), "127.0.0.1", 0, backlog=4096
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(float(sys.argv[1])))
