"""A host for whole calls: Structs, typed `decode_lines`, and a future for the answer and the reply.

It does not check types on construction or copy tool schemas, and has no timeouts, limit on opens,
retries, reordering, budgets, statistics or cancelling. So it is near the least that Python can do.
"""

import asyncio
import collections
import os
from typing import Any, Literal

import msgspec

from ..sidecars.frames import CHUNK, END, OPEN, REF
from .usage import Usage


class ToolCall(msgspec.Struct, frozen=True, gc=False):
    id: str
    name: str
    arguments: str


class Message(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    role: str
    content: str = ""
    images: tuple[str, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""


class Tool(msgspec.Struct, frozen=True, gc=False):
    name: str
    description: str
    parameters: dict[str, Any]


class Request(msgspec.Struct, frozen=True, rename="camel", gc=False):
    messages: list[Message]
    tools: list[Tool]
    max_tokens: int


class Chunk(msgspec.Struct, gc=False):
    type: Literal["text", "usage"]
    text: str = ""
    usage: Usage | None = None


class Params(msgspec.Struct, gc=False, rename="camel"):
    stream_id: str
    seq: int = 0
    chunk: Chunk | None = None
    last_seq: int = 0


class Frame(msgspec.Struct, gc=False):
    jsonrpc: Literal["2.0"]
    id: int = 0
    result: dict[str, Any] | None = None
    method: Literal[CHUNK, END, ""] = ""
    params: Params | None = None


class Reply(msgspec.Struct):
    done: Any
    parts: list[str] = msgspec.field(default_factory=list)
    seq: int = 0
    text: str = ""
    usage: Usage | None = None


class Host:
    def __init__(self, input: int, output: int) -> None:
        self.input, self.output, self.loop = input, output, asyncio.get_running_loop()
        self.rest, self.last_id, self.waiting = b"", 0, False
        self.answers: dict[int, asyncio.Future[Any]] = {}
        self.replies: dict[str, Reply] = {}
        self.unsent: collections.deque[memoryview] = collections.deque()
        self.encode_lines = msgspec.json.Encoder().encode_lines
        self.decode_lines = msgspec.json.Decoder(Frame).decode_lines
        os.set_blocking(input, False)
        os.set_blocking(output, False)
        self.loop.add_reader(input, self.read)

    async def call(self, request: Request, id: str | None = None) -> Reply:
        id = id or "es_" + os.urandom(12).hex()
        self.last_id += 1
        self.replies[id] = reply = Reply(self.loop.create_future())
        self.answers[self.last_id] = answer = self.loop.create_future()
        params = {"streamId": id, "providerRef": REF, "request": request, "seqBase": 1}
        frame = {"jsonrpc": "2.0", "id": self.last_id, "method": OPEN, "params": params}
        self.unsent.append(memoryview(self.encode_lines((frame,))))
        if not self.waiting:
            self.flush()
        assert (await answer)["accepted"]
        await reply.done
        reply.text = "".join(reply.parts)
        return reply

    def flush(self) -> None:
        while self.unsent:
            try:  # noqa: SIM105 (`suppress` would slow the baseline.)
                self.unsent[0] = self.unsent[0][os.write(self.output, self.unsent[0]) :]
            except BlockingIOError:
                pass
            if self.unsent[0]:
                if not self.waiting:
                    self.waiting = True
                    self.loop.add_writer(self.output, self.flush)
                return
            self.unsent.popleft()
        if self.waiting:
            self.waiting = False
            self.loop.remove_writer(self.output)

    def read(self) -> None:
        lines, _, self.rest = (self.rest + os.read(self.input, 120 << 10)).rpartition(b"\n")
        replies = self.replies
        for frame in self.decode_lines(lines):
            if (params := frame.params) is None:
                self.answers.pop(frame.id).set_result(frame.result)
            elif (chunk := params.chunk) is None:
                reply = replies.pop(params.stream_id)
                assert params.last_seq == reply.seq
                reply.done.set_result(None)
            else:
                reply = replies[params.stream_id]
                assert params.seq == reply.seq + 1
                reply.seq += 1
                if chunk.type == "text":
                    reply.parts.append(chunk.text)
                else:
                    reply.usage = chunk.usage
