"""What the host says first, and what it checks in the answer."""

import os

from .._values.errors import SidecarError
from .._values.messages import Descriptor
from .._values.refs import plugin_of, plugin_ref
from .codec import from_wire
from .protocol import Json, protocol_id, version_fault


def initialize_params(version: int, workspace: str) -> Json:
    # A v1 sidecar refuses the whole request if it sees a v2 field.
    v2_only = {"dependencySchemaVersion": 1} if version >= 2 else {}
    return {
        "protocolVersion": str(version),
        "protocolId": protocol_id(version),
        "manifest": {"capabilities": ["providers"]},
        "session": {
            "sessionId": "session-" + os.urandom(8).hex(),
            "workspaceRoot": workspace,
            "generation": 1,
        },
        "capabilities": {
            "contentRefs": True,
            "uiHost": "headless",
            "protocolVersion": str(version),
            **v2_only,
        },
        **v2_only,
    }


def declared_providers(result: Json, version: int, plugin_id: str) -> tuple[Descriptor, ...]:
    """Check the answer to `initialize`. The caller redacts the errors, which quote the sidecar."""
    theirs = result.get("protocolVersion")
    if theirs != str(version):
        raise SidecarError(
            f"sidecar {plugin_id} answered with protocol version {theirs!r}, not '{version}'",
            reason=version_fault(theirs),
        )
    providers = listed_providers(result, plugin_id)
    for provider in providers:
        if plugin_of(provider.ref) != plugin_id:
            raise SidecarError(
                f"sidecar {plugin_id} declared {provider.ref!r}, "
                f"which is not under {plugin_ref(plugin_id, '')!r}",
                reason="capability_not_declared",
            )
    return providers


def listed_providers(result: Json, plugin_id: str) -> tuple[Descriptor, ...]:
    try:
        return tuple(from_wire(Descriptor, each) for each in result.get("providers") or ())
    except (TypeError, ValueError) as error:
        message = f"sidecar {plugin_id} listed an invalid provider: {error}"
        raise SidecarError(message, reason="protocol_error") from None
