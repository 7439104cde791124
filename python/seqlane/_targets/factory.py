"""The user's function that makes a pool's sidecars, and the checks on what it returns."""

import inspect
import weakref
from collections.abc import Callable

from .._connection.sidecar import Sidecar
from .._values.checks import check_type


class Factory:
    """Every sidecar that it makes is new, and has one plugin id: `plugin_id`, or the first's."""

    def __init__(self, function: Callable[[], Sidecar], plugin_id: str | None = None) -> None:
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise TypeError("factory must be a plain function that returns a Sidecar")
        self._function = function
        self._plugin_id = plugin_id
        self._made: weakref.WeakSet[Sidecar] = weakref.WeakSet()
        # Made only to learn the plugin id, and kept for the next call.
        self._spare: Sidecar | None = None

    @property
    def plugin_id(self) -> str:
        if self._plugin_id is None:
            self._spare = self.make()
            return self._spare.plugin_id
        return self._plugin_id

    def make(self) -> Sidecar:
        spare, self._spare = self._spare, None
        return spare or self._check(self._function())

    def _check(self, sidecar: Sidecar) -> Sidecar:
        check_type("the factory's result", sidecar, Sidecar)
        if sidecar.connection or not sidecar.router.connected or sidecar in self._made:
            raise ValueError("the factory must return a new Sidecar, and not start it")
        if self._plugin_id not in (None, sidecar.plugin_id):
            raise ValueError(
                f"the factory changed the plugin id from {self._plugin_id!r} "
                f"to {sidecar.plugin_id!r}"
            )
        self._plugin_id = sidecar.plugin_id
        self._made.add(sidecar)
        return sidecar
