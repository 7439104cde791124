"""One reply over NATS in two ways: from a seqlane worker, and with one message a chunk."""

import asyncio
import json
import sys
import zlib

import nats

import seqlane

from .. import texts
from ..memory import settle_allocator
from . import frames


def dumped(stream_id: bytes, seq: int, text: str) -> bytes:
    params = {"streamId": stream_id.decode(), "seq": seq, "chunk": {"type": "text", "text": text}}
    return json.dumps({"jsonrpc": "2.0", "method": frames.CHUNK, "params": params}).encode()


# By subject: as a plain worker would render a frame, and as a tuned one would.
RENDERERS = {"plain.dumps": dumped, "plain.template": frames.text}


async def main(url: str, reply_bytes: int, chunk_bytes: int) -> None:
    pieces = list(texts.split(texts.english(reply_bytes), chunk_bytes))
    server = seqlane.serve.Server(frames.PLUGIN_ID, "1")

    @server.provider("x")
    async def reply(call):
        if prompt := call.request.messages[0].content:
            yield str(zlib.crc32(prompt.encode()))
        else:
            for piece in pieces:
                yield piece

    async def reply_plainly(message):
        render = RENDERERS[message.subject]
        for seq, piece in enumerate(pieces, 1):
            await nc.publish(message.reply, render(message.data, seq, piece))
        await nc.publish(message.reply, frames.end(message.data, len(pieces)))

    # A small buffer gets the first messages out early, so that the three processes overlap.
    nc = await nats.connect(url, pending_size=256 << 10)
    await nc.subscribe("plain.*", cb=reply_plainly)
    await seqlane.nats.serve(server, nc)


if __name__ == "__main__":
    settle_allocator()
    asyncio.run(main(sys.argv[1], *map(int, sys.argv[2:])))
