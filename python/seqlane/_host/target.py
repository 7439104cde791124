"""What a stream is opened on, and the check that a request passes before it goes to a plugin."""

from collections.abc import Awaitable, Iterable
from typing import Protocol

from .._core import layout_needs, option_names
from .._errors import ErrorFactory
from .._router.call import Call, Unsent
from .._stream import Stream
from .._values import Descriptor
from .._values.request import READS_LAYOUTS


class Target(Protocol):
    """Something that opens streams: a connection, a user's client, or an HTTP endpoint."""

    @property
    def is_closed(self) -> bool:
        """Whether its owner has closed it, so that no retry is worth waiting for."""

    def open(self, call: Call) -> Awaitable[Stream]:
        """Give the stream once its open is accepted.

        Raises `Unsent` in place of a `disconnected` error if the call cannot have been acted on.
        """


def not_running(errors: ErrorFactory, call: Call) -> Unsent:
    return Unsent(errors.disconnected("the plugin is not running in this process", call.stream_id))


def check_supported(
    call: Call, takes_options: bool, providers: Iterable[Descriptor], errors: ErrorFactory
) -> None:
    """Refuse a request of which the plugin would drop a part, such as an option or a file.

    It would otherwise answer a different request, with no sign of that.
    """
    if not takes_options and (names := option_names(call.request)):
        message = f"plugin {errors.plugin_id} cannot take the options {', '.join(names)}"
        raise errors.sidecar_error(message, reason="unsupported_option")
    # These are the parts that a request has only in its `layout`s, which few providers read.
    needs = layout_needs(call.request)
    if needs and not any(
        each.ref == call.ref and READS_LAYOUTS in each.input_modalities for each in providers
    ):
        what = f"cannot take {', '.join(needs)}"
        error = errors.sidecar_error(f"{call.ref} {what}", reason="unsupported_option")
        error.public_message = errors.redactor.line(f"the model {what}")
        raise error
