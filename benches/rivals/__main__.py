"""Runs one rival's worker."""

import importlib
import sys

import uvloop

from ..memory import settle_allocator

if __name__ == "__main__":
    settle_allocator()
    rival, folder = sys.argv[1:]
    if serving := importlib.import_module(f"{__package__}.{rival}").serve(folder):
        uvloop.run(serving)
