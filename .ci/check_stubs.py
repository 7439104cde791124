"""Compares the stubs in python/seqlane/_core with the native module, by mypy's stubtest.

The stubs have a file for each feature, and stubtest wants a module for each file.
"""

import sys
import types
from pathlib import Path

from mypy import stubtest

from seqlane import _core

for stub in Path("python/seqlane/_core").glob("[a-z]*.pyi"):
    module = types.ModuleType(f"{_core.__name__}.{stub.stem}")
    vars(module).update({name: each for name, each in vars(_core).items() if callable(each)})
    sys.modules[module.__name__] = module

arguments = [_core.__name__, "--allowlist", ".ci/stubtest-allowlist"]
sys.exit(stubtest.test_stubs(stubtest.parse_options(arguments)))
