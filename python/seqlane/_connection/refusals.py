"""The errors of a call or an open that a plugin has turned down."""

from .._redaction import Errors
from .._values.errors import (
    ProviderFailedError,
    SeqlaneError,
    SidecarError,
    StreamError,
    StreamInterruptedError,
)
from .._wire.call import Failure

# The protocol's reasons that become a `StreamError`. The others become a `SidecarError`.
_STREAM_ERRORS: dict[str | None, type[StreamError]] = {
    "provider_interrupted": StreamInterruptedError,
    "provider_failed": ProviderFailedError,
}


def declined(errors: Errors, stream_id: str) -> ProviderFailedError:
    detail = "the provider declined the request"
    return errors.stream(ProviderFailedError, "declined", detail, stream_id)


def failed_call(errors: Errors, failure: Failure, output: str = "") -> SidecarError:
    return errors.sidecar(errors.about(failure.fault), reason=failure.reason, output=output)


def failed_open(errors: Errors, stream_id: str, failure: Failure) -> SeqlaneError:
    if kind := _STREAM_ERRORS.get(failure.reason):
        detail = errors.about(failure.fault)
        return errors.stream(kind, "provider", detail, stream_id)
    return failed_call(errors, failure)


def raised_by_client(errors: Errors, stream_id: str, error: SeqlaneError) -> SeqlaneError:
    """A host's own client may have quoted a secret, in the message or in a cause."""
    if (kind := _STREAM_ERRORS.get(reason_of(error))) is None:
        return errors.redact(error)
    given = error if isinstance(error, StreamError) else StreamError()
    return errors.stream(
        kind,
        "provider",
        str(error),
        stream_id,
        code=given.code,
        status=given.status,
        retry_after=given.retry_after,
        said=str(given),
    )


def reason_of(error: Exception) -> str | None:
    return error.reason if isinstance(error, SidecarError | StreamError) else None
