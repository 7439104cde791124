"""Masks credentials in diagnostics, in linear time, and keeps what an operator needs.

`shapes` knows secrets by how they look, `labels` by what they are called, and `redactor` adds the
exact values that a host names and applies the masks. The other modules apply it to errors and to
a sidecar's output.
"""

from .._values.errors import set_public_filter
from .errors import Errors
from .labels import secrets_in
from .lines import StderrLines
from .public import make_public
from .redactor import Redactor, one_line, redact
from .tail import Tail

__all__ = ["Errors", "Redactor", "StderrLines", "Tail", "one_line", "redact", "secrets_in"]

set_public_filter(make_public)
