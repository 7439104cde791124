"""A running sidecar: joins its process, its RPC and its router."""

import asyncio
from collections.abc import Mapping, Sequence

from .._log import log
from .._redaction import one_line
from .._redaction.tail import Tail
from .._streams.router import Router
from .._values.errors import SidecarError, StreamError, StreamInterruptedError, stream_error
from .._values.messages import OpenParams
from .._wire import protocol
from .._wire.codec import to_wire
from .probe import SilenceProbe
from .process import Process
from .rpc import Call, Rpc

_CANCEL_TIMEOUT = 10.0
_QUOTED_BYTES = 4 << 10
# Streams woken by one read.
_CROWD = 64


class Connection:
    def __init__(
        self, router: Router, argv: Sequence[str], env: Mapping[str, str], cwd: str | None
    ) -> None:
        self.router = router
        self._loop = asyncio.get_running_loop()
        self.stderr = Tail(router._redactor)
        self.draining = False
        self.closing = False
        self.no_streams = asyncio.Event()
        # A sample of stdout's other lines, to explain a failed start. Later ones may be reply text.
        self.noise: Tail | None = Tail(router._redactor)
        # The opens of unfinished streams; `None` once accepted.
        self._opens: dict[str, Call | None] = {}
        self.process = Process(
            argv, env, cwd, router.limits, self._read, self.stderr.add, self._process_gone
        )
        self.rpc = Rpc(router, self.process.stdin.write, self.process.stdout.catch_up)
        self._probe = SilenceProbe(lambda: self.notify(protocol.PING))
        router._catch_up = self.process.stdout.catch_up
        router._on_finish = self._stream_finished

    def notify(self, method: str) -> None:
        self.process.stdin.write(protocol.notification(method, {}))

    async def call(self, method: str, params: protocol.Json, timeout: float) -> protocol.Json:
        return await self.rpc.result(self.rpc.start(method, params, timeout))

    async def open(self, params: OpenParams) -> bool:
        stream_id, timeout = params.stream_id, self.router.limits.open_timeout
        if self.draining:
            raise self._interrupted("disconnected", "the sidecar is draining", stream_id)
        self._opens[stream_id] = call = self.rpc.start(protocol.OPEN, to_wire(params), timeout)
        self._probe.start()
        try:
            result = await self.rpc.result(call)
        except SidecarError as error:
            if not call.expired:
                raise
            reason = "busy" if call.met_busy else "open_timeout"
            raise self._interrupted(reason, f"{error} (Limits.open_timeout)", stream_id) from None
        if self._opens.get(stream_id) is call:
            self._opens[stream_id] = None
        return result.get("accepted") is True

    def disconnect(self, detail: str) -> None:
        """End the streams, keeping whatever the sidecar has already written."""
        self.process.stdout.catch_up()
        self.rpc.drop_queued()
        self.router._disconnect(detail)

    def evidence(self) -> str:
        """What the sidecar printed, redacted, to go at the end of a message."""
        self.process.stderr.catch_up()
        tails = {"stdout": self.noise, "stderr": self.stderr}
        texts = {name: tail.text(_QUOTED_BYTES).strip() for name, tail in tails.items() if tail}
        return "".join(f"; {name}: {one_line(text)}" for name, text in texts.items() if text)

    def _interrupted(self, reason: str, detail: str, stream_id: str) -> StreamError:
        return stream_error(
            StreamInterruptedError, reason, detail, self.router.plugin_id, stream_id
        )

    def _stream_finished(self, stream_id: str, owes_cancel: bool) -> None:
        if not self.router.active:
            self._probe.stop()
            self.no_streams.set()
        if stream_id not in self._opens:
            return
        if (opening := self._opens.pop(stream_id)) is not None:
            self.rpc.withdraw(opening)
        if owes_cancel and (opening is None or opening.reached_sidecar):
            self._cancel(stream_id, opening)

    def _cancel(self, stream_id: str, opening: Call | None) -> None:
        def send() -> Call:
            # Patient, because a cancel that expired in a long queue would leave a model running.
            params = {"streamId": stream_id}
            return self.rpc.start(protocol.CANCEL, params, _CANCEL_TIMEOUT, patient=True)

        cancel = send()
        if opening is None or opening.result is not None:
            return

        def repeat_if_lost() -> None:
            # Older SDKs know nothing of a stream until its open is answered, and then run it.
            missed = (cancel.result or {}).get("cancelled") is False
            if missed and (opening.result or {}).get("accepted") is True:
                send()

        cancel.on_result = opening.on_result = repeat_if_lost

    def _read(self, data: bytes) -> None:
        self._probe.heard = True
        router = self.router
        lines, events = router._core.feed(data)
        # Answers first: a stream that finishes in this read may have been accepted in it too.
        if lines:
            self._receive(lines)
        if events:
            router._dispatch_from(self._loop, events)
        if not self.closing and (loss := router._core.loss()):
            self.rpc.close(f"sidecar {router.plugin_id} {loss}")
            self.process.fail("was disconnected")
        elif events and len(events) > _CROWD:
            # Waking a reader costs more than ten chunks do, so let each find more when it runs.
            self.process.stdout.catch_up()

    def _receive(self, lines: list[bytes]) -> None:
        noise = []
        for line in lines:
            if (message := protocol.parse(line)) is not None:
                self.rpc.receive(message)
            else:
                noise.append(line)
        if noise and self.noise is not None:
            self.noise.add(b"\n".join(noise) + b"\n")

    def _process_gone(self, story: str) -> None:
        self._receive(self.router._feed_eof())
        plugin_id = self.router.plugin_id
        (log.info if self.closing else log.warning)("sidecar %r %s", plugin_id, story)
        detail = f"sidecar {plugin_id} {story}{self.evidence()}"
        self._probe.stop()
        self.rpc.close(detail)
        self.router._disconnect(detail)
