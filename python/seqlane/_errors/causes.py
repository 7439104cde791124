"""Makes the record of a failure from what a user's code has raised or yielded."""

import contextlib
import traceback
from asyncio import CancelledError
from collections.abc import Iterator
from typing import NamedTuple

from .._values import ChunkError, Failure
from .._values.loose import as_json
from .exceptions import (
    HTTP_STATUSES,
    ProviderFailedError,
    StreamError,
    StreamInterruptedError,
    is_public,
)


class Cause(NamedTuple):
    """The one error that stands for all that was raised."""

    error: BaseException
    # Whether some of it was no `StreamError`, so that the operator needs the traceback.
    is_unexpected: bool


def cause_of(raised: BaseException) -> Cause | None:
    """The error that `raised`, which may be a group, amounts to. `None` if it is only a cancel."""
    if not (errors := list(_errors_in(raised))):
        return None
    # A group is worth retrying only if all of it is.
    error = next((e for e in errors if not isinstance(e, StreamInterruptedError)), errors[0])
    return Cause(error, not all(isinstance(each, StreamError) for each in errors))


def describe(error: BaseException) -> str:
    """An exception's name and message, as the last line of a traceback has them."""
    return "".join(traceback.format_exception_only(error)).strip()


def failure_of(error: BaseException) -> Failure:
    """The record that passes `error` on, as public as it was. It is not redacted."""
    if not isinstance(error, StreamError):
        return Failure("provider_failed", describe(error), is_public=False)
    is_interruption = isinstance(error, StreamInterruptedError)
    bare = Failure.of_provider(type(error).__name__, is_interruption=is_interruption)
    # A subclass or an attribute may be anything, and that must not cost a stream its end.
    with contextlib.suppress(Exception):
        bare = Failure(bare.reason, str(error).strip() or bare.message)
        has_public_words = is_public(error)
        # A host resends a request at most once after a crash, also of a sidecar behind this one.
        is_crash = error.reason == "disconnected" and error.retry_after is None
        return Failure(
            bare.reason,
            error.public_message if has_public_words else bare.message,
            code=error.code or ("disconnected" if is_crash else ""),
            type=error.type,
            status=error.status if error.status in HTTP_STATUSES else None,
            retry_after=error.retry_after if isinstance(error.retry_after, int | float) else None,
            param=error.param,
            body=as_json(error.body) if error.body else "",
            is_public=has_public_words,
        )
    return bare


def exception_for(error: ChunkError) -> StreamError:
    """The exception that an `error` chunk stands for."""
    kind = StreamInterruptedError if error.code == "provider_interrupted" else ProviderFailedError
    return kind(error.message, code=error.code)


def _errors_in(raised: BaseException) -> Iterator[BaseException]:
    if isinstance(raised, BaseExceptionGroup):
        for inner in raised.exceptions:
            yield from _errors_in(inner)
    elif not isinstance(raised, CancelledError | GeneratorExit):
        yield raised
