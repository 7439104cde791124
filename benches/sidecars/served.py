"""A `seqlane.serve` sidecar that runs the generator in model.py."""

import seqlane

from ..memory import settle_allocator
from .frames import PLUGIN_ID
from .model import generate

if __name__ == "__main__":
    settle_allocator()
    server = seqlane.serve.Server(PLUGIN_ID, "1")
    server.provider("x")(generate)
    server.run()
