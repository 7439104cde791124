"""The model, behind `seqlane.serve`. The arguments are extensions that it is not to offer."""

import sys

import seqlane
from seqlane.serve import _handshake

from ..memory import settle_allocator
from .frames import PLUGIN_ID
from .model import generate

if __name__ == "__main__":
    announced = _handshake.announce(seqlane.Limits().max_frame_bytes)
    announced["extensions"] = [each for each in announced["extensions"] if each not in sys.argv]
    _handshake.announce = lambda _: announced
    settle_allocator()
    server = seqlane.serve.Server(PLUGIN_ID, "1")
    server.provider("x")(generate)
    server.run()
