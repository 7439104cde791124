"""One way of reading a stream, with an async generator's methods."""

from typing import Any

from .._core import Reads


class View(Reads):
    """Closing a view ends that iterator alone. The stream goes on until it is cancelled."""

    __slots__ = ()

    async def asend(self, value: None) -> Any:
        return await self.__anext__()

    async def athrow(self, *exception: Any) -> Any:
        self._close()
        self.__anext__().throw(*exception)

    async def aclose(self) -> None:
        self._close()
