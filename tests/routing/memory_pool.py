"""A pool whose members are real sessions in the test's own loop, so that time can be virtual."""

import asyncio

from seqlane import BasePool, Limits, Resolver
from seqlane._errors import ErrorFactory
from seqlane._host.connection import Connection
from seqlane._router.table import StreamTable
from seqlane.serve import Server
from seqlane.serve._session import Session

from ..support import asking
from ..transport.memory import memory_pair


class Member:
    """It raises `error` at once, or else thinks and answers with its label."""

    def __init__(self, label, error=None, models=("fake/x",), thinks=1.0):
        self.label, self.error, self.models, self.thinks = label, error, models, thinks
        self.opens = 0

    async def reply(self, call):
        self.opens += 1
        if self.error is not None:
            raise self.error
        await asyncio.sleep(self.thinks)
        yield self.label


class MemoryPool(BasePool):
    plugin_id = "demo"

    def __init__(self, *members, on_done=None):
        super().__init__(None)
        self._first, self._on_done, self._tasks = members, on_done, []

    async def start(self):
        self._bind_to_loop()
        for member in self._first:
            await self.add(member)
        return self

    async def add(self, member):
        server = Server("demo", "1")
        for model in member.models:
            server.provider(model)(member.reply)
        hosts_end, member.transport = memory_pair()
        member.session = Session(server.service, member.transport)
        self._tasks.append(asyncio.create_task(_run(member.session)))
        table = StreamTable(Limits(), ErrorFactory("demo"), self._on_done)
        member.connection = Connection(table, hosts_end)
        await member.connection.shake_hands(2, "/")
        self.members.add(member.connection)
        return member

    async def aclose(self):
        self.members.refuse_opens("the pool was closed")
        await asyncio.gather(*(each.aclose() for each in self.members.connections), *self._tasks)

    def provider(self, model="fake/x"):
        return Resolver([self]).resolve(f"plugin/demo/{model}")

    def _next_start(self):
        return None


async def _run(session):
    await session.run()
    await session.aclose()


async def answer(target, **options):
    """The reply's text, or the error."""
    try:
        return (await (await target.stream(asking(), **options)).collect()).text
    except Exception as error:
        return error


async def answers(target, count, at_once=1, **options):
    calls, results = iter(range(count)), []

    async def caller():
        for _ in calls:
            results.append(await answer(target, **options))

    await asyncio.gather(*(caller() for _ in range(at_once)))
    return results


def now():
    return asyncio.get_running_loop().time()
