"""The telemetry example, with OpenTelemetry's SDK and its in-memory exporters."""

import asyncio
import runpy
import sys

import pytest

from seqlane import Chunk, Message, Request, Sidecar, Usage
from seqlane.testing import FakeClient

from ..http.support import DONE, HI, asked, connected
from ..support import ROOT, asking, provider_of, run_python

pytest.importorskip("opentelemetry.sdk")

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

pytestmark = pytest.mark.one_loop

EXAMPLE = ROOT / "docs" / "examples" / "telemetry.py"
example = runpy.run_path(str(EXAMPLE))
LABELS = {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "demo",
    "gen_ai.request.model": "fake/x",
}
TELLS_ITS_PARENT = """
import seqlane
from opentelemetry import propagate, trace
server = seqlane.serve.Server("demo", "1")
@server.provider("fake/x")
async def reply(call):
    parent = trace.get_current_span(propagate.extract(call.request.metadata)).get_span_context()
    yield f"{call.request.metadata['tenant']} {parent.trace_id} {parent.span_id}"
server.run()
"""


class Recorded:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        tracing = TracerProvider()
        tracing.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = tracing.get_tracer("test")
        self.on_done = example["Telemetry"](tracing, MeterProvider([self.reader])).on_done

    def spans(self):
        return [each for each in self.exporter.get_finished_spans() if each.kind is SpanKind.CLIENT]

    def points(self):
        [resource] = self.reader.get_metrics_data().resource_metrics
        return {each.name: each.data.data_points for each in resource.scope_metrics[0].metrics}


async def test_each_attempt_is_a_span_and_is_measured():
    recorded = Recorded()
    fake = FakeClient("demo", ["fake/x"], on_done=recorded.on_done)
    usage = Usage(prompt_tokens=5, completion_tokens=7, finish_reason="stop")
    fake.interrupt("private words", retry_after=0)
    fake.reply("a", Chunk("usage", usage=usage))
    async with provider_of(fake).stream(asking(), retries=1) as stream:
        await stream.collect()

    failed, complete = recorded.spans()
    assert failed.attributes == LABELS | {"error.type": "provider", "seqlane.attempt": 1}
    assert failed.status.status_code is StatusCode.ERROR and "private" not in failed.to_json()
    assert (complete.name, complete.status.is_ok) == ("chat fake/x", True)
    assert complete.attributes == LABELS | {
        "seqlane.attempt": 2,
        "gen_ai.usage.input_tokens": 5,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.response.finish_reasons": ("stop",),
    }
    points = recorded.points()
    tokens = points["gen_ai.client.token.usage"]
    assert [(each.attributes["gen_ai.token.type"], each.sum) for each in tokens] == [
        ("input", 5),
        ("output", 7),
    ]
    assert tokens[0].explicit_bounds[-1] == 67_108_864
    durations = points["gen_ai.client.operation.duration"]
    assert [each.attributes.get("error.type") for each in durations] == ["provider", None]
    assert durations[1].sum == stream.stats.duration_seconds
    [first_chunk] = points["gen_ai.client.operation.time_to_first_chunk"]
    assert first_chunk.sum == stream.stats.first_chunk_seconds


async def test_counts_that_the_provider_did_not_give_are_not_recorded():
    recorded = Recorded()
    fake = FakeClient("demo", ["fake/x"], on_done=recorded.on_done)
    fake.reply("a", Chunk("usage", usage=Usage(finish_reason="stop")))
    await (await provider_of(fake).stream(asking())).collect()
    [span] = recorded.spans()
    assert span.attributes.keys() - LABELS == {"seqlane.attempt", "gen_ai.response.finish_reasons"}
    assert "gen_ai.client.token.usage" not in recorded.points()


async def test_each_callers_trace_reaches_the_sidecar_and_holds_its_span():
    async def call(tenant):
        with recorded.tracer.start_as_current_span(tenant) as span:
            request = example["traced"](Request([Message("user")], metadata={"tenant": tenant}))
            reply = await (await provider_of(sidecar).stream(request)).collect()
        assert reply.text == f"{tenant} {span.context.trace_id} {span.context.span_id}"
        return span.context

    recorded, argv = Recorded(), [sys.executable, "-c", TELLS_ITS_PARENT]
    async with Sidecar("demo", argv, on_done=recorded.on_done) as sidecar:
        callers = await asyncio.gather(call("a"), call("b"))
    assert [each.parent for each in recorded.spans()] == callers


def test_it_runs_as_a_script():
    result = run_python(EXAMPLE.read_text())
    assert (result.returncode, result.stderr) == (0, "")
    assert '"name": "chat fake/x"' in result.stdout


async def test_an_endpoints_span_names_its_model_and_its_host():
    recorded = Recorded()
    async with connected(on_done=recorded.on_done) as pair:
        reading, exchange = await asked(*pair, {"model": "small", "stream": True})
        exchange.answer(HI, DONE)
        await reading
    [span] = recorded.spans()
    names = [span.attributes[f"gen_ai.{key}"] for key in ("request.model", "provider.name")]
    assert (span.name, names) == ("chat small", ["small", "127.0.0.1"])
