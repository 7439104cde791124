"""Runs the worker of the module that the first argument names."""

import importlib
import sys

import uvloop

from ..memory import settle_allocator

if __name__ == "__main__":
    settle_allocator()
    module, folder = sys.argv[1:]
    # A seqlane worker runs its own loop, and the others return a coroutine.
    if serving := importlib.import_module(module).serve(folder):
        uvloop.run(serving)
