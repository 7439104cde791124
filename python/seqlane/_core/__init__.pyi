"""The types of the native module, which is one module at run time. Each feature has a file."""

from typing import Final

from .asyncio import *  # noqa: F403
from .host import *  # noqa: F403
from .http import *  # noqa: F403
from .nats import *  # noqa: F403
from .openai import *  # noqa: F403
from .router import *  # noqa: F403
from .serve import *  # noqa: F403
from .store import *  # noqa: F403
from .stream import *  # noqa: F403
from .transport import *  # noqa: F403
from .values import *  # noqa: F403

CALLBACKS: Final[dict[str, dict[str, list[str] | None]]]
MAX_ERROR_BYTES: Final[int]
MAX_ERROR_CHARS: Final[int]
MAX_INT: Final[int]
PLUGIN_NAME_VARIABLE: Final[str]
PROTOCOL_VERSIONS: Final[tuple[int, ...]]
VERSION: Final[str]
