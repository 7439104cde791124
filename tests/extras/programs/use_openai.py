"""Asks the endpoint under the given base URL through the bridge, and prints the text and usage."""

import asyncio
import sys

import seqlane
from seqlane.openai import completion, to_request


async def main(base_url):
    bridge = [sys.executable, "-m", "seqlane.openai", "--base-url", base_url, "--model", "m"]
    request = to_request({"model": "m", "messages": [{"role": "user", "content": "Hello"}]})
    async with seqlane.Sidecar("openai", bridge) as sidecar:
        provider = seqlane.Resolver([sidecar]).resolve("plugin/openai/m")
        async with provider.stream(request) as stream:
            answer = completion(await stream.collect(), model="m")
    print(answer["choices"][0]["message"]["content"], answer["usage"]["total_tokens"])


asyncio.run(main(sys.argv[1]))
