"""OpenAI's chat-completions dialect, in both directions.

`bridge` is a sidecar for any endpoint that speaks it, and needs `seqlane[openai]`. The other four
let a host speak it to its own clients, and need nothing.
"""

from .._errors import error_response
from ._bridge import bridge
from ._gateway import completion, events, to_request

__all__ = ["bridge", "completion", "error_response", "events", "to_request"]
