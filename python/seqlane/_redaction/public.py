"""Makes an error's message fit for the person who made the request."""

import re

from .redactor import Redactor

_NO_MESSAGE = "the request failed"
_PATH_MASK = "[path]"

# Everything from here on is a program's output or a stack trace, which may hold anything.
# By now a line break is spelled `\n`.
_PRIVATE_REST = re.compile(
    r"""(?:\b|(?<=\\n))(?:
        (?i:std(?:err|out)(?:[ _](?:tail|output|sample))?)\\*+["']?[ ]?[:=]
      | (?:Exception\ Group\ )?Traceback\ \(most\ recent
      | File\ \\*+"[^"]{1,512}+",\ line\ \d
      | goroutine\ \d++\ \[
      | (?i:stack\ ?(?:back)?trace|backtrace|traceback)\\*+["']?:
      | panicked\ at\b
    )
    | \\n(?:[ \t]|\\t){1,16}+at\ .{0,256}?:\d                    # a frame in Node or Java
    """,
    re.VERBOSE,
)
_PATH_START = r"""(?:
    /(?!/) | \.{1,2}/ | ~[\w-]{0,32}+/ | [a-z+]{1,16}+:///++     # also file:/// and unix:///
  | [A-Za-z]:[\\/](?!/) | \\\\(?=\w++\\)                         # a Windows drive or share
)"""
_PATH = re.compile(
    rf"""(?P<url>(?<![\w+.-])[a-z][\w+.-]{{0,16}}+://(?!/)[^\s"'<>]*+)
      | (?P<route>(?<![\w/])/(?:api/)?v\d++(?:beta\d*+|alpha\d*+)?/[\w/.:-]*+)
      | (?<=["'`]){_PATH_START}[^"'`]{{2,1024}}+(?=["'`])        # quoted, so it may hold spaces
      | (?:(?<![\w/.~\\<*\#\])])|(?<=\\[nt])){_PATH_START}(?=[^\s\d/]|\d++[^\s\d])
            (?:[^\s"'`<>|,;:()\[\]]++|:(?=/)|[ ](?=[\w.-]++[/\\]\w))++
      | (?<![\w/.-])(?!plugin/)(?:[\w.-]++/)++[\w-]++            # relative, known by its file type
            \.(?:py[ci]?|go|rs|[cm]?js|ts|rb|java|sh|so|json|ya?ml|toml|ini|env|pem|key|log|txt
                |db|sqlite3?|sock|gguf|safetensors|bin)\b
    """,
    re.VERBOSE,
)

_redactor = Redactor()


def make_public(message: str) -> str:
    """One redacted line, with no program output, stack trace or file path."""
    line = _redactor.line(message)
    if private := _PRIVATE_REST.search(line):
        line = _without_trailing_separators(line[: private.start()])
    return _PATH.sub(_mask_path, line) or _NO_MESSAGE


def _mask_path(found: re.Match[str]) -> str:
    return found[0] if found["url"] or found["route"] else _PATH_MASK


def _without_trailing_separators(text: str) -> str:
    while (shorter := text.rstrip(" \t;:,+|([{\"'").removesuffix("\\n")) != text:
        text = shorter
    return text
