"""seqlane's exceptions, and how a failure becomes one."""

from .builder import Errors
from .classes import set_public_rule
from .public import fixed_words, for_operator, public_message

__all__ = ["Errors", "fixed_words", "for_operator"]

set_public_rule(public_message)
