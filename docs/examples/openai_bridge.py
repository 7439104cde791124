"""A sidecar for any OpenAI-compatible endpoint.

pip install openai
export OPENAI_BASE_URL=... OPENAI_API_KEY=... OPENAI_MODEL=...
seqlane ask --plugin bridge --prompt hello -- python openai_bridge.py
"""

import os
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any

import openai

import seqlane
from seqlane import Chunk

client = openai.AsyncOpenAI()
server = seqlane.serve.Server("bridge", "1.0")


@server.provider("openai/chat", model=os.environ["OPENAI_MODEL"], tools=True, reasoning=True)
async def reply(call: seqlane.OpenParams) -> AsyncIterator[str | Chunk]:
    calls: defaultdict[int, defaultdict[str, str]] = defaultdict(lambda: defaultdict(str))
    finish_reason, usage = None, None
    try:
        # A cancel leaves this block, which closes the upstream connection.
        async with await client.chat.completions.create(**to_arguments(call)) as events:
            async for event in events:
                usage = event.usage or usage
                for choice in event.choices:
                    finish_reason = choice.finish_reason or finish_reason
                    if reasoning := getattr(choice.delta, "reasoning_content", None):
                        yield Chunk("reasoning", reasoning)
                    if choice.delta.content:
                        yield choice.delta.content
                    for part in choice.delta.tool_calls or ():
                        calls[part.index]["id"] = part.id or calls[part.index]["id"]
                        for field in ("name", "arguments"):
                            calls[part.index][field] += getattr(part.function, field, "") or ""
    except openai.APIConnectionError as error:
        raise seqlane.StreamInterruptedError(str(error)) from None
    if finish_reason is None:
        raise seqlane.StreamInterruptedError("the endpoint stopped without a finish reason")

    # Only now are the calls known to be whole.
    for fields in calls.values():
        yield Chunk("tool_call", tool_call=seqlane.ToolCall(**fields))
    names = ("prompt_tokens", "completion_tokens", "total_tokens")
    counts = {name: getattr(usage, name, 0) for name in names}
    yield Chunk("usage", usage=seqlane.Usage(finish_reason=finish_reason, **counts))


def to_arguments(call: seqlane.OpenParams) -> dict[str, Any]:
    request = call.request
    functions = (
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in request.tools
    )
    arguments = {
        "model": call.model,
        "messages": [to_turn(message) for message in request.messages],
        "tools": [{"type": "function", "function": each} for each in functions] or None,
        "temperature": request.temperature,
        "max_tokens": request.max_tokens or None,
        "reasoning_effort": call.effort or None,
        "response_format": request.response_format and {"type": request.response_format},
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    return {name: value for name, value in arguments.items() if value is not None}


def to_turn(message: seqlane.Message) -> dict[str, Any]:
    turn: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.images:
        images = [{"type": "image_url", "image_url": {"url": url}} for url in message.images]
        turn["content"] = [{"type": "text", "text": message.content}, *images]
    if message.tool_call_id:
        turn["tool_call_id"] = message.tool_call_id
    for call in message.tool_calls:
        function = {"name": call.name, "arguments": call.arguments}
        turn.setdefault("tool_calls", []).append(
            {"id": call.id, "type": "function", "function": function}
        )
    return turn


if __name__ == "__main__":
    server.run()
