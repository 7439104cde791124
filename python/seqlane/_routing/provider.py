"""A plugin's model, whose streams open on whichever client serves its ref at the time."""

from collections.abc import Callable, Sequence
from typing import Any

from .._core import Opening
from .._router.call import Call
from .._values import Descriptor, Request
from .._values.checks import check_type
from .choice import Candidate, Route, Routed, Routes, check_retries, open_stream


class Provider(Routed):
    """One model of one plugin, from `Resolver.resolve`."""

    def __init__(
        self,
        plugin_id: str,
        descriptor: Descriptor,
        effort: str,
        candidates: Callable[[], Sequence[Candidate]],
    ) -> None:
        self._plugin_id = plugin_id
        self._descriptor = descriptor
        self._effort = effort
        super().__init__({Route(candidates, _open, descriptor.ref, descriptor.model, effort): None})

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
    ) -> Opening:
        """Open a stream: use the result in `async with`, or await it.

        Cancelling the open cancels the stream. With `retries` or `first_chunk_timeout` the open
        lasts until the first chunk, and a retryable error before that is tried again.
        """
        check_type("request", request, Request)
        call = Call(request, request.metadata, first_chunk_timeout, stream_id)
        if retries == 0 and first_chunk_timeout is None:
            return Opening(open_stream(self.routes, call, 1, False))
        check_retries(retries, first_chunk_timeout)
        if retries and stream_id is not None:
            raise ValueError("stream_id cannot go with retries, as each is a stream of its own")
        return Opening(open_stream(self.routes, call, 1 + retries, True))

    def __repr__(self) -> str:
        return f"<Provider {self.ref}>"


def _open(
    routes: Routes,
    request: Any,
    retries: int,
    first_chunk_timeout: float | None,
    until_first_chunk: bool,
    headers: object,
    metadata: object,
) -> Opening:
    """The opening of a call to `routes`, which are providers."""
    if headers is not None or metadata is not None:
        given = "metadata" if headers is None else "headers"
        raise TypeError(f"only an Endpoint takes {given}; a Request has its own metadata")
    call = Call(check_type("request", request, Request), request.metadata, first_chunk_timeout)
    return Opening(open_stream(routes, call, len(routes) + retries, until_first_chunk))
