"""The host's `initialize` request, and the checks on the sidecar's answer."""

import os

from .._core import read_descriptors
from .._values import Descriptor, Failure
from .._values.refs import plugin_of, plugin_ref
from .._wire.extensions import CAPABILITY
from .._wire.protocol import Json, protocol_id, version_fault


def initialize_params(version: int, workspace: str, declared: Json | None = None) -> Json:
    """The params of `initialize`. `declared` is from the plugin's manifest, if it has one."""
    manifest = {"capabilities": ["providers"]} | (declared or {})
    # A v1 sidecar refuses the whole request if it sees a v2 field.
    v2_only = {"dependencySchemaVersion": 1} if version >= 2 else {}
    return {
        "protocolVersion": str(version),
        "protocolId": protocol_id(version),
        "manifest": manifest | {"capabilities": [*manifest["capabilities"], CAPABILITY]},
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


def declared_providers(
    result: Json | Failure, version: int, plugin_id: str
) -> tuple[Descriptor, ...] | Failure:
    """The providers in the answer to `initialize`, or why that answer is unacceptable."""
    if isinstance(result, Failure):
        return result
    theirs = result.get("protocolVersion")
    if theirs != str(version):
        fault = f"answered with protocol version {theirs!r}, not '{version}'"
        return Failure(version_fault(theirs), fault)
    providers = listed_providers(result)
    if isinstance(providers, Failure):
        return providers
    for provider in providers:
        if plugin_of(provider.ref) != plugin_id:
            fault = f"declared {provider.ref!r}, which is not under {plugin_ref(plugin_id, '')!r}"
            return Failure("capability_not_declared", fault)
    return providers


def listed_providers(result: Json | Failure) -> tuple[Descriptor, ...] | Failure:
    """The providers in the answer to `initialize` or a catalog request, or why it has none."""
    if isinstance(result, Failure):
        return result
    try:
        return read_descriptors(result.get("providers") or ())
    except (TypeError, ValueError) as error:
        return Failure("protocol_error", f"listed an invalid provider: {error}")


def with_hint(failure: Failure, version: int) -> Failure:
    """The failure of a handshake, with what to try next."""
    hint = ""
    if failure.code == "timed_out":
        hint = " (Limits.start_timeout)"
    elif other := version_to_try(failure.reason, version):
        hint = f" (if it speaks version {other}, pass protocol_version={other})"
    return Failure(failure.reason, failure.message + hint)


def version_to_try(reason: str | None, version: int) -> int | None:
    """The other protocol version, if a refusal suggests that the sidecar speaks it.

    A v1 sidecar refuses a v2 `initialize` as `invalid_params`.
    """
    if reason == "unsupported_version" or (reason == "invalid_params" and version == 2):
        return 1 if version == 2 else 2
    return None
