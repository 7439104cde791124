"""`ReplyStore`, which checks its callers' arguments and leaves the work to a `LocalStore`."""

import asyncio
import functools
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
from .local import LocalStore, pauses, unknown
from .producer import StartCall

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
        self._opened: LocalStore | None = None

    async def start(
        self,
        id: str,
        source: Callable[[], _Chunks | Awaitable[_Chunks | Awaitable[_Chunks]]],
        *,
        owner: str,
        conversation: str | None = None,
        on_end: Callable[[Reply, StreamError | None], Awaitable[object]] | None = None,
    ) -> bool:
        """Run `source()` unless this reply was started before; return whether this call did.

        One reply runs in a `conversation` at a time: another id raises `busy`, with status 409.
        `on_end(reply, error)` is awaited once, before any reader sees the end.
        """
        name, held = _name_of("id", id, owner), None
        if conversation is not None:
            held = _name_of("conversation", conversation, owner), id.encode(errors="surrogatepass")
        if not callable(source):
            raise TypeError("source must be a function, such as `lambda: chat.stream(body)`")
        if on_end is not None and not callable(on_end):
            raise TypeError("on_end must be a function or None")
        return await self._current().start(StartCall(name, id, held, source, on_end))

    def attach(
        self, id: str, *, owner: str, after: str | None = None, wait: float = 0.0
    ) -> Opening:
        """Open a stream of the chunks `after` a `Stream.cursor`, or else of all of them.

        An unknown id is waited for, for up to `wait` seconds.
        """
        check_number("wait", wait)
        return Opening(self._attach(id, owner, after, wait), is_resumed=bool(after))

    async def running(self, conversation: str, *, owner: str) -> str | None:
        """The id of the reply that is running in a conversation, or `None`."""
        id = await self._current().running(_name_of("conversation", conversation, owner))
        return None if id is None else id.decode(errors="surrogatepass")

    async def cancel(self, id: str, *, owner: str) -> bool:
        """Stop the reply, and wait until `on_end` has run; return whether it was running.

        If the id is unknown, a `start` of it in the next 30 s is cancelled.
        """
        return await self._current().cancel(_name_of("id", id, owner))

    async def delete(self, id: str, *, owner: str) -> None:
        """Cancel the reply, wait until `on_end` has run, and erase what is kept of it."""
        await self._current().delete(_name_of("id", id, owner))

    async def drain(self, timeout: float | None = None) -> bool:
        """Refuse new starts and wait for this process's replies; return whether all finished."""
        if timeout is not None:
            check_number("timeout", timeout)
        return await self._current().drain(timeout)

    async def aclose(self) -> None:
        """End this process's unfinished replies as `disconnected`. It is safe to repeat."""
        await self._current().aclose()

    async def __aenter__(self) -> Self:
        # An app's lifespan can run again, as it does in the app's tests.
        if self._opened is not None and self._opened.is_closed:
            self._opened = None
        self._current()
        return self

    async def __aexit__(self, error_class: object, *_: object) -> None:
        try:
            if error_class is None and not self._current().is_closed:
                await self.drain(self._limits.shutdown_timeout)
        finally:
            await self.aclose()

    async def _attach(self, id: str, owner: str, after: str | None, wait: float) -> Stream:
        """Ids and cursors come from a request, so it is the open that refuses bad ones."""
        name, store = _name_of("id", id, owner), self._current()
        try:
            cursor = (
                ParsedCursor(after) if after is not None and check_str("after", after) else None
            )
        except ValueError as error:
            raise BadRequestError(str(error)) from None
        if (stream := await store.attach(name, cursor)) is not None:
            return stream
        for pause in pauses(wait):
            await asyncio.sleep(pause)
            if (stream := await store.attach(name, cursor)) is not None:
                return stream
        raise unknown()

    def _current(self) -> LocalStore:
        """The store's state, which is made at first use: there may be no loop before that."""
        opened = self._opened
        if opened is None or (opened.loop.is_closed() and not opened.is_closed):
            opened = self._opened = self._open()
        elif opened.loop is not asyncio.get_running_loop() and not opened.is_closed:
            raise RuntimeError("this store is in use on another event loop")
        return opened

    def _open(self) -> LocalStore:
        return LocalStore(self._keep, self._limits, self._errors)


def _name_of(label: str, id: str, owner: str) -> str:
    """A digest of the owner, and one of the owner with the id.

    With digests, no id or owner can pass for another, or mean anything to Redis.
    """
    if not 0 < len(check_str(label, id)) <= _MAX_KEY_CHARS:
        raise BadRequestError(f"{label} must have from 1 to {_MAX_KEY_CHARS} characters")
    return (
        _owner_digest(check_str("owner", owner))
        + _digest(":".join([str(len(owner)), owner, id]))[:32]
    )


@functools.lru_cache(maxsize=1024)
def _owner_digest(owner: str) -> str:
    # An owner comes from the app, so a bad one is not the client's fault.
    if not 0 < len(owner) <= _MAX_KEY_CHARS:
        raise ValueError(f"owner must have from 1 to {_MAX_KEY_CHARS} characters")
    return _digest(owner)[:16]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
