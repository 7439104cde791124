"""A sidecar as a process: one session on stdio, the signals that stop it, and a bounded exit."""

import asyncio
import contextlib
import io
import os
import signal
import threading
from collections.abc import Callable, Iterator

from .._core import die_after_hang_up
from .._transport import StdioTransport, claim_stdio
from ._failure import errors_of, exit_status, print_traceback
from ._service import Service
from ._session import Session

# How long the process may outlive its connection, whichever side ended it.
_EXIT_SECONDS = 1.5
# How long it waits for a provider's leftover tasks and `to_thread` calls. This is less than the
# 750 ms after which a host sends SIGTERM.
_LEFTOVER_SECONDS = 0.5
# How long a lifespan that is still being entered may go on, once there is nobody to serve.
_START_SECONDS = 0.5

LoopFactory = Callable[[], asyncio.AbstractEventLoop]


def run_process(service: Service, loop_factory: LoopFactory | None) -> None:
    _Process(service).run(loop_factory)


class _Process:
    """Runs one session on stdio, and sees that the process exits soon after it."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._status = 0
        self._signalled = False
        self._session: Session | None = None
        self._starting: asyncio.Timeout | None = None

    def run(self, loop_factory: LoopFactory | None) -> None:
        stdin, stdout = claim_stdio()
        # This is later than any exit that a loop which still turns would force.
        die_after_hang_up(stdin.fileno(), self._service.limits.shutdown_timeout + 2 * _EXIT_SECONDS)
        runner = asyncio.Runner(loop_factory=loop_factory)
        self._loop = runner.get_loop()
        with _stop_signals(self._on_signal):
            raised = self._run_to_end(self._loop.create_task(self._serve(stdin, stdout)))
            leftovers = self._exit_in(_LEFTOVER_SECONDS)
            runner.close()
            leftovers.cancel()
        if raised is not None:
            raise raised
        if self._status:
            raise SystemExit(self._status)

    def _run_to_end(self, serving: asyncio.Task[None]) -> BaseException | None:
        """Run the loop until `serving` is done, and return the first exception that stopped it.

        `sys.exit` stops the loop once for each task that it passes through.
        """
        raised = None
        while not serving.done():
            try:
                self._loop.run_until_complete(serving)
            except BaseException as error:
                if raised is None:
                    raised = error
                    self._on_exit(error)
        if not serving.cancelled():
            serving.exception()  # Or asyncio would log it.
        return raised

    async def _serve(self, stdin: io.FileIO, stdout: io.FileIO) -> None:
        transport = StdioTransport(stdin, stdout)
        session = self._session = Session(self._service, transport, self._on_lost, stdout.fileno())
        try:
            async with contextlib.AsyncExitStack() as stack:
                if await self._enter_lifespan(stack):
                    await session.run()
        except Exception as error:
            self._status = 1
            print_traceback(error, errors_of(self._service.plugin_id).redactor)
        finally:
            await session.aclose()
            await transport.wait_closed()

    async def _enter_lifespan(self, stack: contextlib.AsyncExitStack) -> bool:
        """Enter the service's lifespan. Returns false if the start was called off."""
        starting = self._starting = asyncio.timeout(None)
        try:
            async with starting:
                await stack.enter_async_context(self._service.lifespan())
        except TimeoutError:
            if not starting.expired():
                raise
            return False
        finally:
            self._starting = None
        return True

    def _on_signal(self) -> None:
        """Begin to drain. This runs between any two bytecodes, even while the loop is blocked."""
        if not self._signalled and not self._loop.is_closed():
            self._signalled = True
            # Allow one timeout for the streams, and one for the lifespan.
            self._exit_in(2 * self._service.limits.shutdown_timeout + _EXIT_SECONDS)
            self._loop.call_soon_threadsafe(self._drain)

    def _drain(self) -> None:
        if self._session is None:
            self._loop.call_soon(self._drain)
        else:
            self._call_off_start()
            self._session.drain()

    def _on_exit(self, error: BaseException) -> None:
        self._status = exit_status(error)
        self._exit_in(self._service.limits.shutdown_timeout + _EXIT_SECONDS)
        self._call_off_start()
        if self._session is not None:
            self._session.stop()

    def _on_lost(self) -> None:
        self._exit_in(_EXIT_SECONDS)
        self._call_off_start()

    def _call_off_start(self) -> None:
        if self._starting is not None and self._starting.when() is None:
            self._starting.reschedule(self._loop.time() + _START_SECONDS)

    def _exit_in(self, seconds: float) -> threading.Timer:
        """Force an exit in `seconds`, as Python would wait for a provider's threads for ever."""
        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), lambda: os._exit(self._status))
        timer.daemon = True
        timer.start()
        return timer


@contextlib.contextmanager
def _stop_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Take the signals that ask for an exit, unless the program ignores or handles them itself."""
    taken = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                taken[number] = signal.signal(number, lambda *_: stop())

    def restore() -> None:
        while taken:
            signal.signal(*taken.popitem())

    # A provider's forked worker must still die when it is terminated.
    os.register_at_fork(after_in_child=restore)
    try:
        yield
    finally:
        restore()
