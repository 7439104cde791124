"""Opening a stream on whichever client serves a ref now."""

import functools
from collections.abc import Callable, Coroutine, Generator
from typing import Any

from .._connection.adapter import ClientTarget
from .._connection.client import Client
from .._connection.connection import Connection
from .._connection.sidecar import Sidecar
from .._connection.target import Call, Unsent, not_running
from .._redaction import Errors
from .._streams.stream import Stream
from .._values import Descriptor, Request
from .._values.checks import check_number, check_type
from .base_pool import BasePool, members_of
from .retries import open_until_ready


class Provider:
    """One model of one plugin, from `Resolver.resolve`."""

    def __init__(
        self,
        plugin_id: str,
        descriptor: Descriptor,
        effort: str,
        find_client: Callable[[str], Client | BasePool | None],
    ) -> None:
        self._plugin_id = plugin_id
        self._descriptor = descriptor
        self._effort = effort
        self._find_client = find_client

    @property
    def ref(self) -> str:
        return self._descriptor.ref

    @property
    def descriptor(self) -> Descriptor:
        return self._descriptor

    @property
    def requires_tool_call_reasoning(self) -> bool:
        return self._descriptor.tool_call_reasoning

    @property
    def requires_reasoning_round_trip(self) -> bool:
        return self._descriptor.reasoning_round_trip

    @property
    def warn_on_missing_tool_call_reasoning(self) -> bool:
        return self._descriptor.warn_on_missing_tool_call_reasoning

    @property
    def warning_identity(self) -> str:
        """A key for giving that warning once for each plugin, ref and effort."""
        return f"{self._plugin_id}|{self.ref}|{self._effort}"

    def stream(
        self,
        request: Request,
        *,
        stream_id: str | None = None,
        retries: int = 0,
        first_chunk_timeout: float | None = None,
    ) -> "Opening":
        """Open a stream: use the result in `async with`, or await it.

        Cancelling the open cancels the stream. With `retries` or `first_chunk_timeout` the open
        lasts until the first chunk, and a retryable error before that is tried again.
        """
        check_type("request", request, Request)
        descriptor = self._descriptor
        call = Call(
            request, descriptor.ref, descriptor.model, self._effort, stream_id, first_chunk_timeout
        )
        if retries == 0 and first_chunk_timeout is None:
            return Opening(self._open_once(call))
        _check_retry_arguments(call, retries)
        return Opening(open_until_ready(functools.partial(self._open, []), call, retries))

    def __repr__(self) -> str:
        return f"<Provider {self.ref}>"

    async def _open_once(self, call: Call) -> Stream:
        try:
            return await self._open([], call)
        except Unsent as unsent:
            error = unsent.error
        try:
            raise error
        finally:
            del error

    def _open(self, used: list[Connection], call: Call) -> Coroutine[Any, Any, Stream]:
        if (client := self._find_client(self._plugin_id)) is None:
            raise not_running(Errors(self._plugin_id), call)
        if isinstance(client, Sidecar) and client.connection is not None:
            return client.connection.open(call)
        if isinstance(client, BasePool):
            return members_of(client).open(call, used)
        return ClientTarget(client).open(call)


def _check_retry_arguments(call: Call, retries: int) -> None:
    check_number("retries", check_type("retries", retries, int))
    if retries and call.stream_id is not None:
        raise ValueError("each retry needs a new stream id, so stream_id cannot go with retries")
    timeout = call.first_chunk_timeout
    if timeout is not None and not check_number("first_chunk_timeout", timeout):
        raise ValueError("first_chunk_timeout must be above zero")


class Opening(Coroutine[Any, Any, Stream]):
    """An open that has not run yet: a context manager and, for `create_task`, a coroutine."""

    __slots__ = ("_open", "_stream")

    def __init__(self, open: Coroutine[Any, Any, Stream]) -> None:
        self._open = open

    def send(self, value: Any) -> Any:
        return self._open.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._open.throw(*exception)

    def close(self) -> None:
        self._open.close()

    def __await__(self) -> Generator[Any, Any, Stream]:
        return self._open.__await__()

    async def __aenter__(self) -> Stream:
        self._stream = await self._open
        return self._stream

    async def __aexit__(self, *exc_info: object) -> None:
        self._stream.cancel()
