"""Has a worker echo a long prompt, through the NATS server at the given URL."""

import asyncio
import sys

import nats

import seqlane

server = seqlane.serve.Server("demo", "1")


@server.provider("echo")
async def echo(call):
    yield call.request.messages[-1].content


async def main(url):
    prompt = "né\n" * 1_000_000
    async with await nats.connect(url) as worker_client, await nats.connect(url) as host_client:
        worker = asyncio.create_task(seqlane.nats.serve(server, worker_client))
        async with seqlane.nats.Remote(host_client, "demo") as remote:
            provider = seqlane.Resolver([remote]).resolve("plugin/demo/echo")
            request = seqlane.Request([seqlane.Message("user", prompt)])
            async with provider.stream(request) as stream:
                assert (await stream.collect()).text == prompt
        worker.cancel()
        await asyncio.wait([worker])
    print(len(prompt), "characters came back unchanged")


asyncio.run(main(sys.argv[1]))
