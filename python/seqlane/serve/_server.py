"""The public face of a sidecar: its name, its providers and `run`."""

import inspect
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, TypeVar

from .._core import PLUGIN_NAME_VARIABLE
from .._values import Descriptor, Limits
from .._values.checks import check_not_blank, check_type
from .._values.limits import DEFAULT_LIMITS
from .._values.refs import check_plugin_id, plugin_ref
from ._process import LoopFactory, run_process
from ._push import PushHandler
from ._service import Handler, Offer, Service

_H = TypeVar("_H", bound=Handler)
_P = TypeVar("_P", bound=PushHandler)


class Server:
    """A sidecar. `name` is its plugin id too, unless the host installs it under another.

    `lifespan()` gives an async context manager. It is entered before the handshake is answered,
    and left after the last generator has been closed.
    """

    def __init__(
        self,
        name: str,
        version: str,
        *,
        limits: Limits = DEFAULT_LIMITS,
        lifespan: Callable[[], AbstractAsyncContextManager[object]] | None = None,
    ) -> None:
        check_plugin_id(name)
        check_not_blank("version", version)
        check_type("limits", limits, Limits)
        if lifespan is not None and not _gives_context_manager(lifespan):
            raise TypeError(
                "lifespan must be a function that gives an async context manager: "
                "use `@contextlib.asynccontextmanager`"
            )
        plugin_id = os.environ.get(PLUGIN_NAME_VARIABLE) or name
        # The service that a session serves, over any transport. It is for seqlane's own use.
        self.service = Service(name, version, plugin_id, limits, lifespan or nullcontext)

    def provider(self, name: str, **fields: Any) -> Callable[[_H], _H]:
        """Serve `plugin/<id>/<name>` with an async generator that yields `str` or `Chunk`.

        `fields` are those of `Descriptor`; `model` defaults to the last part of `name`. Raising
        `StreamInterruptedError` interrupts the reply, and any other exception fails it.
        """
        descriptor = self._describe(name, fields)

        def register(handler: _H) -> _H:
            if not callable(handler) or inspect.iscoroutinefunction(handler):
                raise TypeError(f"provider {name!r} must be an async generator: use `yield`")
            self._add(name, Offer(descriptor, handler, is_pushed=False))
            return handler

        return register

    def push_provider(self, name: str, **fields: Any) -> Callable[[_P], _P]:
        """Serve `plugin/<id>/<name>` with `async def reply(call, writer)`, which pushes its chunks.

        The arguments, errors and cancels are as for `provider`, and returning ends the reply. It
        suits an engine that makes a token for every stream in one step, as no task wakes for each.
        """
        descriptor = self._describe(name, fields)

        def register(handler: _P) -> _P:
            if not callable(handler) or inspect.isasyncgenfunction(handler):
                raise TypeError(f"provider {name!r} must be an `async def` with no `yield`")
            self._add(name, Offer(descriptor, handler, is_pushed=True))
            return handler

        return register

    def run(self, *, loop_factory: LoopFactory | None = None) -> None:
        """Serve on stdin and stdout until the host leaves, or SIGTERM, SIGINT or SIGHUP comes.

        From here on, `print` goes to stderr. The process ends soon after this returns.
        `loop_factory` makes the event loop, as `uvloop.new_event_loop` does.
        """
        run_process(self.service, loop_factory)

    def _describe(self, name: str, fields: dict[str, Any]) -> Descriptor:
        check_not_blank("name", name)
        fields.setdefault("model", name.rpartition("/")[2])
        return Descriptor(ref=plugin_ref(self.service.plugin_id, name), **fields)

    def _add(self, name: str, offer: Offer) -> None:
        if offer.descriptor.ref in self.service.providers:
            raise ValueError(f"provider {name!r} is already registered")
        self.service.providers[offer.descriptor.ref] = offer


def _gives_context_manager(lifespan: object) -> bool:
    is_bare = inspect.isasyncgenfunction(lifespan) or inspect.iscoroutinefunction(lifespan)
    return callable(lifespan) and not is_bare
