"""What the host and stderr are told of an exception. All of it is redacted."""

import contextlib
import os
import sys
import traceback
from typing import NamedTuple, NoReturn

from .._errors import Errors, fixed_words, for_operator
from .._errors.causes import cause_of
from .._errors.classes import CALLER_STATUSES, StreamError, StreamInterruptedError
from .._redaction import Redactor, secrets_in


class Ending(NamedTuple):
    """The fields of a stream's end, in the order of `Sender.end`."""

    interrupted: bool = False
    error: str = ""
    code: str = ""
    status: int | None = None
    retry_after: float | None = None


def errors_of(plugin_id: str) -> Errors:
    """Hides the secrets that are in the arguments, and in the environment now."""
    return Errors(plugin_id, secrets_in(os.environ, sys.argv))


def print_traceback(error: BaseException, redactor: Redactor) -> None:
    with contextlib.suppress(OSError, ValueError):  # Stderr may have gone with the host.
        print(redactor.text("".join(traceback.format_exception(error))), file=sys.stderr)


def exit_status(error: BaseException | None) -> int:
    """What a process exits with after `error`."""
    code = error.code if isinstance(error, SystemExit) else error
    return code if isinstance(code, int) else int(code is not None)


def exit_fork(error: BaseException | None, redactor: Redactor) -> NoReturn:
    """End a process that a generator has forked, once it leaves that generator.

    It shares its parent's pipes and selector, so even its clean-up would end the parent's streams.
    """
    try:
        if error is not None and not isinstance(error, SystemExit):
            print_traceback(error, redactor)
        sys.stdout.flush()
    finally:
        os._exit(exit_status(error))


def ending_for(error: BaseException, redactor: Redactor, with_details: bool) -> Ending:
    """How a stream ends whose generator raised `error`. An unexpected one is also printed."""
    if (found := cause_of(error)) is None:
        return Ending(interrupted=True)
    cause, is_unexpected = found
    if is_unexpected:
        print_traceback(error, redactor)
    if not isinstance(cause, StreamError):
        text = redactor.line("".join(traceback.format_exception_only(cause)).strip())
        return Ending(error=for_operator(text))
    interrupted = isinstance(cause, StreamInterruptedError)
    ending = Ending(interrupted, type(cause).__name__)
    with contextlib.suppress(Exception):  # A broken subclass must not cost the stream its end.
        ending = Ending(interrupted, _words(cause, redactor) or ending.error)
        if with_details:
            # A host resends a request at most once after a crash, also of a sidecar behind us.
            is_crash = cause.reason == "disconnected" and cause.retry_after is None
            code = redactor.line(cause.code) or ("disconnected" if is_crash else "")
            ending = ending._replace(code=code, status=cause.status, retry_after=cause.retry_after)
    return ending


def _words(error: StreamError, redactor: Redactor) -> str:
    """The text from which the host gets the same `public_message`, also for an error passed on."""
    text = redactor.line(str(error).strip()).strip()
    public = vars(error).get("public_message")
    if public is None or error.status not in (None, *CALLER_STATUSES):
        return text
    if error.status is None and public == fixed_words(error):
        return for_operator(text, "StreamError")
    return redactor.line(public)
