"""A `seqlane.serve` sidecar that sends, as fast as it may, the reply that its prompt plans.

Its `progress` model tells how many chunks each running reply has yielded.
"""

import json
import os
import signal
import time

import seqlane
from seqlane import Chunk, ToolCall


def plan(count, size=1000, kind="text", then=None, tag=""):
    return json.dumps([count, size, kind, then, tag])


def piece(index, size, tag=""):
    return f'{tag}{index}é"\n'.ljust(size, "x")


def text_of(count, size=1000, tag=""):
    return "".join(piece(index, size, tag) for index in range(count))


def main():
    server, yielded = seqlane.serve.Server("demo", "1"), {}

    @server.provider("fake/x")
    async def reply(call):
        count, size, kind, then, tag = json.loads(call.request.messages[-1].content)
        try:
            for index in range(count):
                yielded[call.stream_id] = index + 1
                if kind == "tool_call_args_delta":
                    yield Chunk(kind, tool_call=ToolCall("c", "f"), arg_chars=index + 1)
                else:
                    yield Chunk(kind, piece(index, size, tag))
        finally:
            yielded.pop(call.stream_id, None)
        match then:
            case "fail":
                raise RuntimeError("planned")
            case "interrupt":
                raise seqlane.StreamInterruptedError("planned", status=503)
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "wedge":
                time.sleep(600)

    @server.provider("progress")
    async def progress(call):
        yield json.dumps(yielded)

    server.run()


if __name__ == "__main__":
    main()
