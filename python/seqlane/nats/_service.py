"""A worker as a NATS service: what it tells of itself, and how a host reads that."""

import re
from collections.abc import Callable

from nats.micro.service import ServiceConfig

from .._core import loads
from ..serve._service import Service
from ._subjects import Address, is_token, service_name

_WIRE_VERSION = "1"
_NUMBER = "(?:0|[1-9][0-9]*)"
_PLAIN_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}")


def describe(
    service: Service, plugin: str, name: str, stats: Callable[[], dict[str, int]]
) -> ServiceConfig:
    """NATS wants a semantic version and a plain name, so the real ones are in the metadata."""
    return ServiceConfig(
        name=service_name(plugin),
        version=service.version if _PLAIN_VERSION.fullmatch(service.version) else "0.0.0",
        description="A seqlane worker",
        metadata={
            "seqlane": _WIRE_VERSION,
            "worker": name,
            "plugin": service.plugin_id,
            "version": service.version,
        },
        stats_handler=lambda _: stats(),
    )


def address_in(answer: bytes, plugin: str) -> Address | None:
    """The worker that sent this answer to a ping, if it is one."""
    try:
        ping = loads(answer)
    except ValueError:
        return None
    match ping:
        case {"id": str(instance), "metadata": {"seqlane": version, "worker": str(name)}}:
            if version == _WIRE_VERSION and is_token(name) and is_token(instance):
                return Address(plugin, name, instance)
    return None
