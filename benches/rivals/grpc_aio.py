"""gRPC on a Unix socket, with batches in msgpack, which is cheaper than protobuf."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

import grpc
import msgspec

from .model import Question, Read, batches, reading, ready_for_ever, worker

LEAN = [("grpc.enable_retries", 0), ("grpc.enable_channelz", 0)]
pack = msgspec.msgpack.Encoder().encode


async def serve(folder: str) -> None:
    async def reply(question: Question, context: Any) -> None:
        async for batch in batches(question.load, question.count):
            await context.write(pack(batch))

    method = grpc.unary_stream_rpc_method_handler(reply, msgspec.msgpack.Decoder(Question).decode)
    service = grpc.method_handlers_generic_handler("model", {"Reply": method})
    server = grpc.aio.server(handlers=[service], options=LEAN)
    server.add_insecure_port(f"unix:{folder}/grpc")
    await server.start()
    await ready_for_ever()


@contextlib.asynccontextmanager
async def host(folder: str) -> AsyncIterator[tuple[int, Read]]:
    async def stream(load: str, count: int) -> AsyncIterator[str]:
        async for batch in call(Question.of(load, count)):
            for text in ["".join(batch)] if load == "merged" else batch:
                yield text

    with worker("grpc_aio", folder) as pid:
        async with grpc.aio.insecure_channel(f"unix:{folder}/grpc", LEAN) as channel:
            unpack = msgspec.msgpack.Decoder(list[str]).decode
            call = channel.unary_stream("/model/Reply", pack, unpack)
            yield pid, reading(stream)
