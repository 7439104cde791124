"""The words that providers use for why a reply ended."""

from .._values.errors import ProviderFailedError, StreamInterruptedError

_ERRORS = {
    "error": ProviderFailedError,
    "malformed_function_call": ProviderFailedError,
    "abort": StreamInterruptedError,
    "insufficient_system_resource": StreamInterruptedError,
    "network_error": StreamInterruptedError,
}
# In OpenAI's words.
_CUT = {
    "length": "length",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "content_filter",
    "recitation": "content_filter",
    "safety": "content_filter",
    "sensitive": "content_filter",
}


def check_finish_reason(finish_reason: str) -> None:
    """Raise if it says that the reply is no reply."""
    if kind := _ERRORS.get(finish_reason.lower()):
        message = f"the endpoint ended the reply with finish_reason {finish_reason}"
        raise kind(message, code=finish_reason)


def is_cut(finish_reason: str) -> bool:
    """Whether the model was stopped before it had finished."""
    return finish_reason.lower() in _CUT


def write_finish_reason(finish_reason: str, *, has_calls: bool) -> str:
    """One of OpenAI's four words. Clients run tools only on `tool_calls`."""
    return _CUT.get(finish_reason.lower(), "tool_calls" if has_calls else "stop")
