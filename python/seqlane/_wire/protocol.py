"""The Reasonix Extension Protocol's names, and its JSON-RPC frames."""

import json
import re
from typing import Any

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

_to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def protocol_id(version: int) -> str:
    return f"reasonix.extension.v{version}"


def version_fault(version: object) -> str:
    """The reason for refusing a peer's `protocolVersion`."""
    is_integer = isinstance(version, str) and version.isdecimal()
    return "unsupported_version" if is_integer else "protocol_error"


def dumps(value: object) -> bytes:
    # The only thing that cannot be encoded is a lone surrogate, whose escape is valid JSON.
    return _to_json(value).encode(errors="backslashreplace")


def notification(method: str, params: Json) -> bytes:
    return dumps({"jsonrpc": "2.0", "method": method, "params": params}) + b"\n"


def request(call_id: int, method: str, params: bytes) -> bytes:
    head = b'{"jsonrpc":"2.0","id":%d,"method":"%b","params":' % (call_id, method.encode())
    return b"".join((head, params, b"}\n"))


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


def parse(line: bytes) -> Json | None:
    """The JSON-RPC message on a line, if it holds one. An id that cannot be echoed becomes null."""
    if not line.startswith(b"{"):
        return None
    try:
        message: Json = _from_json(line.decode(errors="replace"))
    except ValueError:
        return None
    except RecursionError:
        return parse(_prune(line))
    if type(message.get("id")) not in (int, str, type(None)):
        message["id"] = None
    return message if message.get("jsonrpc") == "2.0" else None


def _parse_int(digits: str) -> int | float:
    """`int` refuses thousands of digits, which must not cost us the rest of the message."""
    return int(digits) if len(digits) < 100 else float(digits)


_from_json = json.JSONDecoder(parse_int=_parse_int).decode


def _prune(line: bytes, max_depth: int = 64) -> bytes:
    """Replace what is nested too deeply for `json` with null."""
    kept, depth = [], 0
    for token in re.findall(rb'"(?:[^"\\]++|\\.)*+"?|[^"{}\[\]]+|.', line):
        opens = token in b"{["
        depth += opens
        if depth <= max_depth:
            kept.append(token)
        elif opens and depth == max_depth + 1:
            kept.append(b"null")
        depth = max(depth - (token in b"}]"), 0)
    return b"".join(kept)
