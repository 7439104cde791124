"""The public face of a store."""

import asyncio
import hashlib
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from typing import Self

from .._core import Chunk, Opening, ParsedCursor
from .._errors import BadRequestError, ErrorFactory, StreamError
from .._stream import Stream
from .._values import Limits, Reply
from .._values.checks import check_number, check_seconds, check_str, check_type
from .._values.limits import DEFAULT_LIMITS
from .failures import errors_hiding
from .local import LocalStore

_MAX_KEY_CHARS = 256

_Chunks = AsyncIterable[str | Chunk]


class ReplyStore:
    """Runs replies to their end, read or not, and keeps each for `keep` seconds more.

    This one keeps them in the process. Use it in `async with`, for as long as the app runs.
    """

    def __init__(
        self, *, keep: float = 300.0, limits: Limits = DEFAULT_LIMITS, secrets: Iterable[str] = ()
    ) -> None:
        check_seconds("keep", check_number("keep", keep))
        self._keep = keep
        self._limits: Limits = check_type("limits", limits, Limits)
        self._errors: ErrorFactory = errors_hiding(secrets)
        self._keeper: LocalStore | None = None

    async def start(
        self,
        id: str,
        source: Callable[[], _Chunks | Awaitable[_Chunks | Awaitable[_Chunks]]],
        *,
        owner: str,
        on_end: Callable[[Reply, StreamError | None], Awaitable[object]] | None = None,
    ) -> bool:
        """Run `source()` unless this reply was started before; return whether this call did.

        `on_end(reply, error)` is awaited once, before any reader sees the end.
        """
        name = _name_of(id, owner)
        if not callable(source):
            raise TypeError("source must be a function, such as `lambda: chat.stream(body)`")
        if on_end is not None and not callable(on_end):
            raise TypeError("on_end must be a function or None")
        return await self._current().start(name, id, source, on_end)

    def attach(self, id: str, *, owner: str, after: str | None = None) -> Opening:
        """Open a stream of the chunks `after` a `Stream.cursor`, or else of all of them."""
        return Opening(self._attach(id, owner, after))

    async def cancel(self, id: str, *, owner: str) -> bool:
        """Stop the reply's source; return whether it was running."""
        return await self._current().cancel(_name_of(id, owner))

    async def delete(self, id: str, *, owner: str) -> None:
        """Cancel the reply, and erase what is kept of it."""
        await self._current().delete(_name_of(id, owner))

    async def drain(self, timeout: float | None = None) -> bool:
        """Refuse new starts and wait for this process's replies; return whether all finished."""
        if timeout is not None:
            check_number("timeout", timeout)
        return await self._current().drain(timeout)

    async def aclose(self) -> None:
        """End this process's unfinished replies as `disconnected`. Safe to repeat."""
        await self._current().aclose()

    async def __aenter__(self) -> Self:
        # An app's lifespan can run again, as it does in the app's tests.
        if self._keeper is not None and self._keeper.is_closed:
            self._keeper = None
        self._current()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def _attach(self, id: str, owner: str, after: str | None) -> Stream:
        """Ids and cursors come from a request, so it is the open that refuses bad ones."""
        name = _name_of(id, owner)
        try:
            place = ParsedCursor(after) if after is not None and check_str("after", after) else None
        except ValueError as error:
            raise BadRequestError(str(error)) from None
        return await self._current().attach(name, place)

    def _current(self) -> LocalStore:
        """It is made at first use, as a store is often made before there is a loop."""
        keeper = self._keeper
        if keeper is None or (keeper.loop.is_closed() and not keeper.is_closed):
            keeper = self._keeper = self._new_keeper()
        elif keeper.loop is not asyncio.get_running_loop() and not keeper.is_closed:
            raise RuntimeError("this store is in use on another event loop")
        return keeper

    def _new_keeper(self) -> LocalStore:
        return LocalStore(self._keep, self._limits, self._errors)


def _name_of(id: str, owner: str) -> str:
    """A digest, so that no id or owner can pass for another, or mean anything to Redis."""
    for label, text in (("id", id), ("owner", owner)):
        if not 0 < len(check_str(label, text)) <= _MAX_KEY_CHARS:
            # An id comes from a client, and an owner from the app.
            error_class = BadRequestError if label == "id" else ValueError
            raise error_class(f"{label} must have from 1 to {_MAX_KEY_CHARS} characters")
    key = ":".join([str(len(owner)), owner, id]).encode(errors="surrogatepass")
    return hashlib.sha256(key).hexdigest()[:32]
