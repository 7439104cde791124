"""Masks credentials in diagnostics, in linear time, and keeps what an operator needs.

`shapes` recognises a secret by how it looks, and `labels` by the name in front of it. `redactor`
adds the exact values that a host names or that `variables` finds, in all their `spellings`, and
applies the masks. `stderr` redacts what a sidecar prints.
"""

from .redactor import Redactor, one_line, redact, redact_line
from .stderr import StderrLines, Tail
from .variables import secrets_in

__all__ = ["Redactor", "StderrLines", "Tail", "one_line", "redact", "redact_line", "secrets_in"]
