"""The bodies of events that an SDK reads, which raise an httpx2 error unless they are whole."""

from collections.abc import AsyncIterator, Awaitable, Callable

import httpx2

from .._core import BodyCheck
from .._errors import ErrorFactory, StreamError
from .._errors.endpoint import body_failure
from .._values.limits import DEFAULT_LIMITS, event_bounds

# These describe how the endpoint framed its body, which the SDK gets in another form.
FRAMING = ("content-encoding", "content-length", "transfer-encoding")


class Body(httpx2.AsyncByteStream):
    """A response's events. After `[DONE]`, OpenAI's client iterates again to drain the rest."""

    def __init__(
        self, events: AsyncIterator[bytes], close: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self._events = events
        self._close = close

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._events

    async def aclose(self) -> None:
        if self._close is not None:
            await self._close()


def checked(response: httpx2.Response, dialect: str) -> httpx2.Response:
    """A response that no `Endpoint` has fetched, with its events checked as they pass."""
    headers = [each for each in response.headers.multi_items() if each[0] not in FRAMING]
    check = BodyCheck(dialect, event_bounds(DEFAULT_LIMITS)[0], response.request.method == "GET")
    body = Body(_checked_pieces(response.aiter_bytes(), check), response.aclose)
    return httpx2.Response(response.status_code, headers=headers, stream=body)


def transport_error(error: StreamError) -> httpx2.TransportError:
    is_timeout = error.reason in ("idle", "open_timeout")
    return (httpx2.ReadTimeout if is_timeout else httpx2.ReadError)(str(error))


async def _checked_pieces(pieces: AsyncIterator[bytes], check: BodyCheck) -> AsyncIterator[bytes]:
    async for piece in pieces:
        yield piece[: check.push(piece)]
        _raise_if_failed(check)
    check.end()
    _raise_if_failed(check)


def _raise_if_failed(check: BodyCheck) -> None:
    why, sent = check.halt()
    if why not in ("", "finished"):
        error = ErrorFactory("").stream_error(body_failure(why, sent, check.has_events), None)
        raise transport_error(error) from error
