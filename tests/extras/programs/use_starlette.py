"""Calls a Starlette app as a server would, and prints the status, content type and body."""

import asyncio

from starlette.applications import Starlette
from starlette.routing import Route

import seqlane
from seqlane.starlette import EventResponse


async def source():
    yield seqlane.Chunk("event", "one")
    yield seqlane.Chunk("event", "two")


async def main():
    async def read(request):
        return EventResponse(store.attach("reply", owner="user"))

    async def send(message):
        if message["type"] == "http.response.start":
            print(message["status"], dict(message["headers"])[b"content-type"].decode(), sep="\n")
        else:
            print(message.get("body", b"").decode(), end="")

    scope = {"type": "http", "method": "GET", "path": "/", "query_string": b"", "headers": []}
    from_client = asyncio.Queue()
    from_client.put_nowait({"type": "http.request"})
    async with seqlane.ReplyStore() as store:
        await store.start("reply", source, owner="user")
        await Starlette(routes=[Route("/", read)])(scope, from_client.get, send)


asyncio.run(main())
