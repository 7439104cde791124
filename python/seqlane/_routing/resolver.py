"""From a ref to a provider, across plugins and the host's own providers."""

import asyncio
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from .._errors import ErrorFactory, ProviderConflictError, SeqlaneError, UnknownProviderError
from .._host.client import Client
from .._host.target import not_running
from .._router.call import Call
from .._stream import Stream
from .._values import Descriptor
from .._values.checks import check_type
from .._values.refs import check_plugin_id, plugin_of
from .base_pool import BasePool
from .choice import Candidate
from .plugin import LonePlugin, PoolPlugin
from .provider import Provider


class BaseResolver(Protocol):
    """A host's own resolver, which `Resolver` asks for the refs outside `plugin/…`."""

    def resolve(self, ref: str, *, effort: str | None = None) -> Any: ...

    async def catalog(self) -> Sequence[Descriptor]: ...


class Resolver:
    """Finds providers by ref.

    `base` serves the refs outside `plugin/…`. `claims` maps a ref that `base` also lists to the
    plugin that may take it over.
    """

    def __init__(
        self,
        clients: Iterable[Client | BasePool] = (),
        *,
        base: BaseResolver | None = None,
        claims: Mapping[str, str] | None = None,
    ) -> None:
        self._base = base
        self._claims = dict(claims or {})
        self._base_refs: set[str] = set()
        self._plugins: dict[str, LonePlugin | PoolPlugin] = {}
        for client in clients:
            if self.add(client) is not None:
                raise ValueError(f"two clients have the plugin id {client.plugin_id!r}")

    def add(self, client: Client | BasePool) -> Client | BasePool | None:
        """Send new streams of this plugin id to `client`. Return the one it replaces, unclosed."""
        if not isinstance(client, BasePool):
            _check_client(client)
        check_plugin_id(client.plugin_id)
        replaced = self._plugins.get(client.plugin_id)
        plugin = PoolPlugin(client) if isinstance(client, BasePool) else LonePlugin(client)
        self._plugins[client.plugin_id] = plugin
        return replaced.client if replaced else None

    def remove(self, plugin_id: str) -> Client | BasePool | None:
        """Forget a plugin. Return its client, unclosed, if it had one."""
        plugin = self._plugins.pop(plugin_id, None)
        return plugin.client if plugin else None

    def resolve(self, ref: str, *, effort: str | None = None) -> Provider:
        """Find the provider with this ref, or else the first one under it.

        For a ref outside `plugin/…`, the result is whatever `base` returns.
        """
        ref = check_type("ref", ref, str).strip()
        if effort is not None:
            check_type("effort", effort, str)
        plugin_id = plugin_of(ref)
        if plugin_id is None and self._base is not None:
            provider: Provider = self._base.resolve(ref, effort=effort)
            return provider
        if plugin_id in self._plugins:
            known = self._plugins[plugin_id].known()
            matches = [each for each in known if each.ref == ref]
            matches += [each for each in known if each.ref.startswith(ref + "/")]
            if matches:
                self._check_claim(matches[0].ref, plugin_id)
                candidates = functools.partial(self._candidates, plugin_id, matches[0].ref)
                return Provider(plugin_id, matches[0], effort or "", candidates)
        refs = sorted({each.ref for plugin in self._plugins.values() for each in plugin.known()})
        message = f"unknown provider {ref!r}; known: {', '.join(refs) or 'none'}"
        raise self._redact(UnknownProviderError(message))

    async def catalog(self) -> list[Descriptor]:
        """The host's providers, then each plugin's. A plugin that cannot answer is left out."""
        own = list(await self._base.catalog()) if self._base is not None else []
        self._base_refs = {each.ref for each in own}
        # The host's entries under `plugin/…` could never resolve to it.
        merged = {each.ref: each for each in own if plugin_of(each.ref) is None}
        plugins = dict(self._plugins)
        catalogs = await asyncio.gather(*(plugin.catalog() for plugin in plugins.values()))
        for (plugin_id, plugin), catalog in zip(plugins.items(), catalogs, strict=True):
            if self._plugins.get(plugin_id) is not plugin:  # Replaced while it was being asked.
                return await self.catalog()
            for descriptor in catalog:
                self._check_claim(descriptor.ref, plugin_id)
                merged.setdefault(descriptor.ref, descriptor)
        return list(merged.values())

    def _candidates(self, plugin_id: str, ref: str) -> Sequence[Candidate]:
        plugin = self._plugins.get(plugin_id)
        return plugin.candidates(ref) if plugin else _removed(plugin_id)

    def _redact(self, error: SeqlaneError) -> SeqlaneError:
        for errors in [each.errors for each in self._plugins.values()] or [ErrorFactory("")]:
            errors.redact(error)
        return error

    def _check_claim(self, ref: str, plugin_id: str) -> None:
        if ref in self._base_refs and self._claims.get(ref) != plugin_id:
            message = (
                f"both the host and plugin {plugin_id} offer {ref!r}; "
                f"pass claims={{{ref!r}: {plugin_id!r}}} to let the plugin have it"
            )
            raise self._redact(ProviderConflictError(message))


class _Removed:
    """The `Target` of a plugin that a resolver no longer has."""

    is_closed = False

    def __init__(self, plugin_id: str) -> None:
        self._errors = ErrorFactory(plugin_id)

    async def open(self, call: Call) -> Stream:
        raise not_running(self._errors, call)


@functools.lru_cache
def _removed(plugin_id: str) -> Sequence[Candidate]:
    """The candidates for a removed plugin.

    They are cached, so that a retry sees a target that it has tried, and backs off.
    """
    return [Candidate(_Removed(plugin_id))]


def _check_client(client: object) -> None:
    if missing := [name for name in vars(Client) if name[0] != "_" and not hasattr(client, name)]:
        raise TypeError(f"{type(client).__name__} is not a Client: it lacks {', '.join(missing)}")
