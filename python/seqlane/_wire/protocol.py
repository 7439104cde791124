"""The Reasonix Extension Protocol's names, and its JSON-RPC frames."""

import re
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
PING = "$/ping"

PLUGIN_NAME_VARIABLE = "REASONIX_PLUGIN_NAME"
BUSY_CODE = -32099
# All that is read of an error, and of its `data`.
ERROR_FIELDS = ("code", "message", "data", "reason", "retryable")

_ERROR_CODES = {
    "protocol_error": -32600,
    "unknown_method": -32601,
    "invalid_params": -32602,
    "internal": -32603,
}
_OTHER_ERROR_CODE = -32000
_RETRYABLE_REASONS = frozenset(
    {
        "cleanup_failed",
        "content_ref_expired",
        "intercept_timeout",
        "internal",
        "provider_failed",
        "provider_interrupted",
        "shutdown_timeout",
        "stream_gap",
    }
)


def protocol_id(version: int) -> str:
    return f"reasonix.extension.v{version}"


def version_fault(version: object) -> str:
    """The reason for refusing a peer's `protocolVersion`."""
    is_integer = isinstance(version, str) and version.isdecimal()
    return "unsupported_version" if is_integer else "protocol_error"


def notification(method: str, params: Json) -> bytes:
    return dumps({"jsonrpc": "2.0", "method": method, "params": params}) + b"\n"


def request(call_id: int, method: str, params: Json) -> bytes:
    return dumps({"jsonrpc": "2.0", "id": call_id, "method": method, "params": params}) + b"\n"


def answer(call_id: object, result: Json) -> bytes:
    return dumps({"jsonrpc": "2.0", "id": call_id, "result": result}) + b"\n"


def refusal(call_id: object, reason: str, message: str) -> bytes:
    error = {
        "code": _ERROR_CODES.get(reason, _OTHER_ERROR_CODE),
        "message": message,
        "data": {"reason": reason, "retryable": reason in _RETRYABLE_REASONS},
    }
    return dumps({"jsonrpc": "2.0", "id": call_id, "error": error}) + b"\n"


def reason_of(error: Json) -> str | None:
    """An error's reason, which counts only if its `retryable` flag is the one that goes with it."""
    match error.get("data"):
        case {"reason": str(reason), "retryable": bool(retryable)} if re.fullmatch(
            "[a-z_]{1,40}", reason
        ):
            return reason if retryable == (reason in _RETRYABLE_REASONS) else None
    return None


def describe(method: str, error: Json) -> str:
    """A peer's refusal in words, not yet redacted."""
    code, message = error.get("code"), error.get("message")
    label = reason_of(error) or (code if isinstance(code, int | str) else None)
    return f"refused {method} ({label}): {message if isinstance(message, str) else None}"
