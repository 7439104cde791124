"""The words that providers use for why a reply ended."""

from .._values.errors import ProviderFailedError, StreamInterruptedError

_ERRORS = {
    "error": ProviderFailedError,
    "malformed_function_call": ProviderFailedError,
    "function_call_filter": ProviderFailedError,
    "abort": StreamInterruptedError,
    "cancelled": StreamInterruptedError,
    "timeout": StreamInterruptedError,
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
    "content_filtered": "content_filter",
    "blocklist": "content_filter",
    "guardrail_intervened": "content_filter",
    "prohibited_content": "content_filter",
    "recitation": "content_filter",
    "refusal": "content_filter",
    "safety": "content_filter",
    "sensitive": "content_filter",
    "spii": "content_filter",
}
_NATURAL = ("stop", "end_turn", "tool_calls", "tool_use", "function_call")


def check_finish_reason(finish_reason: str) -> None:
    """Raise if the finish reason reports an error."""
    if kind := _ERRORS.get(_word(finish_reason)):
        message = f"the endpoint ended the reply with finish_reason {finish_reason}"
        raise kind(message, code=finish_reason)


def is_cut(finish_reason: str) -> bool:
    """Whether the model was stopped before it had finished."""
    return _word(finish_reason) in _CUT


def is_natural(finish_reason: str) -> bool:
    """Whether the model itself stopped. A word that is not known here is neither this nor cut."""
    return _word(finish_reason) in _NATURAL


def write_finish_reason(finish_reason: str, *, has_calls: bool) -> str:
    """One of OpenAI's four words. Clients run tools only on `tool_calls`."""
    return _CUT.get(_word(finish_reason), "tool_calls" if has_calls else "stop")


def _word(finish_reason: str) -> str:
    """Gemini adds its own after a colon."""
    return finish_reason.partition(":")[0].lower()
