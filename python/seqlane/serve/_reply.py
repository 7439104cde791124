"""Runs one provider generator, and numbers and ends what it yields."""

import asyncio
import contextlib
import inspect
import sys
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from typing import NamedTuple

from .._core import Chunk
from .._host.pipes import PipeWriter
from .._redaction import Redactor
from .._values.errors import ProviderFailedError, StreamError, StreamInterruptedError
from .._values.limits import DEFAULT_LIMITS
from .._values.messages import ChunkType, OpenParams
from .._wire import protocol
from .._wire.codec import chunk_to_wire
from .._wire.protocol import Json

_TURN_SECONDS = 0.001


class Rendered(NamedTuple):
    """Finished frames, which bypass the numbering. Only the demo yields these."""

    frames: bytes
    last_seq: int


Handler = Callable[[OpenParams], AsyncIterator[str | Chunk | Rendered]]


class RunningReply:
    def __init__(
        self, handler: Handler, call: OpenParams, wire: PipeWriter, redactor: Redactor
    ) -> None:
        self._call = call
        self._wire = wire
        self._redactor = redactor
        self._last_seq = max(call.seq_base, 1) - 1
        self._cancelled = False
        self.task = asyncio.create_task(self._run(handler))
        # A callback, because a task that is cancelled before its first step runs no code at all.
        self.task.add_done_callback(self._end)

    def cancel(self) -> None:
        if not self._cancelled:
            self._cancelled = True
            self.task.cancel()

    async def _run(self, handler: Handler) -> None:
        generator = handler(self._call)
        if not inspect.isasyncgen(generator):
            raise TypeError("a provider must be an async generator: use `async def` and `yield`")
        turn_began = time.monotonic()
        async with contextlib.aclosing(generator):
            async for item in generator:
                if self._cancelled:  # The generator caught the cancellation and went on.
                    break
                for frame in self._frames(item):
                    self._wire.write(frame)
                    await self._wire.drained()
                # A generator that never waits must not keep a cancel from being read.
                if time.monotonic() - turn_began > _TURN_SECONDS:
                    await asyncio.sleep(0)
                    turn_began = time.monotonic()

    def _frames(self, item: object) -> Iterator[bytes]:
        match item:
            case str():
                yield from self._numbered({"type": "text", "text": item})
            case Chunk(error=error) if error is not None:
                interrupted = error.code == "provider_interrupted"
                raise (StreamInterruptedError if interrupted else ProviderFailedError)(
                    error.message
                )
            case Chunk(ChunkType.UNKNOWN):
                raise ValueError("a chunk of unknown type cannot be sent")
            case Chunk():
                yield from self._numbered(chunk_to_wire(item))
            case Rendered():
                self._last_seq = item.last_seq
                yield item.frames
            case _:
                raise TypeError(f"a provider yields str or Chunk, not {type(item).__name__}")

    def _numbered(self, chunk: Json) -> Iterator[bytes]:
        """One frame, or several if the text is too long for one."""
        limit, text = DEFAULT_LIMITS.max_frame_bytes, chunk.get("text", "")
        if len(text) < limit:
            params = {"streamId": self._call.stream_id, "seq": self._last_seq + 1, "chunk": chunk}
            if len(frame := protocol.notification(protocol.CHUNK, params)) <= limit:
                self._last_seq += 1
                yield frame
                return
        if len(text) < 2:
            raise ValueError(f"a {chunk['type']} chunk does not fit a frame of {limit} bytes")
        half = len(text) // 2
        yield from self._numbered({"type": chunk["type"], "text": text[:half]})
        yield from self._numbered(chunk | {"text": text[half:]})

    def _end(self, task: asyncio.Task[None]) -> None:
        end: Json = {"streamId": self._call.stream_id, "lastSeq": self._last_seq}
        error = None if task.cancelled() else task.exception()
        if self._cancelled or task.cancelled() or isinstance(error, StreamInterruptedError):
            end["interrupted"] = True
        if error is not None:
            end["error"] = self._redactor.line(self._describe(error))
        self._wire.write(protocol.notification(protocol.END, end))

    def _describe(self, error: BaseException) -> str:
        if isinstance(error, StreamError):
            return str(error).strip() or type(error).__name__
        # Unexpected, so the author will want the traceback; the host keeps stderr's tail.
        print(self._redactor.text("".join(traceback.format_exception(error))), file=sys.stderr)
        return "".join(traceback.format_exception_only(error)).strip()
