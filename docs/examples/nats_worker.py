"""Offers any stdio sidecar, in any language, as a NATS worker. Start as many as you like.

pip install ".[nats]"  # In a clone of seqlane.
nats-server --addr 127.0.0.1 &
python nats_worker.py nats://127.0.0.1:4222 demo python -m seqlane.demo &
seqlane ask --nats nats://127.0.0.1:4222 --plugin demo --prompt hello

A provider that is written in Python needs no sidecar: pass its own `Server` to `serve`.
"""

import asyncio
import contextlib
import dataclasses
import signal
import sys

import nats

import seqlane

# With this limit a slow host slows the sidecar's stream, so little of it waits in this process.
LIMITS = seqlane.Limits(read_ahead_bytes=1 << 20)


async def relay_to(pool: seqlane.Pool) -> seqlane.serve.Server:
    server = seqlane.serve.Server(pool.plugin_id, "1.0.0")
    resolver = seqlane.Resolver([pool])

    async def relay(call: seqlane.OpenParams):
        provider = resolver.resolve(call.provider_ref, effort=call.effort or None)
        async with provider.stream(call.request) as stream:
            async for chunk in stream:
                yield chunk

    for descriptor in await resolver.catalog():
        fields = {
            each.name: getattr(descriptor, each.name) for each in dataclasses.fields(descriptor)
        }
        name = fields.pop("ref").removeprefix(f"plugin/{pool.plugin_id}/")
        server.provider(name, **fields)(relay)
    return server


async def main(url: str, plugin_id: str, *command: str) -> None:
    # A cancelled worker finishes its streams first.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    async with (
        await nats.connect(url, max_reconnect_attempts=-1, ping_interval=5) as nc,
        seqlane.Pool(lambda: seqlane.Sidecar(plugin_id, command, limits=LIMITS)) as pool,
    ):
        await seqlane.nats.serve(await relay_to(pool), nc)


if __name__ == "__main__":
    with contextlib.suppress(asyncio.CancelledError, KeyboardInterrupt):
        asyncio.run(main(*sys.argv[1:]))
