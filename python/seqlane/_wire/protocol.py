"""The Reasonix Extension Protocol's names, and its JSON-RPC frames."""

from typing import Any

from .._core import dumps

Json = dict[str, Any]

VERSIONS = (1, 2)

INITIALIZE = "extension/initialize"
INITIALIZED = "extension/initialized"
SHUTDOWN = "extension/shutdown"
CATALOG = "extension/provider/catalog"
OPEN = "extension/provider/stream/open"
CANCEL = "extension/provider/stream/cancel"
CHUNK = "extension/provider/stream/chunk"
END = "extension/provider/stream/end"

PLUGIN_NAME_VARIABLE = "REASONIX_PLUGIN_NAME"


def protocol_id(version: int) -> str:
    return f"reasonix.extension.v{version}"


def version_fault(version: object) -> str:
    """The reason for refusing a peer's `protocolVersion`."""
    is_integer = isinstance(version, str) and version.isdecimal()
    return "unsupported_version" if is_integer else "protocol_error"


def notification(method: str, params: Json) -> bytes:
    return dumps({"jsonrpc": "2.0", "method": method, "params": params}) + b"\n"


def answer(call_id: bytes, result: Json) -> bytes:
    """The frame that answers a request with `result`. `call_id` is JSON text."""
    return b'{"jsonrpc":"2.0","id":%b,"result":%b}\n' % (call_id, dumps(result))
