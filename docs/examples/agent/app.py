"""A pydantic-ai agent with a tool, served to `useChat` and to AG-UI, with resume, stop and save.

    pip install ".[redis,starlette]" fastapi uvicorn "pydantic-ai-slim[ag-ui]"
    uvicorn --app-dir docs/examples/agent app:app

With Redis, any worker can serve any request:

    REDIS_URL=redis://127.0.0.1 uvicorn --app-dir docs/examples/agent app:app --workers 4

Ask it something, and press Ctrl-C while it answers. Then resume the reply, stop it, and see what
was saved:

    curl -Nb session=ann localhost:8000/api/chat -H 'content-type: application/json' -d '{
      "id": "c1", "trigger": "submit-message", "messages":
      [{"id": "m1", "role": "user", "parts": [{"type": "text", "text": "Count to 500"}]}]}'
    curl -Nb session=ann localhost:8000/api/chat/c1/stream
    curl -b session=ann localhost:8000/api/chat/c1/stream -X DELETE
    curl -b session=ann localhost:8000/api/chat/c1

An AG-UI client has the same routes under `/api/ag-ui`, with its thread's id in place of `c1`.
"""

import asyncio
import contextlib
import json
import logging
import os
import re
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any, Literal
from uuid import uuid4

from fastapi import Cookie, FastAPI, Request, Response
from pydantic import ValidationError
from pydantic_ai import Agent, ModelMessage, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel
from pydantic_ai.ui import UIAdapter
from pydantic_ai.ui.ag_ui import AGUIAdapter
from pydantic_ai.ui.vercel_ai import VercelAIAdapter

import seqlane
from seqlane import sse
from seqlane.starlette import EventResponse, error_handler

# This cookie stands in for your app's login.
User = Annotated[str, Cookie(alias="session", min_length=1, max_length=256)]
Api = Literal["chat", "ag-ui"]
Message = dict[str, Any]
# After SIGTERM, running replies get this long to finish.
LIMITS = seqlane.Limits(shutdown_timeout=30)

log = logging.getLogger("uvicorn.error")


async def script(messages: list[ModelMessage], _: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
    """Stands in for a model. It calls the tool, and reads the result out slowly."""
    last = messages[-1].parts[-1]
    if not isinstance(last, ToolReturnPart):
        number = re.search(r"\d{1,4}", str(last.content))
        yield {0: DeltaToolCall("count", json.dumps({"to": int(number[0]) if number else 50}))}
        return
    words = 0
    try:
        for word in re.findall(r"\s*\S+", f"I counted {last.content}."):
            await asyncio.sleep(0.1)
            words += 1
            yield word
    finally:
        log.info("The model stopped after %d words.", words)


# For a real model, pass its name here, such as "openai:gpt-5".
agent = Agent(FunctionModel(stream_function=script))


@agent.tool_plain
def count(to: int) -> str:
    """Count from 1 up to a number."""
    return ", ".join(str(n + 1) for n in range(min(to, 10_000)))


class History:
    """Stands in for your database. It uses Redis if there is one, so that workers share it."""

    def __init__(self, redis: Any = None) -> None:
        self._redis = redis
        self._chats: dict[str, str] = {}

    async def save(self, user: str, conversation: str, messages: list[Message]) -> None:
        key = json.dumps(["messages", user, conversation])
        if self._redis is None:
            self._chats[key] = json.dumps(messages)
        else:
            await self._redis.set(key, json.dumps(messages), ex=86_400)

    async def load(self, user: str, conversation: str) -> list[Message]:
        key = json.dumps(["messages", user, conversation])
        saved = self._chats.get(key) if self._redis is None else await self._redis.get(key)
        return json.loads(saved or "[]")


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with contextlib.AsyncExitStack() as stack:
        client, store = None, seqlane.ReplyStore(limits=LIMITS)
        if url := os.getenv("REDIS_URL"):
            import redis.asyncio

            client = await stack.enter_async_context(redis.asyncio.from_url(url))
            store = seqlane.redis.ReplyStore(client, limits=LIMITS)
        app.state.history, app.state.store = History(client), await stack.enter_async_context(store)
        yield


app = FastAPI(lifespan=lifespan)
app.add_exception_handler(seqlane.SeqlaneError, error_handler)  # A second reply at once gets 409.
app.add_exception_handler(ValidationError, error_handler)  # A bad body gets 400.


async def answer(
    ui: UIAdapter,
    dialect: str,
    id: str,
    user: str,
    conversation: str,
    content_of: Callable[[str], Message],
) -> EventResponse:
    """Run the agent to its end, whether or not this request stays to read it."""
    store, history = app.state.store, app.state.history
    asked = [
        message.model_dump(mode="json", by_alias=True, exclude_none=True)
        for message in ui.run_input.messages
    ]

    async def events() -> seqlane.Stream:
        await history.save(user, conversation, asked)
        return sse.parse(ui.encode_stream(ui.run_stream()), dialect)

    async def save(reply: seqlane.Reply, error: seqlane.StreamError | None) -> None:
        if reply.text:  # A reply that was stopped or has failed is saved as far as it got.
            message = {"id": id, "role": "assistant", **content_of(reply.text)}
            await history.save(user, conversation, [*asked, message])

    await store.start(id, events, owner=user, conversation=conversation, on_end=save)
    return EventResponse(store.attach(id, owner=user))


@app.post("/api/chat")
async def send_from_use_chat(request: Request, user: User) -> Response:
    id = uuid4().hex
    ui = await VercelAIAdapter.from_request(request, agent=agent, server_message_id=id)
    chat = f"chat/{ui.run_input.id}"
    return await answer(
        ui, "vercel", id, user, chat, lambda text: {"parts": [{"type": "text", "text": text}]}
    )


@app.post("/api/ag-ui")
async def send_from_ag_ui(request: Request, user: User) -> Response:
    ui = await AGUIAdapter.from_request(request, agent=agent)
    thread = f"ag-ui/{ui.run_input.thread_id}"
    return await answer(ui, "ag-ui", uuid4().hex, user, thread, lambda text: {"content": text})


@app.get("/api/{api}/{chat}")
async def messages(api: Api, chat: str, user: User) -> list[Message]:
    return await app.state.history.load(user, f"{api}/{chat}")


@app.get("/api/{api}/{chat}/stream")
async def resume(api: Api, chat: str, user: User) -> Response:
    """`useChat({ resume: true })` asks for this when its page loads."""
    if id := await app.state.store.running(f"{api}/{chat}", owner=user):
        return EventResponse(app.state.store.attach(id, owner=user))
    return Response(status_code=204)


@app.delete("/api/{api}/{chat}/stream", status_code=204)
async def stop(api: Api, chat: str, user: User) -> None:
    """A client's own `stop()` only disconnects, as a reload does, so a Stop button calls this."""
    if id := await app.state.store.running(f"{api}/{chat}", owner=user):
        await app.state.store.cancel(id, owner=user)
