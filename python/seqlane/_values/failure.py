"""The record of why a stream or a call failed."""

from dataclasses import KW_ONLY, dataclass
from typing import Self


@dataclass(frozen=True, slots=True)
class Failure:
    """A failure as data, which crosses the core and a sidecar's wire whole.

    Its texts are not redacted until an `ErrorFactory` makes an exception of it.
    """

    # A key of `_errors.REASONS`, or what a peer gave when it refused a call, which may be empty.
    reason: str
    message: str = ""
    _: KW_ONLY
    # The provider's own code, and its class of error, such as `invalid_request_error`.
    code: str = ""
    type: str = ""
    status: int | None = None
    retry_after: float | None = None
    # The member of the request that the provider blames.
    param: str = ""
    # An endpoint's whole error object, as JSON text.
    body: str = ""
    # Whether `message` may be shown to whoever made the request. With `None`, the status decides.
    is_public: bool | None = None

    @classmethod
    def of_provider(cls, message: str, *, is_interruption: bool) -> Self:
        """A provider's failure in its own words. An interruption may be tried again."""
        return cls("provider_interrupted" if is_interruption else "provider_failed", message)
