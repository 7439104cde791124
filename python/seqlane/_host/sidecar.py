"""A sidecar's life: start, serve, drain, close."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from .._core import MAX_INT
from .._log import log
from .._redaction import secrets_in
from .._streams.router import Router
from .._values.checks import check_items, check_number, check_str, check_type
from .._values.errors import SidecarError
from .._values.limits import DEFAULT_LIMITS, Limits
from .._values.messages import Descriptor, OpenParams
from .._values.refs import check_plugin_id
from .._values.stats import Summary
from .._wire import protocol
from .._wire.handshake import declared_providers, initialize_params, listed_providers
from .connection import Connection

_Path = str | os.PathLike[str]

_CATALOG_TIMEOUT = 10.0


class Sidecar:
    """A provider plugin in a child process. Use `async with`, or `start` and `aclose`.

    `env` adds to the host's environment, or with `inherit_env=False` is all of it. The values in
    `secrets`, and those of secret-named variables, are masked in every diagnostic.
    """

    def __init__(
        self,
        plugin_id: str,
        argv: Sequence[_Path],
        *,
        env: Mapping[str, str] | None = None,
        inherit_env: bool = True,
        cwd: _Path | None = None,
        limits: Limits = DEFAULT_LIMITS,
        secrets: Iterable[str] = (),
        on_done: Callable[[Summary], object] | None = None,
        protocol_version: int = 2,
    ) -> None:
        if os.name != "posix":
            raise SidecarError("Sidecar needs a POSIX system; use a Router with your own transport")
        check_plugin_id(plugin_id)
        self._argv = check_items("argv", argv, lambda _, argument: os.fsdecode(argument))
        if not self._argv:
            raise ValueError("argv must name a program")
        if type(protocol_version) is not int or protocol_version not in protocol.VERSIONS:
            raise ValueError(f"protocol_version must be one of {protocol.VERSIONS}")
        self._env = dict(os.environ) if inherit_env else {}
        for name, value in check_type("env", {} if env is None else env, Mapping).items():
            self._env[check_str("a name in env", name)] = check_str(f"env[{name!r}]", value)
        self._env[protocol.PLUGIN_NAME_VARIABLE] = plugin_id
        self._cwd = None if cwd is None else os.fsdecode(cwd)
        self._version = protocol_version
        secrets = [*check_items("secrets", secrets, check_str), *secrets_in(self._env)]
        self._router = Router(plugin_id, limits=limits, secrets=secrets, on_done=on_done)
        self._connection: Connection | None = None
        self._providers: tuple[Descriptor, ...] | None = None

    @classmethod
    def from_manifest(cls, path: _Path, **options: Any) -> Self:
        """The sidecar of a Reasonix plugin folder, or of its `reasonix-plugin.json`; not started.

        `options` are the constructor's keywords. The manifest's variables win over `env`.
        """
        from .manifest import load_manifest

        manifest = load_manifest(path)
        options["env"] = {**(options.get("env") or {}), **manifest.env}
        options.setdefault("protocol_version", manifest.protocol_version)
        return cls(manifest.name, manifest.argv, **options)

    @property
    def plugin_id(self) -> str:
        return self._router.plugin_id

    @property
    def providers(self) -> tuple[Descriptor, ...]:
        """The providers declared in the handshake."""
        return self._providers or ()

    @property
    def router(self) -> Router:
        return self._router

    @property
    def alive(self) -> bool:
        """Whether the handshake has succeeded, and the connection is neither lost nor closed."""
        return self._providers is not None and self._router.connected and not self._inherited

    @property
    def pid(self) -> int | None:
        return self._connection.process.pid if self._connection else None

    @property
    def returncode(self) -> int | None:
        """The exit code, or minus the signal; `None` until the child has exited."""
        return self._connection.process.returncode if self._connection else None

    @property
    def stderr_tail(self) -> str:
        """The last 16 KiB of the child's stderr, redacted."""
        return self._connection.stderr.text() if self._connection else ""

    async def start(self) -> Self:
        """Spawn the child and shake hands. If that fails or is cancelled, no child is left."""
        if self._connection is not None or not self._router.connected:
            raise RuntimeError("a Sidecar starts once; make a new one")
        connection = self._spawn()
        try:
            failure = await self._shake_hands(connection)
            if failure is not None:
                connection.process.kill()
                await connection.process.gone.wait()
                raise failure
        except BaseException:
            connection.process.kill_and_reap()
            raise
        log.info("sidecar %r started as pid %d", self.plugin_id, connection.process.pid)
        return self

    async def catalog(self) -> list[Descriptor]:
        """Ask the sidecar for its providers. `Resolver.catalog` caches this."""
        result = await self._started().call(protocol.CATALOG, {}, _CATALOG_TIMEOUT)
        return list(listed_providers(result, self.plugin_id))

    async def open(self, params: OpenParams) -> bool:
        """Send an open for a registered stream. Hosts call `Provider.stream`, which calls this."""
        return await self._started().open(params)

    async def drain(self, timeout: float | None = None) -> bool:
        """Refuse new opens and wait for the unfinished streams; return whether all finished."""
        connection = self._started()
        if timeout is not None:
            check_number("timeout", timeout)
        connection.draining = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._router.active:
                    connection.no_streams.clear()
                    await connection.no_streams.wait()
        return not self._router.active

    async def wait(self) -> int | None:
        """Wait until the child is gone, and return `returncode`."""
        await self._started().process.gone.wait()
        return self.returncode

    async def aclose(self) -> None:
        """Interrupt unfinished streams, ask the child to stop, and make sure that it does.

        It takes a bounded time. If it is cancelled, the child is killed and reaped at once.
        """
        connection = self._connection
        if connection is None:
            self._router.disconnect(f"sidecar {self.plugin_id} was closed")
        elif not self._inherited:
            try:
                if not connection.closing:
                    await self._shut_down(connection)
                await connection.process.gone.wait()
            finally:
                connection.process.kill_and_reap()

    async def __aenter__(self) -> Self:
        return self if self.alive else await self.start()

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<Sidecar {self.plugin_id} pid={self.pid} alive={self.alive}>"

    @property
    def _inherited(self) -> bool:
        return self._connection is not None and self._connection.process.inherited

    def _started(self) -> Connection:
        if self._connection is None:
            raise RuntimeError("the sidecar has not been started")
        if self._inherited:
            raise RuntimeError("this sidecar belongs to the parent process; start a new one")
        return self._connection

    def _spawn(self) -> Connection:
        try:
            self._connection = Connection(self._router, self._argv, self._env, self._cwd)
            return self._connection
        except OSError as error:
            fault = f"{error.strerror}: {error.filename or self._argv[0]}"
        # Raised out here so that the unredacted error is not left behind as its context.
        message = self._router._redactor.line(f"sidecar {self.plugin_id} cannot start: {fault}")
        self._router._disconnect(message)
        raise SidecarError(message)

    async def _shake_hands(self, connection: Connection) -> SidecarError | None:
        workspace = os.path.abspath(self._cwd or os.curdir)
        params = initialize_params(self._version, workspace)
        timeout = self._router.limits.start_timeout
        call = connection.rpc.start(protocol.INITIALIZE, params, timeout)
        try:
            result = await connection.rpc.result(call)
            self._providers = declared_providers(result, self._version, self.plugin_id)
        except SidecarError as error:
            if error is call.error and connection.process.gone.is_set():
                return error  # It already tells how the child ended and what it printed.
            message = self._router._redactor.line(str(error))
            if call.expired:
                message += " (Limits.start_timeout)"
            return SidecarError(message + connection.evidence(), reason=error.reason)
        connection.noise = None
        connection.notify(protocol.INITIALIZED)
        return None

    async def _shut_down(self, connection: Connection) -> None:
        connection.closing = True
        connection.disconnect(f"sidecar {self.plugin_id} was closed")
        timeout = self._router.limits.shutdown_timeout
        params = {"timeoutMillis": int(min(timeout * 1000, MAX_INT))}
        with contextlib.suppress(SidecarError):
            await connection.call(protocol.SHUTDOWN, params, timeout)
        connection.process.stop()
