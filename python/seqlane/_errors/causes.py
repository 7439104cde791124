"""Why a user's generator ended: what it raised, or the `error` chunk that it yielded."""

from asyncio import CancelledError
from collections.abc import Iterator
from typing import NamedTuple

from .._values.chunks import ChunkError
from .classes import ProviderFailedError, StreamError, StreamInterruptedError


class Cause(NamedTuple):
    """The one error that stands for all that was raised."""

    error: BaseException
    # Any of it was no `StreamError`, so the operator needs the traceback.
    is_unexpected: bool


def cause_of(raised: BaseException) -> Cause | None:
    """Looks inside groups. `None` if all of it only stops a task or a generator."""
    if not (errors := list(_errors_in(raised))):
        return None
    # A group is worth retrying only if all of it is.
    error = next((e for e in errors if not isinstance(e, StreamInterruptedError)), errors[0])
    return Cause(error, not all(isinstance(each, StreamError) for each in errors))


def exception_for(error: ChunkError) -> StreamError:
    kind = StreamInterruptedError if error.code == "provider_interrupted" else ProviderFailedError
    return kind(error.message, code=error.code)


def _errors_in(raised: BaseException) -> Iterator[BaseException]:
    if isinstance(raised, BaseExceptionGroup):
        for inner in raised.exceptions:
            yield from _errors_in(inner)
    elif not isinstance(raised, CancelledError | GeneratorExit):
        yield raised
