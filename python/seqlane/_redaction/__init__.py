"""Masks credentials in diagnostics, in linear time, and keeps what an operator needs.

`shapes` knows secrets by how they look, `labels` by what they are called, and `redactor` adds the
exact values that a host names and applies the masks.
"""

from .labels import secrets_in
from .redactor import Redactor, one_line, redact

__all__ = ["Redactor", "one_line", "redact", "secrets_in"]
