"""Members for the tests of pools and retries."""

import contextlib
import os
import signal
import textwrap

from ..support import ask, puppet
from ..virtual import real_waits

# "stall" is accepted and "ignore" is not even answered. Any other prompt gets the member's pid.
MEMBER = """
def on_open(call):
    match prompt(call):
        case "stall":
            write(accept(call))
        case "crash":
            write(accept(call))
            os._exit(3)
        case "ignore":
            pass
        case _:
            write(accept(call) + chunk(call, 1, str(os.getpid())) + end(call, 1))
"""
DIES_AT_START = "print('private words', file=sys.stderr, flush=True); os._exit(7)"
HANGS_AT_START = "on_initialize = hang"


class Factory:
    """Makes a member of each script in turn, and of the last from then on."""

    def __init__(self, *scripts, **options):
        self.scripts, self.options, self.made = list(scripts or [""]), options, []

    def __call__(self):
        script = self.scripts.pop(0) if len(self.scripts) > 1 else self.scripts[0]
        if callable(script):
            return script()
        self.made.append(puppet(MEMBER + textwrap.dedent(script), **self.options))
        return self.made[-1]


async def pid_that_answers(pool):
    return int((await ask(pool)).text)


def pids(pool):
    return [sidecar.pid for sidecar in pool.sidecars]


def kill_unnoticed(sidecar):
    """Returns when the child is dead, without a turn of the loop in which the host could see it."""
    os.kill(sidecar.pid, signal.SIGKILL)
    os.waitid(os.P_PID, sidecar.pid, os.WEXITED | os.WNOWAIT)


async def kill(sidecar):
    os.kill(sidecar.pid, signal.SIGKILL)
    await sidecar.wait()


@contextlib.asynccontextmanager
async def started(pool):
    """For tests on virtual time, which must not run on while a process starts or stops."""
    with real_waits():
        await pool.start()
    try:
        yield pool
    finally:
        with real_waits():
            await pool.aclose()
