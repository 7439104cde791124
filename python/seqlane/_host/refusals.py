"""The errors of an open that a plugin has turned down."""

from .._redaction import Errors
from .._values.errors import ProviderFailedError, SeqlaneError, StreamInterruptedError

# The protocol's reasons that are the provider's word on this stream, and not a fault of the call.
STREAM_ERRORS = {
    "provider_interrupted": StreamInterruptedError,
    "provider_failed": ProviderFailedError,
}


def declined(errors: Errors, stream_id: str) -> ProviderFailedError:
    detail = "the provider declined the request"
    return errors.stream(ProviderFailedError, "declined", detail, stream_id)


def refusal_of(
    errors: Errors, stream_id: str, message: str, reason: str | None, output: str = ""
) -> SeqlaneError:
    if kind := STREAM_ERRORS.get(reason or ""):
        return errors.stream(kind, "provider", message, stream_id, output=output)
    return errors.sidecar(message, reason=reason, output=output)
