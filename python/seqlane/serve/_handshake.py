"""The sidecar's side of the handshake, and its catalog in the form that this host can read."""

import dataclasses

from .._errors import SidecarError
from .._values import Descriptor
from .._wire import protocol
from .._wire.extensions import CAPABILITY, Extensions, announce, read_extensions
from .._wire.protocol import Json
from ._service import Service


class Handshake:
    """How far the handshake with one host has got, and what has been agreed."""

    def __init__(self, service: Service) -> None:
        self.complete = False
        # The host's extensions, once both sides have announced theirs. It stays `None` for a host
        # that lacks any that `serve` needs, which is then served as a Go host is.
        self.host: Extensions | None = None
        # Whether the host's `initialize` has offered seqlane's extensions.
        self.is_offered = False
        self._service = service
        self._answered = False

    def answer(self, hello: Json) -> Json:
        """The result for the host's `initialize`."""
        version = hello.get("protocolVersion")
        spoken = [(str(each), protocol.protocol_id(each)) for each in protocol.VERSIONS]
        if self._answered:
            raise SidecarError("initialize was already answered", reason="protocol_error")
        if (version, hello.get("protocolId")) not in spoken:
            message = f"this sidecar speaks {' and '.join(name for _, name in spoken)}"
            raise SidecarError(message, reason=protocol.version_fault(version))
        self._answered = True
        match hello:
            case {"manifest": {"capabilities": list(capabilities)}}:
                self.is_offered = CAPABILITY in capabilities
        service = self._service
        result = {"protocolVersion": version, "name": service.name, "version": service.version}
        result |= self.catalog() | {"stateSchemaVersion": 0}
        if self.is_offered:
            result["seqlane"] = announce(service.limits.max_frame_bytes)
        return result

    def finish(self, params: object) -> bool:
        """Take the host's `initialized`. Returns whether that completed the handshake."""
        if self.complete or not self._answered:
            return False
        self.complete = True
        if self.is_offered and isinstance(params, dict):
            host = read_extensions(params.get("seqlane"))
            self.host = host if host and host.is_complete else None
        return True

    def catalog(self) -> Json:
        descriptors = [offer.descriptor for offer in self._service.providers.values()]
        if not (self.host if self.complete else self.is_offered):
            descriptors = [_for_any_host(descriptor) for descriptor in descriptors]
        return {"providers": descriptors}


def _for_any_host(descriptor: Descriptor) -> Descriptor:
    """A copy without the fields that some builds of the Go host lack, and so refuse."""
    return dataclasses.replace(
        descriptor, input_modalities=(), warn_on_missing_tool_call_reasoning=False
    )
