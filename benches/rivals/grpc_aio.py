"""gRPC on a Unix socket, with batches in msgpack, which is cheaper than protobuf."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

import grpc
import msgspec

from .common import Question, Reader, batches, serve_for_ever, worker
from .replies import Plan

OPTIONS = [("grpc.enable_retries", 0), ("grpc.enable_channelz", 0)]
pack = msgspec.msgpack.Encoder().encode


async def serve(folder: str) -> None:
    async def reply(question: Question, context: Any) -> None:
        async for batch in batches(question.plan()):
            await context.write(pack(batch))

    method = grpc.unary_stream_rpc_method_handler(reply, msgspec.msgpack.Decoder(Question).decode)
    service = grpc.method_handlers_generic_handler("model", {"Reply": method})
    server = grpc.aio.server(handlers=[service], options=OPTIONS)
    server.add_insecure_port(f"unix:{folder}/grpc")
    await server.start()
    await serve_for_ever()


@contextlib.asynccontextmanager
async def host(folder: str) -> AsyncIterator[Reader]:
    async def stream(plan: Plan) -> AsyncIterator[str]:
        async for batch in call(Question.of(plan)):
            for text in batch:
                yield text

    with worker(__name__, folder) as pid:
        async with grpc.aio.insecure_channel(f"unix:{folder}/grpc", OPTIONS) as channel:
            unpack = msgspec.msgpack.Decoder(list[str]).decode
            call = channel.unary_stream("/model/Reply", pack, unpack)
            yield Reader.of_stream(stream, pid)
