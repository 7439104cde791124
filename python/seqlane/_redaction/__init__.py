"""Masks credentials in diagnostics, in linear time, and keeps what an operator needs.

`shapes` knows secrets by how they look, `labels` by what they are called, and `redactor` adds the
exact values that a host names, or that `variables` finds, in all their `spellings`, and applies the
masks. The other modules use it on a sidecar's output.
"""

from .lines import StderrLines
from .redactor import Redactor, one_line, redact, redact_line
from .tail import Tail
from .variables import secrets_in

__all__ = [
    "Redactor",
    "StderrLines",
    "Tail",
    "one_line",
    "redact",
    "redact_line",
    "secrets_in",
]
