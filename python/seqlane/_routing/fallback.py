"""Several providers or endpoints, in order of preference."""

from collections.abc import Iterable, Mapping
from typing import Any

from .._core import Opening
from .._values.checks import check_items, check_number
from .breaker import COOLDOWN, CircuitBreaker
from .choice import Routed, check_retries


class Fallback(Routed):
    """Gives the reply of the first of `targets` that has a chunk to give.

    They are `Provider`s, or `Endpoint`s of one dialect, and are never closed here. One that keeps
    failing rests for `cooldown` seconds, and meanwhile goes last.
    """

    def __init__(self, targets: Iterable[object], *, cooldown: float = COOLDOWN) -> None:
        checked: tuple[Routed, ...] = check_items("targets", targets, _check_target)
        if not checked:
            raise ValueError("targets must not be empty")
        check_number("cooldown", cooldown)
        super().__init__({key: CircuitBreaker(cooldown) for each in checked for key in each.routes})
        if len({route.dialect for route in self.routes}) > 1:
            raise ValueError("targets must all be providers, or all endpoints of one dialect")
        self._open = next(iter(self.routes)).open

    def stream(
        self,
        request: Any,
        *,
        retries: int = 0,
        first_chunk_timeout: float | None = None,
        headers: Mapping[str, str] | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> Opening:
        """Open a stream, as the targets' own `stream` does. The open lasts until the first chunk.

        Each target is tried once, and `retries` are further attempts. `headers` and `metadata` are
        for endpoints. A key in `headers` goes only to those that have the first one's origin.
        """
        check_retries(retries, first_chunk_timeout)
        return self._open(
            self.routes, request, retries, first_chunk_timeout, True, headers, metadata
        )

    def __repr__(self) -> str:
        return f"<Fallback {', '.join(route.ref for route in self.routes)}>"


def _check_target(name: str, target: object) -> object:
    if not isinstance(target, Routed) or isinstance(target, Fallback):
        raise TypeError(f"{name} must be a Provider or an Endpoint, not {type(target).__name__}")
    return target
