"""A `Connection` whose other end is the test itself, with no process."""

import asyncio
import contextlib
import json

from seqlane import Descriptor, Limits, Provider
from seqlane._errors import ErrorFactory
from seqlane._host.connection import Connection
from seqlane._router.table import StreamTable
from seqlane._routing.choice import Candidate

from ..children.strict import check_message, verb
from ..support import REF, asking, chunk_frame, end_frame, turns
from ..transport.memory import memory_pair

EXTENSIONS = {"extensions": ["options", "metadata", "errors", "credit"], "maxFrameBytes": 8 << 20}


def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"


def answer(call, **result):
    return line(id=call["id"], result=result)


def accept(call):
    return answer(call, accepted=True)


def refusal(call, code=-32000, message="no", **data):
    return line(id=call["id"], error={"code": code, "message": message, "data": data})


def chunk(call, seq, content="", **fields):
    return chunk_frame(call["params"]["streamId"], seq, content, **fields)


def end(call, last_seq, **fields):
    return end_frame(call["params"]["streamId"], last_seq, **fields)


def prompt(call):
    return call["params"]["request"]["messages"][-1]["content"]


def echo(call):
    """Answer with the prompt, or only accept if that is "stall"."""
    stalls = prompt(call) == "stall"
    return accept(call) + (b"" if stalls else chunk(call, 1, prompt(call)) + end(call, 1))


def ignore(call):
    return b""


class Peer:
    """`replies` maps a verb to a function that gives the bytes to send back.

    Unless it announces extensions, it is as strict as the Go SDK.
    """

    def __init__(self, seqlane, limits, on_done, replies):
        hello = {"protocolVersion": "2", "providers": [{"ref": REF}]}
        hello |= {} if seqlane is None else {"seqlane": seqlane}
        self.replies = {
            "initialize": lambda call: answer(call, **hello),
            "open": echo,
            "cancel": lambda call: answer(call, cancelled=True),
            "catalog": lambda call: answer(call, providers=[{"ref": REF}]),
            "shutdown": accept,
        } | replies
        self.messages = []
        self._is_strict = seqlane is None
        self._unfinished_line = b""
        self.hosts_end, self.transport = memory_pair()
        self.table = StreamTable(limits, ErrorFactory("demo"), on_done)
        self.connection = Connection(self.table, self.hosts_end)
        candidates = [Candidate(self.connection)]
        self.provider = Provider("demo", Descriptor(ref=REF), "", lambda: candidates)
        self.send = self.transport.send
        self.transport.start(self)

    def got(self, wanted):
        return [message for message in self.messages if verb(message) == wanted]

    async def verbs(self):
        """All that the host has sent since the handshake, once it has nothing more to say."""
        await turns(10)
        return [verb(message) for message in self.messages[2:]]

    def open(self, content="hi", **options):
        return asyncio.create_task(self.provider.stream(asking(content), **options))

    async def ask(self, content="hi", **options):
        return (await (await self.provider.stream(asking(content), **options)).collect()).text

    def received(self, data):
        *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
        for message in map(json.loads, lines):
            if self._is_strict:
                check_message(message)
            self.messages.append(message)
            self.send(self.replies.get(verb(message), ignore)(message))

    def drained(self):
        pass

    def lost(self, cause):
        pass


@contextlib.asynccontextmanager
async def connected(seqlane=None, limits=None, on_done=None, **replies):
    peer = Peer(seqlane, limits or Limits(), on_done, replies)
    try:
        await peer.connection.shake_hands(2, "/")
        yield peer
    finally:
        peer.transport.abort()
        await peer.connection.wait_gone()
