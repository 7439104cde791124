"""Three ways to pass replies through Redis, and the process that runs the replies.

Each way is a context that gives `start(id, source)` and `read(id, got)`.
"""

import asyncio
import contextlib
import json
import sys
import time
from collections import defaultdict

import seqlane
from tests.store.server import client_for

TOKENS_A_SECOND = 50
# Replies take turns in this many groups, each of which shares one timer.
GROUPS = 10
BATCH_SECONDS = 0.03


def token(n):
    return f" word{n}"


@contextlib.asynccontextmanager
async def ours(client):
    async def read(id, got):
        async with store.attach(id, owner=f"user{id}") as stream:
            async for chunk in stream:
                got(chunk.text)

    async with seqlane.redis.ReplyStore(client) as store:
        yield lambda id, source: store.start(id, lambda: source(str), owner=f"user{id}"), read


@contextlib.asynccontextmanager
async def assistant_stream(client):
    from assistant_stream import resumable
    from assistant_stream.resumable.stores.redis import create_redis_resumable_stream_store

    async def read(id, got):
        async for piece in await streams.resume(id):
            got(piece.decode())

    store = create_redis_resumable_stream_store(client)
    streams = resumable.create_resumable_stream_context(store=store)
    yield lambda id, source: streams.run(id, lambda: source(str.encode)), read


class RedisStreams:
    """One pipeline of XADDs for each batch, and one XREAD for all replies.

    It keeps only text, and has no leases, cancels, cursors, outcomes or budgets.
    """

    SEPARATOR, END = "\x1f", "\x04"

    def __init__(self, client):
        self._client = client
        self._batch = defaultdict(list)
        self._inboxes = {}
        self._tasks = {}

    async def start(self, id, source):
        self._run_once("write", self._write)
        self._run_once(id, lambda: self._gather(id, source))

    async def read(self, id, got):
        inbox = self._inboxes[id.encode()] = asyncio.Queue()
        self._run_once("fetch", self._fetch)
        while True:
            for text in (await inbox.get()).decode().split(self.SEPARATOR):
                if text == self.END:
                    return
                got(text)

    def _run_once(self, name, work):
        if name not in self._tasks:
            self._tasks[name] = asyncio.create_task(work())

    async def _gather(self, id, source):
        async for text in source(str):
            self._batch[id].append(text)
        self._batch[id].append(self.END)

    async def _write(self):
        while True:
            began, pipeline = time.monotonic(), self._client.pipeline(transaction=False)
            while self._batch:
                id, texts = self._batch.popitem()
                pipeline.execute_command("XADD", id, "*", "text", self.SEPARATOR.join(texts))
            await pipeline.execute()
            await asyncio.sleep(began + BATCH_SECONDS - time.monotonic())

    async def _fetch(self):
        places = dict.fromkeys(self._inboxes, b"0")
        while True:
            for key, entries in await self._client.xread(places, block=2000):
                for places[key], fields in entries:
                    self._inboxes[key].put_nowait(fields[b"text"])

    async def __aenter__(self):
        return self.start, self.read

    async def __aexit__(self, *exc_info):
        for task in self._tasks.values():
            task.cancel()


WAYS = {"seqlane": ours, "XADD and XREAD": RedisStreams, "assistant-stream": assistant_stream}


@contextlib.asynccontextmanager
async def opened(way, url):
    async with client_for(url, max_connections=1000) as client, WAYS[way](client) as functions:
        yield functions


async def run(way, url, replies, tokens):
    """Start the replies, play them at one line of input, and report at the next."""
    loop, steps = asyncio.get_running_loop(), range(int(tokens) * GROUPS)
    turns, played = [loop.create_future() for _ in steps], []
    texts = [token(n) for n in range(int(tokens))]

    async def reply(group, convert):
        for turn, text in zip(turns[group::GROUPS], map(convert, texts), strict=True):
            await turn
            yield text

    async with opened(way, url) as (start, _):
        for n in range(int(replies)):
            await start(str(n), lambda convert, n=n: reply(n % GROUPS, convert))
        print("started", flush=True)
        await asyncio.to_thread(sys.stdin.readline)
        cpu, began = time.process_time(), loop.time()
        for step in steps:
            await asyncio.sleep(began + step / GROUPS / TOKENS_A_SECOND - loop.time())
            played.append(time.monotonic())
            turns[step].set_result(None)
        await asyncio.to_thread(sys.stdin.readline)
        print(json.dumps([time.process_time() - cpu, played]), flush=True)


if __name__ == "__main__":
    asyncio.run(run(*sys.argv[1:]))
