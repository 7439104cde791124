"""Posts a chat request under the given base URL as an SDK would, and prints what came of it."""

import asyncio
import json
import sys

import seqlane


async def main(base_url):
    summaries, body = [], {"model": "m", "stream": True}
    async with seqlane.sdk.http_client(on_done=summaries.append) as client:
        response = await client.post(f"{base_url}/chat/completions", json=body, timeout=30)
    lines = [line for line in response.text.splitlines() if line.startswith("data: {")]
    events = [json.loads(line.removeprefix("data: ")) for line in lines]
    deltas = [choice["delta"] for event in events for choice in event["choices"]]
    text = "".join(delta.get("content", "") for delta in deltas)
    print(response.status_code, text, summaries[0].usage.total_tokens)


asyncio.run(main(sys.argv[1]))
