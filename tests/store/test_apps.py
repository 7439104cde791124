"""The manual's apps and the chat example, under uvicorn."""

import asyncio
import re

import pytest

from ..http.support import upstream, whole
from ..support import ROOT, read_all
from .apps import CHAT, from_manual, serving
from .server import host, needs_redis
from .sources import ANN, read

aiohttp = pytest.importorskip("aiohttp")
pytest.importorskip("fastapi")
pytest.importorskip("uvicorn")
pytestmark = pytest.mark.one_loop


async def test_the_web_app_keeps_visitors_apart_and_refuses_bad_ids(tmp_path):
    async def status(method, id, visitor, prompt=None):
        body = prompt and {"model": "m", "messages": [{"role": "user", "content": prompt}]}
        async with http.request(
            method, f"/replies/{id}", json=body, cookies={"session": visitor}
        ) as response:
            return response.status, await response.read()

    (tmp_path / "app.py").write_text(from_manual("app.py"))
    async with upstream() as model:
        with serving(tmp_path, "app:app", MODEL_URL=model.url()) as served:
            async with aiohttp.ClientSession(served.url) as http:
                assert (await status("POST", "1", "ann", "Hi"))[0] == 200
                (await model.request()).answer(*whole("chat"))
                assert b'"hi"' in (await status("GET", "1", "ann"))[1]
                assert (await status("GET", "1", "bob"))[0] == 404
                assert (await status("POST", "1", "ann", "Something else"))[0] == 409
                assert (await status("POST", "x" * 300, "ann", "Hi"))[0] == 400
                assert (await status("GET", "x" * 300, "ann"))[0] == 400


@needs_redis
async def test_the_chat_example_finishes_and_saves_its_replies_on_sigterm(server):
    user = "a-visitor-of-the-chat"
    with serving(CHAT, "app:app", REDIS_URL=server.url) as served:
        async with aiohttp.ClientSession(served.url, cookies={"seqlane_chat_user": user}) as http:
            response = await http.post("/chats/c/replies/r", json={"prompt": "Count to 10"})
            assert await response.json() == {"started": True}
    async with host(server.url) as store:
        reply = await (await store.attach("r", owner=user)).collect()
    assert reply.text == "1, 2, 3, 4, 5, 6, 7, 8, 9, 10."
    assert reply.text.encode() in server.command("LINDEX", *server.keys("*history*"), -1)


ROUTES = """
import asyncio
from seqlane.starlette import EventResponse

@app.post("/{id}")
async def start(id: str):
    redis_client = redis.asyncio.from_url(os.environ["REDIS_URL"])

    async def source():
        yield "a"
        await redis_client.blpop(f"go:{id}")
        yield "b"

    async def save(reply, error):
        await redis_client.set(f"saved:{id}", f"{reply.text} {error and error.reason}")

    await app.state.store.start(id, source, owner="ann", on_end=save)
    return EventResponse(app.state.store.attach(id, owner="ann"))
"""


@needs_redis
async def test_the_deploy_recipe_does_at_each_timeout_what_the_manual_says(server, tmp_path):
    [flag] = re.findall(r"uvicorn deploy:app (\S+) 5", (ROOT / "docs/store.md").read_text())
    recipe = from_manual("deploy.py").replace("shutdown_timeout=60", "shutdown_timeout=3")
    (tmp_path / "deploy.py").write_text(recipe + ROUTES)
    with serving(tmp_path, "deploy:app", f"{flag}=1", REDIS_URL=server.url) as served:
        async with aiohttp.ClientSession(served.url) as http, host(server.url) as other:
            cut, unread = [await http.post(f"/{id}") for id in ("in time", "too long")]
            cursor = re.search(rb"id: (\S+)", await cut.content.readuntil(b"\n\n"))[1].decode()
            served.process.terminate()
            with pytest.raises(aiohttp.ClientPayloadError):
                await cut.read()
            unread.close()

            resumed = await other.attach("in time", after=cursor, **ANN)
            server.command("RPUSH", "go:in time", 1)
            assert await read_all(resumed) == (["b"], None)
            texts, error = await read(other, "too long")
            assert (texts, error.reason, "the store is closed" in str(error)) == (
                ["a"],
                "disconnected",
                True,
            )
            await asyncio.to_thread(served.process.wait)
    assert server.command("MGET", "saved:in time", "saved:too long") == [
        b"ab None",
        b"a disconnected",
    ]
