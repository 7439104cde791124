"""A sidecar that sends one long reply, shuffled and with repeats.

`serve` never reorders, so this speaks the protocol itself, with credit as its only extension. It
renders its frames only once, so that it is never the slower side.
"""

import contextlib
import functools
import io
import itertools
import json
import math
import os
import random
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from .._core import VERSION, Chunk, dumps, refusal
from .._transport import claim_stdio
from .._values.limits import DEFAULT_LIMITS
from .._values.refs import plugin_ref
from .._wire import protocol
from .._wire.extensions import CAPABILITY, CREDIT
from .._wire.protocol import Json

_PLACEHOLDER_ID = "es_" + "0" * 24
_SHUFFLED_CHUNKS = 64
_SHUFFLED_BYTES = 4 << 20
_REPEAT_CHANCE = 0.02
_WRITE_BYTES = 256 << 10

# Each batch is the frames of one write, with the number of distinct chunks in them.
_Batches = list[tuple[bytes, int]]


@dataclass
class _ReplyCredit:
    """How many bytes of a reply the host has allowed, and how many have been sent."""

    limit: float
    offset: int = 0


class Shuffler:
    """The sidecar. It answers requests on the main thread, and sends each reply from another."""

    def __init__(self, make_text: Callable[[], bytes], chunk_bytes: int) -> None:
        self._make_text = make_text
        self._chunk_bytes = chunk_bytes
        self._live: dict[str, _ReplyCredit] = {}
        self._changed = threading.Condition()
        self._writing = threading.Lock()

    def run(self) -> None:
        stdin, self._stdout = claim_stdio()
        for message in map(json.loads, io.BufferedReader(stdin)):
            method, params = message["method"], message.get("params", {})
            with self._changed:
                if "id" in message:
                    self._answer(dumps(message["id"]), method, params)
                elif method == CREDIT and (credit := self._live.get(params["streamId"])):
                    credit.limit = max(credit.limit, params["limit"])
                self._changed.notify_all()

    def _answer(self, call_id: bytes, method: str, params: Json) -> None:
        ref = plugin_ref(os.environ.get(protocol.PLUGIN_NAME_VARIABLE, "demo"), "fake/x")
        result: Json = {"providers": [{"ref": ref, "model": "x"}]}
        match method:
            case protocol.INITIALIZE:
                result |= {"protocolVersion": params["protocolVersion"], "stateSchemaVersion": 0}
                result |= {"name": "demo", "version": VERSION}
                if CAPABILITY in params["manifest"].get("capabilities", ()):
                    frame_bytes = DEFAULT_LIMITS.max_frame_bytes
                    result["seqlane"] = {"extensions": ["credit"], "maxFrameBytes": frame_bytes}
            case protocol.OPEN | protocol.SHUTDOWN:
                result = {"accepted": True}
            case protocol.CANCEL:
                result = {"cancelled": self._live.pop(params["streamId"], None) is not None}
            case _ if method != protocol.CATALOG:
                return self._write(refusal(call_id, "unknown_method", "not offered"))
        self._write(protocol.answer(call_id, result))
        if method == protocol.OPEN:
            prompts = [message.get("content") for message in params["request"]["messages"]]
            credit = self._live[params["streamId"]] = _ReplyCredit(params.get("credit", math.inf))
            reply = (params["streamId"], self._rendered[prompts[-1:] == ["checksum"]], credit)
            threading.Thread(target=self._send_reply, args=reply, daemon=True).start()

    @functools.cached_property
    def _rendered(self) -> tuple[_Batches, _Batches]:
        """The long reply, and the reply that gives its checksum."""
        text = self._make_text()
        [checksum] = _frames([str(zlib.crc32(text))])
        group_size = max(min(_SHUFFLED_CHUNKS, _SHUFFLED_BYTES // self._chunk_bytes), 2)
        return _shuffled(_frames(_pieces(text, self._chunk_bytes)), group_size), [(checksum, 1)]

    def _send_reply(self, stream_id: str, batches: _Batches, credit: _ReplyCredit) -> None:
        end: Json = {"streamId": stream_id, "lastSeq": 0}
        for frames, chunks in _within_credit(credit, stream_id, batches):
            with self._changed:
                self._changed.wait_for(
                    lambda: credit.offset < credit.limit or stream_id not in self._live
                )
            if stream_id not in self._live:
                end["interrupted"] = True
                break
            self._write(frames)
            credit.offset += len(frames)
            end["lastSeq"] += chunks
        self._live.pop(stream_id, None)
        self._write(protocol.notification(protocol.END, end))

    def _write(self, frames: bytes) -> None:
        with self._writing, contextlib.suppress(BrokenPipeError):  # Stdin ends next.
            rest = memoryview(frames)
            while rest:
                rest = rest[self._stdout.write(rest) :]


def _within_credit(
    credit: _ReplyCredit, stream_id: str, batches: _Batches
) -> Iterator[tuple[bytes, int]]:
    """Yield each batch whole if it fits the credit, and otherwise frame by frame, in order.

    Waiting for credit in a shuffled batch would leave the host with a gap, which times out.
    """
    for batch, chunks in batches:
        frames = batch.replace(dumps(_PLACEHOLDER_ID), dumps(stream_id))
        if credit.offset + len(frames) <= credit.limit:
            yield frames, chunks
        else:
            distinct = set(frames.splitlines(keepends=True))
            for frame in sorted(distinct, key=lambda frame: json.loads(frame)["params"]["seq"]):
                yield frame, 1


def _frames(texts: Iterable[str]) -> Iterator[bytes]:
    for seq, text in enumerate(texts, 1):
        params = {"streamId": _PLACEHOLDER_ID, "seq": seq, "chunk": Chunk("text", text)}
        yield protocol.notification(protocol.CHUNK, params)


def _shuffled(frames: Iterator[bytes], group_size: int) -> _Batches:
    rng = random.Random(0)
    batches, batch, chunks = [], bytearray(), 0
    while group := list(itertools.islice(frames, group_size)):
        chunks += len(group)
        group += [frame for frame in group if rng.random() < _REPEAT_CHANCE]
        rng.shuffle(group)
        batch += b"".join(group)
        if len(batch) >= _WRITE_BYTES:
            batches.append((bytes(batch), chunks))
            batch, chunks = bytearray(), 0
    return [*batches, (bytes(batch), chunks)]


def _pieces(text: bytes, chunk_bytes: int) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + chunk_bytes
        while end < len(text) and text[end] & 0xC0 == 0x80:  # Never inside a character.
            end += 1
        yield text[start:end].decode()
        start = end
