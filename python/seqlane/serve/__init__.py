"""Write a provider sidecar as an async generator."""

import asyncio
import inspect
import os
from collections.abc import Callable
from typing import Any, TypeVar

from .._values.checks import check_not_blank
from .._values.messages import Descriptor
from .._values.refs import check_plugin_id, plugin_ref
from .._wire.protocol import PLUGIN_NAME_VARIABLE
from ._reply import Handler
from ._session import Session
from ._stdio import claim_stdio

__all__ = ["Server"]

_H = TypeVar("_H", bound=Handler)


class Server:
    """A sidecar. `name` is its plugin id too, unless the host installs it under another."""

    def __init__(self, name: str, version: str) -> None:
        check_plugin_id(name)
        check_not_blank("version", version)
        self._name = name
        self._version = version
        self._plugin_id = os.environ.get(PLUGIN_NAME_VARIABLE) or name
        self._providers: dict[str, tuple[Descriptor, Handler]] = {}

    def provider(self, name: str, **fields: Any) -> Callable[[_H], _H]:
        """Serve `plugin/<id>/<name>` with an async generator that yields `str` or `Chunk`.

        `fields` are those of `Descriptor`; `model` defaults to the last part of `name`. Raising
        `StreamInterruptedError` interrupts the reply, and any other exception fails it.
        """
        check_not_blank("name", name)
        fields.setdefault("model", name.rpartition("/")[2])
        descriptor = Descriptor(ref=plugin_ref(self._plugin_id, name), **fields)

        def register(handler: _H) -> _H:
            if not callable(handler) or inspect.iscoroutinefunction(handler):
                raise TypeError(f"provider {name!r} must be an async generator: use `yield`")
            if descriptor.ref in self._providers:
                raise ValueError(f"provider {name!r} is already registered")
            self._providers[descriptor.ref] = (descriptor, handler)
            return handler

        return register

    def run(self) -> None:
        """Serve on stdin and stdout until the host leaves. From here on, `print` goes to stderr."""

        async def serve() -> None:
            await Session(self._name, self._version, self._providers, stdin, stdout).run()

        stdin, stdout = claim_stdio()
        asyncio.run(serve())
