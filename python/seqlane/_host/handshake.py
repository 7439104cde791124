"""Reads the providers that a sidecar lists, and says what to try after a failed handshake."""

from typing import Any

from .._core import read_descriptors
from .._values import Descriptor, Failure
from .._values.refs import plugin_of, plugin_ref

Json = dict[str, Any]


def declared_providers(result: Json | Failure, plugin_id: str) -> tuple[Descriptor, ...] | Failure:
    """The providers in the answer to `initialize`, or why that answer is unacceptable."""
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
