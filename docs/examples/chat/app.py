"""A chat page whose reply survives a reload, shows in a second tab, and stops from either.

    pip install "seqlane[redis,starlette]" fastapi uvicorn
    uvicorn --app-dir docs/examples/chat app:app

Then open http://127.0.0.1:8000. With Redis, any worker can serve any request:

    REDIS_URL=redis://127.0.0.1 uvicorn --app-dir docs/examples/chat app:app --workers 4
"""

import asyncio
import contextlib
import os
import secrets
import sys
from pathlib import Path
from typing import Annotated

from fastapi import Body, Cookie, FastAPI, Header
from fastapi import Path as InPath
from fastapi.responses import FileResponse, JSONResponse

import seqlane
from seqlane.starlette import EventResponse

Id = Annotated[str, InPath(max_length=64)]
# A random cookie stands in for your app's login. All ports of a host share their cookies.
COOKIE = "seqlane_chat_user"
User = Annotated[str, Cookie(alias=COOKIE, min_length=16, max_length=64)]


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI):
    async with contextlib.AsyncExitStack() as stack:
        demo = seqlane.Sidecar("demo", [sys.executable, "-m", "seqlane.demo"])
        await stack.enter_async_context(demo)
        app.state.model = seqlane.Resolver([demo]).resolve("plugin/demo/fake/x")
        if url := os.getenv("REDIS_URL"):
            import redis.asyncio

            client = await stack.enter_async_context(redis.asyncio.from_url(url))
            store = seqlane.redis.ReplyStore(client)
        else:
            store = seqlane.ReplyStore()
        app.state.store = await stack.enter_async_context(store)
        yield


app = FastAPI(lifespan=lifespan)


async def answer(prompt: str):
    """The prompt and then the demo model's words, at a pace that leaves time for a reload."""
    for word in prompt.split():
        yield f"{word} "
        await asyncio.sleep(0.1)
    yield "\n\n"
    async with app.state.model.stream(seqlane.Request([seqlane.Message("user", prompt)])) as stream:
        async for chunk in stream:
            yield chunk
            await asyncio.sleep(0.2)
    yield seqlane.Chunk("done")


@app.get("/")
async def page(user: Annotated[str, Cookie(alias=COOKIE)] = ""):
    response = FileResponse(Path(__file__).with_name("index.html"))
    response.set_cookie(COOKIE, user or secrets.token_urlsafe(), httponly=True)
    return response


@app.post("/replies/{id}")
async def start(id: Id, user: User, prompt: Annotated[str, Body(embed=True, max_length=10_000)]):
    return {"started": await app.state.store.start(id, lambda: answer(prompt), owner=user)}


@app.get("/replies/{id}")
async def read(id: Id, user: User, last_event_id: Annotated[str | None, Header()] = None):
    return EventResponse(app.state.store.attach(id, owner=user, after=last_event_id))


@app.post("/replies/{id}/stop")
async def stop(id: Id, user: User):
    return {"stopped": await app.state.store.cancel(id, owner=user)}


@app.exception_handler(seqlane.SeqlaneError)
async def refuse(request, error: seqlane.SeqlaneError):
    return JSONResponse({"error": {"message": error.public_message}}, status_code=503)
