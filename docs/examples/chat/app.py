"""A chat whose replies survive a reload, show in a second tab, and stop from either.

    pip install ".[redis,starlette]" fastapi uvicorn
    uvicorn --app-dir docs/examples/chat app:app

Then open http://127.0.0.1:8000. With Redis, any worker can serve any request:

    REDIS_URL=redis://127.0.0.1 uvicorn --app-dir docs/examples/chat app:app --workers 4
"""

import asyncio
import collections
import contextlib
import json
import os
import re
import secrets
from pathlib import Path
from typing import Annotated

from fastapi import Body, Cookie, FastAPI, Header
from fastapi.responses import FileResponse

import seqlane
from seqlane.starlette import EventResponse, error_handler

# A random cookie stands in for your app's login. All ports of a host share their cookies.
COOKIE = "seqlane_chat_user"
User = Annotated[str, Cookie(alias=COOKIE, min_length=16, max_length=64)]
# After SIGTERM, running replies get this long to finish.
LIMITS = seqlane.Limits(shutdown_timeout=30)


class History:
    """Stands in for your database. It uses Redis if there is one, so that workers share it."""

    def __init__(self, redis=None):
        self._redis, self._chats = redis, collections.defaultdict(list)

    async def add(self, user: str, chat: str, **message):
        if self._redis is None:
            return self._chats[user, chat].append(message)
        key = json.dumps(["history", user, chat])
        await self._redis.pipeline().rpush(key, json.dumps(message)).expire(key, 86_400).execute()

    async def of(self, user: str, chat: str) -> list[dict]:
        if self._redis is None:
            return self._chats.get((user, chat), [])
        stored = await self._redis.lrange(json.dumps(["history", user, chat]), 0, -1)
        return [json.loads(message) for message in stored]


async def model(messages: list[dict]):
    """Stands in for a model, at a pace that leaves time for a reload."""
    *earlier, prompt = [message["text"] for message in messages if message["role"] == "user"]
    if counting := re.search(r"(?i)count to (\d{1,4})\b", prompt):
        answer = ", ".join(str(n + 1) for n in range(int(counting[1]))) + "."
    elif earlier:
        answer = (
            f"That is message {len(earlier) + 1} of this chat. Before it you wrote “{earlier[-1]}”."
        )
    else:
        answer = (
            "I am a script and not a model, but I can show you what happens to a reply. Reload "
            "this page while I write, or open it in a second tab, and I will carry on in both. "
            "Either tab can stop me. If you need more time, ask me to count to 500."
        )
    for word in re.findall(r"\s*\S+", answer):
        await asyncio.sleep(0.1)
        yield word
    yield seqlane.Chunk("done")


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI):
    async with contextlib.AsyncExitStack() as stack:
        if url := os.getenv("REDIS_URL"):
            import redis.asyncio

            client = await stack.enter_async_context(redis.asyncio.from_url(url))
            app.state.history, store = (
                History(client),
                seqlane.redis.ReplyStore(client, limits=LIMITS),
            )
        else:
            app.state.history, store = History(), seqlane.ReplyStore(limits=LIMITS)
        app.state.store = await stack.enter_async_context(store)
        yield


app = FastAPI(lifespan=lifespan)
app.add_exception_handler(seqlane.SeqlaneError, error_handler)


@app.get("/")
async def page(user: Annotated[str, Cookie(alias=COOKIE)] = ""):
    response = FileResponse(Path(__file__).with_name("index.html"))
    response.set_cookie(COOKIE, user or secrets.token_urlsafe(), httponly=True)
    return response


@app.get("/chats/{chat}")
async def show(chat: str, user: User):
    # In this order, a reply that ends between the two calls is in both, and never in neither.
    running = await app.state.store.running(chat, owner=user)
    return {"running": running, "messages": await app.state.history.of(user, chat)}


@app.post("/chats/{chat}/replies/{id}")
async def send(
    chat: str, id: str, user: User, prompt: Annotated[str, Body(embed=True, max_length=10_000)]
):
    store, history = app.state.store, app.state.history

    async def answer():
        await history.add(user, chat, id=id, role="user", text=prompt)
        return model(await history.of(user, chat))

    async def save(reply: seqlane.Reply, error: seqlane.StreamError | None):
        why = error and error.public_message
        await history.add(user, chat, id=id, role="assistant", text=reply.text, error=why)

    return {"started": await store.start(id, answer, owner=user, conversation=chat, on_end=save)}


@app.get("/replies/{id}")
async def read(id: str, user: User, last_event_id: Annotated[str | None, Header()] = None):
    return EventResponse(app.state.store.attach(id, owner=user, after=last_event_id))


@app.post("/replies/{id}/stop")
async def stop(id: str, user: User):
    return {"stopped": await app.state.store.cancel(id, owner=user)}
