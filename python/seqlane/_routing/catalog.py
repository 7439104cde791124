"""The cache of what one client or connection lists in its catalog."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context

from .._host.connection import CATALOG_TIMEOUT
from .._log import log
from .._router.waits import Deadline
from .._values import Descriptor


class CatalogCache:
    """The last answer of `ask()`. Concurrent callers share one fetch, and a failure is only logged.

    `on_fetched` is called after each fetch, whether or not it succeeded.
    """

    def __init__(
        self,
        plugin_id: str,
        ask: Callable[[], Awaitable[Sequence[Descriptor]]],
        on_fetched: Callable[[], object],
    ) -> None:
        # `None` until a fetch has succeeded.
        self.listed: Sequence[Descriptor] | None = None
        self._plugin_id = plugin_id
        self._ask = ask
        self._on_fetched = on_fetched
        self._task: asyncio.Task[None] | None = None

    @property
    def is_fetching(self) -> bool:
        return self._task is not None and not self._task.get_loop().is_closed()

    @property
    def is_awaited(self) -> bool:
        """Whether the first answer is on its way."""
        return self.listed is None and self.is_fetching

    def fetch(self) -> None:
        """Ask for the catalog in the background, unless that is under way."""
        if not self.is_fetching:
            task = self._task = asyncio.create_task(self._ask_once(), context=Context())
            # A user's client may never answer, and may even ignore being cancelled.
            deadline = Deadline(CATALOG_TIMEOUT, lambda: self._give_up(task))
            task.add_done_callback(lambda _: deadline.cancel())
            task.add_done_callback(self._finish)

    async def _ask_once(self) -> None:
        try:
            self.listed = list(await self._ask())
        except Exception as error:
            # The message may quote the peer, so only the reason or the class is logged.
            self._warn(getattr(error, "reason", None) or type(error).__name__)

    def _give_up(self, task: asyncio.Task[None]) -> None:
        self._warn("no answer in time")
        task.cancel()
        self._finish(task)

    def _finish(self, task: asyncio.Task[None]) -> None:
        if self._task is task:
            self._task = None
            self._on_fetched()

    def _warn(self, cause: str) -> None:
        log.warning("no catalog from plugin %r: %s", self._plugin_id, cause)
