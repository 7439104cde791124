"""Reads a chat reply from the endpoint under the given base URL, and prints its text and usage."""

import asyncio
import json
import sys

from seqlane.http import Endpoint


async def main(base_url):
    async with (
        Endpoint(f"{base_url}/chat/completions") as endpoint,
        endpoint.stream({"model": "m", "stream": True}) as stream,
    ):
        events = [json.loads(chunk.text) async for chunk in stream if chunk.text != "[DONE]"]
    deltas = [choice["delta"] for event in events for choice in event["choices"]]
    print("".join(delta.get("content", "") for delta in deltas), stream.usage.total_tokens)


asyncio.run(main(sys.argv[1]))
