"""An in-process `Client` for testing a host without a sidecar."""

import random
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from ._core import Chunk
from ._errors import (
    ProviderFailedError,
    SidecarError,
    StreamError,
    StreamInterruptedError,
    failure_of,
)
from ._router.router import Router
from ._values import Descriptor, OpenParams
from ._values.checks import check_items, check_type
from ._values.limits import DEFAULT_LIMITS, Limits
from ._values.refs import check_plugin_id, plugin_of, plugin_ref
from ._values.stats import Summary

__all__ = ["FakeClient"]

_Piece = str | Chunk


class FakeClient:
    """A `Client` whose replies are scripted. Each open plays the next script through a `Router`.

    `providers` are names such as `fake/x`, or descriptors. `opens` and `cancels` record what the
    host asked for.
    """

    accepts_options = True

    def __init__(
        self,
        plugin_id: str,
        providers: Iterable[str | Descriptor],
        *,
        limits: Limits = DEFAULT_LIMITS,
        secrets: Iterable[str] = (),
        on_done: Callable[[Summary], object] | None = None,
    ) -> None:
        check_plugin_id(plugin_id)
        self.plugin_id = plugin_id
        self.providers: Sequence[Descriptor] = check_items("providers", providers, self._describe)
        self.opens: list[OpenParams] = []
        self.cancels: list[str] = []
        self.router = Router(
            plugin_id,
            limits=limits,
            secrets=secrets,
            on_cancel=self.cancels.append,
            on_done=on_done,
        )
        self._scripts: deque[Callable[[str], bool]] = deque()

    @property
    def alive(self) -> bool:
        return self.router.connected

    def reply(
        self, *pieces: _Piece, order: Iterable[int] | None = None, shuffle: int | None = None
    ) -> None:
        """Script a reply with a clean end.

        `order` lists the seqs to send, from 1: repeat one for a repeat, leave one out for a gap.
        `shuffle` is a seed for mixing them within the router's window.
        """
        seqs = list(range(1, len(pieces) + 1) if order is None else order)
        if not all(1 <= seq <= len(pieces) for seq in seqs):
            raise ValueError(f"order must hold seqs from 1 to {len(pieces)}")
        if shuffle is not None:
            rng, window = random.Random(shuffle), self.router.limits.window
            seqs.sort(key=lambda seq: ((seq - 1) // window, rng.random()))
        self._script(pieces, self.router.route_end, seqs)

    def fail(
        self,
        message: str,
        *,
        after: Sequence[_Piece] = (),
        code: str = "",
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        """Script a reply that the provider ends with an error."""
        error = ProviderFailedError(
            message or "failed", code=code, status=status, retry_after=retry_after
        )
        self._script_error(error, after)

    def interrupt(
        self,
        message: str = "",
        *,
        after: Sequence[_Piece] = (),
        code: str = "",
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        """Script a reply that the provider cuts short."""
        error = StreamInterruptedError(message, code=code, status=status, retry_after=retry_after)
        self._script_error(error, after)

    def crash(self, detail: str = "crashed", *, after: Sequence[_Piece] = ()) -> None:
        """Script a reply in which the connection is lost. To lose it now: `router.disconnect()`."""
        self._script(after, lambda id, last_seq: self.router.disconnect(detail))

    def stall(self, *, after: Sequence[_Piece] = ()) -> None:
        """Script a reply that stays open, to be cancelled or carried on through `router`."""
        self._script(after, lambda id, last_seq: None)

    def decline(self) -> None:
        """Script an open that the provider declines."""
        self._scripts.append(lambda stream_id: False)

    def refuse(self, error: Exception) -> None:
        """Script an open that raises `error`, usually a `SidecarError`."""
        check_type("error", error, Exception)

        def play(stream_id: str) -> bool:
            raise error

        self._scripts.append(play)

    async def catalog(self) -> list[Descriptor]:
        if not self.alive:
            raise SidecarError(f"plugin {self.plugin_id} is disconnected")
        return list(self.providers)

    async def open(self, params: OpenParams) -> bool:
        self.opens.append(params)
        if not self._scripts:
            raise RuntimeError("this open has no script; call reply() or another script first")
        return self._scripts.popleft()(params.stream_id)

    def _describe(self, name: str, provider: str | Descriptor) -> Descriptor:
        if isinstance(provider, Descriptor):
            return provider
        is_ref = plugin_of(check_type(name, provider, str)) is not None
        ref = provider if is_ref else plugin_ref(self.plugin_id, provider)
        return Descriptor(ref=ref, model=provider.rpartition("/")[2])

    def _script_error(self, error: StreamError, after: Sequence[_Piece]) -> None:
        def end(stream_id: str, last_seq: int) -> None:
            self.router.table.route_end(stream_id, last_seq, failure_of(error))

        self._script(after, end)

    def _script(
        self,
        pieces: Sequence[_Piece],
        finish: Callable[[str, int], None],
        seqs: Sequence[int] | None = None,
    ) -> None:
        chunks = check_items("pieces", pieces, _to_chunk)

        def play(stream_id: str) -> bool:
            for seq in range(1, len(chunks) + 1) if seqs is None else seqs:
                self.router.route_chunk(stream_id, seq, chunks[seq - 1])
            finish(stream_id, len(chunks))
            return True

        self._scripts.append(play)


def _to_chunk(name: str, piece: _Piece) -> Chunk:
    return piece if isinstance(piece, Chunk) else Chunk("text", check_type(name, piece, str))
