"""Calls in flight on a clock that the test moves."""

import json

from seqlane._wire import protocol
from seqlane._wire.call import Call
from seqlane._wire.calls import Calls


class Line:
    def __init__(self, max_frame_bytes=1 << 20):
        self.calls = Calls(max_frame_bytes)
        self.now = 0.0
        self.settled = []

    def start(self, method=protocol.OPEN, **params):
        call = Call.of(method, params, self.settled.append)
        self.calls.start(call)
        return call

    def start_many(self, count, method=protocol.OPEN):
        return [self.start(method) for _ in range(count)]

    def send(self):
        """The calls that may go now."""
        return [
            call for call, frame in iter(lambda: self.calls.next_frame(self.now), None) if frame
        ]

    def answer(self, call, **result):
        self.calls.answer(b"%d" % call.id, json.dumps(result).encode(), None, self.now)

    def refuse(self, call, code=-32000, **error):
        error = json.dumps({"code": code, "message": "no"} | error).encode()
        self.calls.answer(b"%d" % call.id, None, error, self.now)

    def turn_away(self, call):
        self.refuse(call, protocol.BUSY_CODE)

    def wait(self, seconds):
        self.now += seconds
        self.calls.tick(self.now)

    def wait_for_deadline(self):
        """Return how long that was."""
        before, self.now = self.now, self.calls.next_deadline(can_send=True)
        self.calls.tick(self.now)
        return self.now - before
