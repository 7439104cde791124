"""Reads a running reply from another store, through the Redis at the given URL."""

import asyncio
import importlib.util
import sys

import redis.asyncio

from seqlane.redis import ReplyStore

TOKENS = [f"token {number}" for number in range(40)]
# A store that Redis does not notify polls once a second, so it would need twice this long.
POLLING_SECONDS = len(TOKENS) / 2


async def main(url):
    was_read, received = asyncio.Semaphore(0), []

    async def source():
        for token in TOKENS:
            yield token
            await was_read.acquire()

    async with (
        redis.asyncio.from_url(url) as runner_client,
        redis.asyncio.from_url(url) as reader_client,
        ReplyStore(runner_client) as runner,
        ReplyStore(reader_client) as reader,
    ):
        await runner.start("reply", source, owner="user")
        async with asyncio.timeout(POLLING_SECONDS), reader.attach("reply", owner="user") as stream:
            async for chunk in stream:
                received.append(chunk.text)
                was_read.release()
        assert await reader_client.client_list("pubsub"), "no store has subscribed"
    assert received == TOKENS
    print(len(received), "tokens, each read before the next was made")
    print("hiredis:", importlib.util.find_spec("hiredis") is not None)


asyncio.run(main(sys.argv[1]))
