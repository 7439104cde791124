"""A whole tool call in JSON, with the signature that has to go back to the model beside it."""

from .._core import dumps
from .._values import ToolCall
from .._values.loose import as_object, as_text
from .._wire.protocol import Json


def write_call(call: ToolCall) -> Json:
    # Servers and clients parse the arguments, and fail on an empty string.
    function = {"name": call.name, "arguments": call.arguments or "{}"}
    written: Json = {"id": call.id, "type": "function", "function": function}
    if call.thought_signature:
        written["extra_content"] = {"google": {"thought_signature": call.thought_signature}}
    return written


def read_arguments(function: Json) -> str:
    """The arguments as JSON text, though some servers and clients give the object itself."""
    arguments = function.get("arguments")
    return dumps(arguments).decode() if isinstance(arguments, dict | list) else as_text(arguments)


def read_thought_signature(call: Json) -> str:
    extra = as_object(call.get("extra_content"))
    return as_text(as_object(extra.get("google") or extra.get("vertex")).get("thought_signature"))
