"""A connection to a child process, as its user sees it: start, serve, drain, close."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from .._core import PLUGIN_NAME_VARIABLE, PROTOCOL_VERSIONS
from .._errors import SidecarError
from .._log import log
from .._redaction import secrets_in
from .._router.router import Router
from .._transport import ChildTransport
from .._values import Descriptor, Limits, OpenParams, Summary
from .._values.checks import check_callback, check_items, check_number, check_str, check_type
from .._values.limits import DEFAULT_LIMITS
from .._values.refs import check_plugin_id
from .connection import Connection
from .handshake import Json
from .output import Output

_Path = str | os.PathLike[str]

_ROOMY_BUDGET_BYTES = 16 << 20


class Sidecar:
    """A provider plugin in a child process. Use `async with`, or `start` and `aclose`.

    `env` adds to the host's environment, or with `inherit_env=False` is all of it. The values in
    `secrets`, and the secrets in `argv` and `env`, are masked in every diagnostic. `on_stderr` is
    called with each line of the child's stderr as it comes, and `on_frame` with each frame that is
    sent or received. Both are redacted.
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
        on_stderr: Callable[[str], object] | None = None,
        on_frame: Callable[[str], object] | None = None,
    ) -> None:
        if os.name != "posix":
            raise SidecarError("Sidecar needs a POSIX system; use a Router with your own transport")
        check_plugin_id(plugin_id)
        self._argv = check_items("argv", argv, lambda _, argument: os.fsdecode(argument))
        if not self._argv:
            raise ValueError("argv must name a program")
        if type(protocol_version) is not int or protocol_version not in PROTOCOL_VERSIONS:
            raise ValueError(f"protocol_version must be one of {PROTOCOL_VERSIONS}")
        self._env = dict(os.environ) if inherit_env else {}
        for name, value in check_type("env", {} if env is None else env, Mapping).items():
            self._env[check_str("a name in env", name)] = check_str(f"env[{name!r}]", value)
        self._env[PLUGIN_NAME_VARIABLE] = plugin_id
        self._cwd = None if cwd is None else os.fsdecode(cwd)
        self.protocol_version = protocol_version
        secrets = [*check_items("secrets", secrets, check_str), *secrets_in(self._env, self._argv)]
        self._router = Router(plugin_id, limits=limits, secrets=secrets, on_done=on_done)
        self._table = self._router.table
        check_callback("on_stderr", on_stderr)
        check_callback("on_frame", on_frame)
        self._on_frame = on_frame
        self._output = Output(self._table.errors.redactor, on_stderr)
        self._table.errors.read_stderr = self._output.latest_stderr
        self._declared: Json | None = None
        self._child: ChildTransport | None = None
        # The connection that streams are opened on, once started. It is for seqlane's own use.
        self.connection: Connection | None = None

    @classmethod
    def from_manifest(cls, path: _Path, **options: Any) -> Self:
        """The sidecar of a Reasonix plugin folder, or of its `reasonix-plugin.json`; not started.

        `options` are the constructor's keywords. The manifest's variables win over `env`.
        """
        from .manifest import load_manifest

        manifest = load_manifest(path, options.get("protocol_version"))
        options["env"] = {**(options.get("env") or {}), **manifest.env}
        options.setdefault("protocol_version", manifest.protocol_version)
        sidecar = cls(manifest.name, manifest.argv, **options)
        sidecar._declared = manifest.declared
        return sidecar

    @property
    def plugin_id(self) -> str:
        return self._table.errors.plugin_id

    @property
    def providers(self) -> tuple[Descriptor, ...]:
        """The providers declared in the handshake."""
        return self.connection.providers if self.connection else ()

    @property
    def router(self) -> Router:
        return self._router

    @property
    def accepts_options(self) -> bool:
        """Whether the sidecar has said that it takes `Request.options`."""
        return self.connection is not None and self.connection.takes_options

    @property
    def alive(self) -> bool:
        """Whether the handshake has succeeded, and the connection is neither lost nor closed."""
        return self.connection is not None and self.connection.alive and not self._inherited

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    @property
    def returncode(self) -> int | None:
        """The exit code, or minus the signal; `None` while the child runs, or if it is unknown."""
        return self._child.returncode if self._child else None

    @property
    def stderr_tail(self) -> str:
        """The last 16 KiB of the child's stderr, redacted."""
        return self._output.stderr_tail()

    async def start(self) -> Self:
        """Spawn the child and shake hands. If that fails or is cancelled, no child is left."""
        if self.connection is not None or self._table.loss:
            raise RuntimeError("a Sidecar starts once, on one event loop; make a new one")
        child, connection = self._spawn()
        try:
            try:
                await connection.shake_hands(self.protocol_version, child.workspace, self._declared)
            except SidecarError:
                connection.expect_loss()
                child.abort()
                await connection.wait_gone()
                raise
        except BaseException:
            self.kill()
            raise
        log.info("sidecar %r started as pid %d", self.plugin_id, child.pid)
        return self

    async def catalog(self) -> list[Descriptor]:
        """Ask the sidecar for its providers. `Resolver.catalog` caches this."""
        return await self._started().catalog()

    async def open(self, params: OpenParams) -> bool:
        """Send the open for a stream that `router` has. A `Client` that wraps this one calls it."""
        return await self._started().open_registered(params)

    async def drain(self, timeout: float | None = None) -> bool:
        """Refuse new opens and wait for the unfinished streams; return whether all finished."""
        connection = self._started()
        return await connection.drain(None if timeout is None else check_number("timeout", timeout))

    async def wait(self) -> int | None:
        """Wait until the child is gone, and return `returncode`."""
        await self._started().wait_gone()
        return self.returncode

    async def aclose(self) -> None:
        """Interrupt unfinished streams, ask the child to stop, and make sure that it does.

        It takes a bounded time. If it is cancelled, the child is killed and reaped at once.
        """
        connection = self.connection
        if connection is None:
            self._table.disconnect(self._table.errors.about("was closed"))
        elif self._inherited or connection.cause:
            return
        elif not connection.loop.is_running():
            self.kill()
        else:
            self._started()
            try:
                await connection.aclose()
            finally:
                self.kill()

    def kill(self) -> None:
        """Kill and reap the child at once, even if its event loop has ended."""
        if self._child is not None and self.connection is not None and not self._inherited:
            self.connection.expect_loss()
            self._child.kill_and_reap()
            self.connection.abandon()

    async def __aenter__(self) -> Self:
        return self if self.alive else await self.start()

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<Sidecar {self.plugin_id} pid={self.pid} alive={self.alive}>"

    @property
    def _inherited(self) -> bool:
        """Whether this process is a fork of the one that started the child."""
        return self.connection is not None and self.connection.affinity.is_inherited

    def _started(self) -> Connection:
        """The connection. Raises if there is none, or if the caller is on another loop."""
        connection = self.connection
        if connection is None:
            raise RuntimeError("the sidecar has not been started")
        if connection.loop.is_closed() and not self._inherited:
            self.kill()
        elif not connection.affinity.is_current:
            raise RuntimeError(connection.affinity.refusal("sidecar"))
        return connection

    def _spawn(self) -> tuple[ChildTransport, Connection]:
        fault = None
        try:
            child = self._child = ChildTransport(
                self._argv,
                self._env,
                self._cwd,
                shutdown_timeout=self._table.limits.shutdown_timeout,
                on_stderr=self._output.add_stderr,
                large_reads=_has_room_for_large_reads(self._table.limits),
            )
        except OSError as error:
            fault = f"{error.strerror}: {error.filename or self._argv[0]}"
        # Raised out here so that the unredacted error is not left behind as its context.
        if fault is not None:
            message = self._table.errors.about(f"cannot start: {fault}")
            self._table.disconnect(message)
            raise self._table.errors.sidecar_error(message)
        self._output.follow(child.catch_up_stderr)
        self.connection = Connection(self._table, child, self._output, self._on_frame)
        return child, self.connection


def _has_room_for_large_reads(limits: Limits) -> bool:
    """Whether the budgets allow large reads: all of one is backlog before any reader runs."""
    budget = min(limits.max_stream_bytes, limits.max_total_bytes)
    return limits.max_queued_chunks is None and budget >= _ROOMY_BUDGET_BYTES
