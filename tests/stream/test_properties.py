"""The built extension against a small, plainly right model."""

import asyncio
import itertools

import pytest

import seqlane
from seqlane import Chunk, ChunkError, Limits, Router

from ..support import chunk_frame, end_frame, read_all, text

pytest.importorskip("hypothesis")
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from ..seeded import SEEDED

WINDOW, QUEUE = 4, 5
IDS = st.sampled_from(["a", "b"])


class Model:
    def __init__(self):
        self.released, self.held, self.unread = 0, {}, []
        self.end = self.outcome = None
        self.repeats = self.cancels = 0

    def finish(self, outcome, tell_sidecar=True):
        if self.outcome is None:
            self.outcome = outcome
            self.cancels += tell_sidecar and self.end is None

    def chunk(self, seq, content):
        if self.outcome:
            return
        if seq <= self.released or seq in self.held:
            self.repeats += 1
        elif self.end and seq > self.end[0]:
            self.finish("end_conflict")
        elif seq > self.released + WINDOW:
            self.finish("window")
        else:
            self.held[seq] = content
            self.release()

    def take_end(self, end):
        if self.outcome is None:
            conflict = self.end not in (None, end) or max([self.released, *self.held]) > end[0]
            self.end = end
            self.finish("end_conflict") if conflict else self.release()

    def release(self):
        while self.released + 1 in self.held:
            content = self.held.pop(self.released + 1)
            if content is None:
                return self.finish("failed")
            if len(self.unread) == QUEUE - 1:
                return self.finish("overflow")
            self.unread.append(content)
            self.released += 1
        if self.end and self.end[0] == self.released:
            self.finish(self.end[1])

    def cancel(self):
        self.finish("cancelled")
        if self.unread:
            self.unread, self.outcome = [], "cancelled"


class Streams(RuleBasedStateMachine):
    @initialize()
    def open(self):
        async def open_streams():
            return {stream_id: self.router.open(stream_id) for stream_id in "ab"}

        self.runner, self.cancels, self.done = asyncio.Runner(), [], []
        limits = Limits(window=WINDOW, max_queued_chunks=QUEUE, gap_timeout=None)
        self.router = Router(limits=limits, on_cancel=self.cancels.append, on_done=self.done.append)
        self.streams = self.runner.run(open_streams())
        self.models = {stream_id: Model() for stream_id in "ab"}
        self.steps = 0

    def teardown(self):
        if hasattr(self, "runner"):
            self.runner.close()

    @rule(id=IDS, ahead=st.sampled_from([0, 1, 1, 1, 2, 2, 3, 4, 5]), wire=st.booleans())
    def chunk(self, id, ahead, wire):
        seq, content = max(self.models[id].released + ahead, 1), f"{self.steps}é"
        self.models[id].chunk(seq, content)
        if wire:
            self.router.feed(chunk_frame(id, seq, content))
        else:
            self.router.route_chunk(id, seq, text(content))

    @precondition(lambda self: self.steps > 4)
    @rule(
        id=IDS,
        ahead=st.integers(-1, 3),
        outcome=st.sampled_from(["complete", "failed", "provider"]),
    )
    def end(self, id, ahead, outcome):
        last_seq = max(self.models[id].released + ahead, 0)
        self.models[id].take_end((last_seq, outcome))
        error = "no" if outcome == "failed" else ""
        self.router.route_end(id, last_seq, error=error, interrupted=outcome == "provider")

    @precondition(lambda self: self.steps > 12)
    @rule(id=IDS, how=st.sampled_from(["error chunk", "cancel", "disconnect"]))
    def trouble(self, id, how):
        if how == "error chunk":
            seq = self.models[id].released + 2
            self.models[id].chunk(seq, None)
            self.router.route_chunk(
                id, seq, Chunk("error", error=ChunkError("provider_failed", "no"))
            )
        elif how == "cancel":
            self.models[id].cancel()
            self.streams[id].cancel()
        else:
            for model in self.models.values():
                model.finish("disconnected", tell_sidecar=False)
            self.router.disconnect()

    @rule(id=IDS, how=st.sampled_from(["chunk", "batch", "text"]))
    def read(self, id, how):
        model, stream = self.models[id], self.streams[id]
        view = {"chunk": stream, "batch": stream.batches(), "text": stream.text()}[how]
        count = 1 if how == "chunk" else len(model.unread)
        taken, model.unread = model.unread[:count], model.unread[count:]
        if not taken:
            expected = model.outcome
        else:
            expected = {
                "chunk": text(taken[0]),
                "batch": [*map(text, taken)],
                "text": "".join(taken),
            }[how]
        assert self.runner.run(try_read(view)) == expected

    @invariant()
    def counters_agree(self):
        self.steps += 1
        self.runner.run(asyncio.sleep(0))
        finished = [id for id, model in self.models.items() if model.outcome]
        assert sorted(summary.stream_id for summary in self.done) == finished
        assert self.router.active == 2 - len(finished)
        for id, model in self.models.items():
            stats = self.streams[id].stats
            assert (stats.chunks, stats.repeats) == (model.released, model.repeats)
            assert self.cancels.count(id) <= model.cancels
            assert self.cancels.count(id) == model.cancels or not self.router.connected


async def try_read(view):
    """An item, an outcome's name, or `None` if the read had to wait and was cancelled."""
    read = asyncio.create_task(anext(view))
    for _ in range(3):
        await asyncio.sleep(0)
    read.cancel()
    try:
        return await read
    except asyncio.CancelledError:
        return None
    except StopAsyncIteration:
        return "complete"
    except seqlane.ProviderFailedError:
        return "failed"
    except seqlane.StreamInterruptedError as error:
        return error.reason


TestStreams = Streams.TestCase
TestStreams.settings = settings(SEEDED, max_examples=120, stateful_step_count=40)

LINES = st.one_of(
    st.builds(chunk_frame, st.just("s"), st.integers(1, 5), st.text(st.characters(), max_size=30)),
    st.builds(end_frame, st.just("s"), st.integers(0, 5)),
    st.builds(
        lambda content: chunk_frame("s", 1, "@").replace(b"@", content), st.binary(max_size=9)
    ),
    st.sampled_from([b"\n", b"\r\n", b"\xef\xbb\xbf", b'{"jsonrpc":"2.0","id":1,"result":{}}\n']),
    st.binary(max_size=20),
)


@SEEDED
@given(st.lists(LINES, max_size=10).map(b"".join), st.lists(st.integers(0, 1200)))
def test_any_split_of_the_same_bytes_gives_the_same_result(data, cuts):
    async def result(cuts):
        router = Router(limits=Limits(max_frame_bytes=300))
        stream, edges = router.open("s"), [0, *sorted(cuts), len(data) + 1200]
        others = [
            line for edge in itertools.pairwise(edges) for line in router.feed(data[slice(*edge)])
        ]
        router.disconnect()
        texts, error = await read_all(stream)
        return texts, repr(error), others, router.stats

    assert asyncio.run(result(cuts)) == asyncio.run(result([]))
