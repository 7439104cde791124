"""A host in a process of its own: `python -m tests.store.runner URL HEALTH_TIMEOUT`.

It reads lines of `ID COUNT PAUSE OWNER [CONVERSATION]`. For each it starts a reply of COUNT tokens,
or with 0 an endless one, and prints whether it did.
It also prints each reply's end.
"""

import asyncio
import contextlib
import functools
import itertools
import sys

from ..support import ROOT
from .server import host


def token(id, n):
    """One id in a hundred has tokens so large that its reply takes several segments."""
    return f"{id}:{n} " * (1500 if id.endswith("77") else 1)


async def counting(id, count, pause):
    for n in range(count) if count else itertools.count():
        yield token(id, n)
        await asyncio.sleep(pause)


class Runner:
    """The test's end of one."""

    def __init__(self, process):
        self.process = process

    def order(self, id, count=0, pause=0.01, owner="ann", conversation=""):
        self.process.stdin.write(f"{id} {count} {pause} {owner} {conversation}\n".encode())

    async def said(self):
        return (await self.process.stdout.readline()).decode().split()

    async def start(self, id, count=0, pause=0.01, **names):
        self.order(id, count, pause, **names)
        assert await self.said() == ["start", id, "True"]


@contextlib.asynccontextmanager
async def running(url, health_timeout):
    command = sys.executable, "-m", __name__, url, str(health_timeout)
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, cwd=ROOT)
    try:
        runner = Runner(process)
        assert await runner.said() == ["ready"]
        yield runner
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        process.stdin.close()
        await process.communicate()


async def main(url, health_timeout):
    async def start(id, count, pause, owner, conversation=None):
        async def on_end(reply, error):
            print("end", id, error.reason if error else "complete", flush=True)

        source = functools.partial(counting, id, int(count), float(pause))
        try:
            names = {"owner": owner, "conversation": conversation}
            print("start", id, await store.start(id, source, on_end=on_end, **names), flush=True)
        except Exception as error:
            print("start", id, type(error).__name__, flush=True)

    async with (
        host(url, health_timeout=float(health_timeout)) as store,
        asyncio.TaskGroup() as tasks,
    ):
        print("ready", flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            tasks.create_task(start(*line.split()))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
