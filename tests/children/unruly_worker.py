"""The example NATS worker behind a network that repeats and reorders. It stalls on "stall"."""

import asyncio
import os
import random
import sys

from docs.examples.nats_worker import Worker


class UnrulyWorker(Worker):
    async def send(self, call, kind, **params):
        if params.get("chunk", {}).get("text") == "stall":
            params["chunk"]["text"] = str(os.getpid())
            await super().send(call, kind, **params)
            try:
                await asyncio.Event().wait()
            finally:
                print("cancelled", flush=True)
        held = call.setdefault("held", [])
        held += [(kind, params)] * 2
        if kind == "end" or len(held) == 100:
            for kind, params in random.Random(0).sample(held, len(held)):
                await super().send(call, kind, **params)
            held.clear()


asyncio.run(UnrulyWorker().serve(sys.argv[1]))
