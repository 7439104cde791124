"""A strict sidecar that misbehaves on request: its argument is code that replaces its handlers.

Its catalog carries `report()`, which is how a test looks inside.
"""

import json
import os
import signal  # noqa: F401  (for scripts)
import subprocess  # noqa: F401  (for scripts)
import sys
import threading
import time

from strict import check_message, verb

REF = "plugin/demo/fake/x"
received = []
write_lock = threading.Lock()


def write(data):
    with write_lock:
        view = memoryview(data)
        while view:
            view = view[os.write(1, view) :]


def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode() + b"\n"


def answer(call, **result):
    return line(id=call["id"], result=result)


def refusal(call, code, message, **data):
    return line(
        id=call["id"], error={"code": code, "message": message} | ({"data": data} if data else {})
    )


def notice(call, kind, **params):
    params = {"streamId": call["params"]["streamId"], **params}
    return line(method=f"extension/provider/stream/{kind}", params=params)


def chunk(call, seq, text):
    return notice(call, "chunk", seq=seq, chunk={"type": "text", "text": text})


def end(call, last_seq, **fields):
    return notice(call, "end", lastSeq=last_seq, **fields)


def accept(call):
    return answer(call, accepted=True)


def prompt(call):
    return call["params"]["request"]["messages"][-1]["content"]


def spawn(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def hang(*_):
    time.sleep(600)


def report():
    return [verb(message) for message in received[2:-1]]


def handshake(call):
    return answer(call, protocolVersion=call["params"]["protocolVersion"], providers=[{"ref": REF}])


def echo(call):
    """Answer with the prompt, or with nothing at all if that is "stall"."""
    stalls = prompt(call) == "stall"
    write(accept(call) + (b"" if stalls else chunk(call, 1, prompt(call)) + end(call, 1)))


def on_initialize(call):
    write(handshake(call))


def on_open(call):
    echo(call)


def on_cancel(call):
    write(answer(call, cancelled=True))


def on_catalog(call):
    write(answer(call, providers=[{"ref": REF, "displayName": json.dumps(report())}]))


def on_shutdown(call):
    write(accept(call))


def dispatch(message):
    globals().get(f"on_{verb(message)}", lambda call: None)(message)


def on_eof():
    pass


exec(sys.argv[1])
for each in sys.stdin.buffer:
    received.append(json.loads(each))
    check_message(received[-1])
    dispatch(received[-1])
on_eof()
