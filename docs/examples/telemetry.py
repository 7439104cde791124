"""OpenTelemetry spans and metrics for every attempt, with the trace carried to the sidecar.

    pip install opentelemetry-sdk
    python telemetry.py

In a host, pass `Telemetry().on_done` to each sidecar or endpoint, and send `traced(request)`. In a
provider, `propagate.extract(call.request.metadata)` gives the caller's context. The names are
those of OpenTelemetry's conventions for generative AI, which are still in development.
"""

import asyncio
import dataclasses
import sys
import time
from urllib.parse import urlsplit

from opentelemetry import metrics, propagate, trace

import seqlane

SECONDS_BUCKETS = [0.01 * 2**power for power in range(14)]
TOKENS_BUCKETS = [4**power for power in range(14)]


def traced(request: seqlane.Request) -> seqlane.Request:
    """The request with the current span's `traceparent` in its metadata."""
    metadata = dict(request.metadata)
    propagate.inject(metadata)
    return dataclasses.replace(request, metadata=metadata)


def known_counts(usage: seqlane.Usage | None) -> dict[str, int]:
    """The token counts to record. One that the provider did not give is 0 in a `Usage`."""
    counts = {"input": usage.prompt_tokens, "output": usage.completion_tokens} if usage else {}
    return {kind: count for kind, count in counts.items() if count}


class Telemetry:
    """Records each attempt as a span and in metrics, with the global providers or those given."""

    def __init__(
        self,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
    ) -> None:
        self._tracer = trace.get_tracer(__name__, tracer_provider=tracer_provider)
        meter = metrics.get_meter(__name__, meter_provider=meter_provider)
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            explicit_bucket_boundaries_advisory=TOKENS_BUCKETS,
        )
        self._duration, self._first_chunk = (
            meter.create_histogram(name, "s", explicit_bucket_boundaries_advisory=SECONDS_BUCKETS)
            for name in (
                "gen_ai.client.operation.duration",
                "gen_ai.client.operation.time_to_first_chunk",
            )
        )

    def on_done(self, summary: seqlane.Summary) -> None:
        if summary.plugin_id:
            provider = summary.plugin_id
            model = summary.ref.removeprefix(f"plugin/{provider}/")
        else:  # An endpoint's ref is its URL.
            provider, model = urlsplit(summary.ref).hostname or "", summary.model
        labels = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": model,
        }
        if (error := summary.error) is not None:
            labels["error.type"] = getattr(error, "reason", None) or type(error).__name__
        self._record_span(f"chat {model}", summary, labels)
        self._record_metrics(summary, labels)

    def _record_span(self, name: str, summary: seqlane.Summary, labels: dict[str, str]) -> None:
        """Adds a span under the opener's, as `on_done` runs in the opener's context."""
        ended = time.time_ns()
        span = self._tracer.start_span(
            name,
            kind=trace.SpanKind.CLIENT,
            attributes={**labels, "seqlane.attempt": summary.attempt},
            start_time=ended - int(summary.stats.duration_seconds * 1e9),
        )
        for kind, count in known_counts(summary.usage).items():
            span.set_attribute(f"gen_ai.usage.{kind}_tokens", count)
        if summary.usage and summary.usage.finish_reason:
            span.set_attribute("gen_ai.response.finish_reasons", [summary.usage.finish_reason])
        if summary.error is not None:
            span.set_status(trace.StatusCode.ERROR)
        span.end(ended)

    def _record_metrics(self, summary: seqlane.Summary, labels: dict[str, str]) -> None:
        self._duration.record(summary.stats.duration_seconds, labels)
        if (seconds := summary.stats.first_chunk_seconds) is not None:
            self._first_chunk.record(seconds, labels)
        for kind, count in known_counts(summary.usage).items():
            self._tokens.record(count, labels | {"gen_ai.token.type": kind})


async def main() -> None:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    tracing = TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
    argv = [sys.executable, "-m", "seqlane.demo"]
    async with seqlane.Sidecar("demo", argv, on_done=Telemetry(tracing).on_done) as sidecar:
        provider = seqlane.Resolver([sidecar]).resolve("plugin/demo/fake/x")
        with tracing.get_tracer(__name__).start_as_current_span("answer a question"):
            request = traced(seqlane.Request([seqlane.Message("user", "Hello")]))
            async with provider.stream(request, retries=2) as stream:
                await stream.collect()


if __name__ == "__main__":
    asyncio.run(main())
