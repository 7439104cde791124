"""seqlane with its default limits, and an engine that writes each step's tokens itself."""

import asyncio
import functools
from typing import Any

import uvloop

import seqlane

from . import sidecar
from .replies import Engine, Plan, from_prompt, tokens_of


def serve(folder: str) -> None:
    server, finished = seqlane.serve.Server("rival", "1"), {}

    @functools.cache
    def engine_for(plan: Plan) -> Engine:
        texts = tokens_of(plan)

        def step(tokens_left: dict[Any, int]) -> None:
            for writer, left in list(tokens_left.items()):
                writer.write(texts[-left])
                if left == 1:
                    del tokens_left[writer]
                    finished.pop(writer).set_result(None)
                else:
                    tokens_left[writer] = left - 1

        return Engine(plan.groups, step)

    @server.push_provider("x")
    async def reply(call: Any, writer: Any) -> None:
        engine = engine_for(plan := from_prompt(call.request.messages[-1].content))
        engine.next_group()[writer] = plan.pieces
        engine.start()
        finished[writer] = asyncio.get_running_loop().create_future()
        await finished[writer]

    server.run(loop_factory=uvloop.new_event_loop)


host = functools.partial(sidecar.host, module=__name__)
