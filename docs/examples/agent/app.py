"""A pydantic-ai agent with a tool, served to `useChat` and to AG-UI, with resume, stop and save.

    pip install ".[redis,sdk,starlette]" fastapi uvicorn "pydantic-ai-slim[ag-ui,openai]"
    uvicorn --app-dir docs/examples/agent app:app

It needs no key, as a script plays the model. For a real one, set `MODEL` and `OPENAI_API_KEY`.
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
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal
from uuid import uuid4

from fastapi import Cookie, FastAPI, Request, Response
from pydantic import ValidationError
from pydantic_ai import Agent, ModelMessage, ToolReturnPart, capture_run_messages
from pydantic_ai.models import Model
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.ui.ag_ui import AGUIAdapter
from pydantic_ai.ui.vercel_ai import VercelAIAdapter

import seqlane
from seqlane import sse
from seqlane.starlette import EventResponse, error_handler

# This cookie stands in for your app's login.
User = Annotated[str, Cookie(alias="session", min_length=1, max_length=256)]
Api = Literal["chat", "ag-ui"]
Message = dict[str, Any]
AS_JSON = {"mode": "json", "by_alias": True, "exclude_none": True}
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


def choose_model() -> Model:
    if not (name := os.getenv("MODEL")):
        return FunctionModel(stream_function=script)
    # Without seqlane's client, the agent would take a cut reply for a whole one.
    return OpenAIChatModel(name, provider=OpenAIProvider(http_client=seqlane.sdk.http_client()))


agent = Agent(choose_model())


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


@app.post("/api/{api}")
async def send(api: Api, request: Request, user: User) -> Response:
    """Run the agent to its end, whether or not this request stays to read it."""
    if api == "chat":
        ui = await VercelAIAdapter.from_request(request, agent=agent)
        dialect, conversation = "vercel", f"{api}/{ui.run_input.id}"
    else:
        ui = await AGUIAdapter.from_request(request, agent=agent)
        dialect, conversation = "ag-ui", f"{api}/{ui.run_input.thread_id}"
    store, history, id = app.state.store, app.state.history, uuid4().hex
    asked = [message.model_dump(**AS_JSON) for message in ui.run_input.messages]
    captured: list[ModelMessage] = []

    async def events() -> seqlane.Stream:
        nonlocal captured
        await history.save(user, conversation, asked)
        with capture_run_messages() as captured:
            return sse.parse(ui.encode_stream(ui.run_stream(run_id=id)), dialect, limits=LIMITS)

    async def save(reply: seqlane.Reply, error: seqlane.StreamError | None) -> None:
        # The run's first message is the user's, which is among those that were asked.
        new = ui.dump_messages([each for each in captured if each.run_id == id][1:])
        messages = [*asked, *(message.model_dump(**AS_JSON) for message in new)]
        if error is not None and messages:  # It is saved as far as it got, and marked as such.
            log.info("The reply ended early: %s", error)
            outcome = "stopped" if error.reason == "cancelled" else "failed"
            messages[-1]["metadata"] = messages[-1].get("metadata", {}) | {"outcome": outcome}
        await history.save(user, conversation, messages)

    await store.start(id, events, owner=user, conversation=conversation, on_end=save)
    return EventResponse(store.attach(id, owner=user))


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
