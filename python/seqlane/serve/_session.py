"""The sidecar's side of the protocol: answers the host's requests."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping
from io import FileIO

from .._host.pipes import PipeReader, PipeWriter
from .._redaction import Redactor, secrets_in
from .._streams.router import Router
from .._values.errors import SidecarError
from .._values.messages import Descriptor, OpenParams
from .._wire import protocol
from .._wire.codec import from_wire, to_wire
from .._wire.protocol import Json
from ._reply import Handler, RunningReply

# A host kills the process 750 ms after it closes stdin.
_CLEANUP_SECONDS = 0.5


class Session:
    def __init__(
        self,
        name: str,
        version: str,
        providers: Mapping[str, tuple[Descriptor, Handler]],
        stdin: FileIO,
        stdout: FileIO,
    ) -> None:
        self._identity = {"name": name, "version": version}
        self._providers = providers
        self._redactor = Redactor(secrets_in(os.environ))
        self._replies: dict[str, RunningReply] = {}
        self._initialize_answered = False
        self._ready = False
        self._over = asyncio.Event()
        # A router with no streams is a line framer, with the same limit and leniency as a host's.
        self._framer = Router()
        self._wire = PipeWriter(stdout, lambda fault: self._over.set())
        self._input = PipeReader(stdin, self._read, self._read_eof)
        self._methods: dict[str, Callable[[Json], Json]] = {
            protocol.INITIALIZE: self._initialize,
            protocol.CATALOG: self._catalog,
            protocol.OPEN: self._open,
            protocol.CANCEL: self._cancel,
            protocol.SHUTDOWN: self._shut_down,
        }

    async def run(self) -> None:
        await self._over.wait()
        self._input.close()
        for reply in self._replies.values():
            reply.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CLEANUP_SECONDS):
                if self._replies:
                    await asyncio.wait([reply.task for reply in self._replies.values()])
                await self._wire.drained()
        self._wire.close()

    def _read(self, data: bytes) -> None:
        for line in self._framer.feed(data):
            self._receive(protocol.parse(line))
        if not self._framer.connected:
            self._over.set()

    def _read_eof(self) -> None:
        self._read(b"\n")
        self._over.set()

    def _receive(self, message: Json | None) -> None:
        match message:
            case None:
                self._wire.write(protocol.refusal(None, "protocol_error", "not JSON-RPC 2.0"))
            case {"method": str(method), "id": call_id}:
                try:
                    frame = protocol.answer(call_id, self._call(method, message.get("params", {})))
                except SidecarError as error:
                    reason, text = error.reason or "internal", self._redactor.line(str(error))
                    frame = protocol.refusal(call_id, reason, text)
                self._wire.write(frame)
            case {"method": protocol.INITIALIZED}:
                self._ready = self._initialize_answered

    def _call(self, method: str, params: object) -> Json:
        if not self._ready and method not in (protocol.INITIALIZE, protocol.SHUTDOWN):
            raise SidecarError("the handshake is not complete", reason="protocol_error")
        if method not in self._methods:
            raise SidecarError("this sidecar does not offer that", reason="unknown_method")
        if not isinstance(params, dict):
            raise SidecarError("params must be an object", reason="invalid_params")
        return self._methods[method](params)

    def _initialize(self, params: Json) -> Json:
        version = params.get("protocolVersion")
        spoken = [(str(each), protocol.protocol_id(each)) for each in protocol.VERSIONS]
        if self._initialize_answered:
            raise SidecarError("initialize was already answered", reason="protocol_error")
        if (version, params.get("protocolId")) not in spoken:
            message = f"this sidecar speaks {' and '.join(name for _, name in spoken)}"
            raise SidecarError(message, reason=protocol.version_fault(version))
        self._initialize_answered = True
        catalog = self._catalog({})
        return {"protocolVersion": version, **self._identity, **catalog, "stateSchemaVersion": 0}

    def _catalog(self, params: Json) -> Json:
        return {"providers": [to_wire(descriptor) for descriptor, _ in self._providers.values()]}

    def _open(self, params: Json) -> Json:
        """Accepts before the generator's first step, so a cancel always finds its stream."""
        try:
            call = from_wire(OpenParams, params)
        except (TypeError, ValueError) as error:
            raise SidecarError(str(error), reason="invalid_params") from None
        if call.stream_id in self._replies:
            raise SidecarError("that stream is already open", reason="protocol_error")
        if call.provider_ref not in self._providers:
            raise SidecarError(f"unknown provider {call.provider_ref!r}", reason="provider_failed")
        _, handler = self._providers[call.provider_ref]
        reply = RunningReply(handler, call, self._wire, self._redactor)
        self._replies[call.stream_id] = reply
        reply.task.add_done_callback(lambda _: self._replies.pop(call.stream_id))
        return {"accepted": True}

    def _cancel(self, params: Json) -> Json:
        reply = self._replies.get(str(params.get("streamId")))
        if reply is not None:
            reply.cancel()
        return {"cancelled": reply is not None}

    def _shut_down(self, params: Json) -> Json:
        self._over.set()
        return {"accepted": True}
