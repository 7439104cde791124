"""Events of the agents' dialects, and sources that play them."""

import asyncio
import json

from seqlane import StreamError, sse

DIALECTS = ["vercel", "ag-ui"]
DONE = "data: [DONE]\n\n"


def event(type, **members):
    return f"data: {json.dumps({'type': type, **members}, ensure_ascii=False)}\n\n"


def text(dialect, delta):
    return event("text-delta" if dialect == "vercel" else "TEXT_MESSAGE_CONTENT", delta=delta)


START = {"vercel": event("start"), "ag-ui": event("RUN_STARTED", threadId="t", runId="r")}
END = {"vercel": DONE, "ag-ui": event("RUN_FINISHED", threadId="t", runId="r")}
ERROR = {
    "vercel": event("error", errorText="db.internal is down"),
    "ag-ui": event("RUN_ERROR", message="db.internal is down"),
}


def written_failure(dialect, message="the request failed", code="provider"):
    if dialect == "ag-ui":
        return {"type": "RUN_ERROR", "message": message, "code": code}
    return {"type": "abort"} if code == "cancelled" else {"type": "error", "errorText": message}


class Source:
    """Gives each piece, but raises an exception and waits for an `asyncio.Event`."""

    def __init__(self, *steps):
        self.steps, self.closed, self.has_run_out = iter(steps), asyncio.Event(), False

    def __aiter__(self):
        return self

    async def __anext__(self):
        for step in self.steps:
            if isinstance(step, BaseException):
                raise step
            if not isinstance(step, asyncio.Event):
                return step
            await step.wait()
        self.has_run_out = True
        raise StopAsyncIteration

    async def aclose(self):
        await asyncio.sleep(0)
        self.closed.set()


async def outcome(stream):
    """The reply as far as it got, and its error if it has one."""
    try:
        return await stream.collect(), None
    except StreamError as error:
        return error.partial, error


async def parsed(dialect, *steps, **options):
    source = Source(*steps)
    result = await outcome(sse.parse(source, dialect, **options))
    await source.closed.wait()
    return result


def data_of(body):
    """The data of each event in a body, which must have no names."""
    assert b"\nevent:" not in b"\n" + body
    data = [line[6:] for line in body.decode().split("\n") if line.startswith("data: ")]
    return [each if each == "[DONE]" else json.loads(each) for each in data]


async def response_to(source):
    status, headers, body = await sse.respond(source)
    return status, headers, b"".join([piece async for piece in body])


def request_body(dialect, prompt):
    """What a client sends to begin the conversation `c`."""
    if dialect == "vercel":
        message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": prompt}]}
        return {"id": "c", "trigger": "submit-message", "messages": [message]}
    message = {"id": "m", "role": "user", "content": prompt}
    empty = {"state": {}, "tools": [], "context": [], "forwardedProps": {}}
    return {"threadId": "c", "runId": "r", "messages": [message], **empty}
