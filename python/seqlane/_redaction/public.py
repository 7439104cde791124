"""Makes an error's message fit for the person who made the request."""

import re

from .redactor import Redactor

_NO_MESSAGE = "the request failed"
_PATH_MASK = "[path]"

# Everything from here on is a program's output or a stack trace, which may hold anything.
# By now a line break is spelled `\n`.
_PRIVATE_REST = re.compile(
    r"""(?:\b|(?<=\\[nrt]))(?:
        (?i:std(?:err|out)(?:[ _](?:tail|output|sample|was))?)(?:\\*+["']?[ ]?[:=]|[ ]---)
      | (?:Exception\ Group\ )?Traceback\ \(most\ recent
      | File\ (?:\\*+"[^"]{1,512}+"|&quot;[^&]{1,512}+&quot;),\ line\ \d
      | goroutine\ \d++\ \[
      | (?i:stack\ ?(?:back)?trace|backtrace|traceback)\\*+["']?:
      | stack\\*+["']:
      | panicked\ at\b
    )
    | (?:\\n|<br>)(?:[ \t]|\\t|&nbsp;){1,16}+                    # a frame in Node, Java, C# or Ruby
        (?:at\ [\w$<>]++\.[\w$<>.]++\( | (?:at|from)\ .{0,256}?:\d)
    """,
    re.VERBOSE,
)
_PATH_START = r"""(?:
    /(?!/) | \\/ | \.{1,2}/ | ~[\w-]{0,32}+/ | \$\{?[A-Z_]++\}?/ | %[A-Z_]++%\\
  | [a-z+]{1,16}+:///++ | (?:file|http\+unix)://                 # also file:/// and unix:///
  | [A-Za-z]:[\\/](?!/) | \\\\(?=[\w.-]++\\)                     # a Windows drive or share
)"""
_PATH_REST = r"""(?:
    [^\s"'`<>|,;:()\[\]*]++ | :(?=/) | (?:'|[ ](?:Files[ ])?)(?=(?:[\w.-]++|\(x86\))[/\\]\w)
  | \(x86\)
)++"""
_PATH = re.compile(
    rf"""(?P<url>(?<![\w+.-])(?!file:|http\+unix:)[a-z][\w+.-]{{0,16}}+://(?!/)[^\s"'<>]*+)
      | (?P<route>(?<![\w/])/(?:api/)?v\d++(?:beta\d*+|alpha\d*+)?/[\w/.:-]*+)
      | (?P<os_error>\[Errno\ \d++\][\w /]{{1,64}}+:\ b?')[^']++  # Python names the file there
      | (?<=["'`]){_PATH_START}[^"'`]{{2,1024}}+(?=["'`])        # quoted, so it may hold spaces
      | (?:(?<![\w/.~\\<*\#\])])|(?<=\\[nt])){_PATH_START}(?=[^\s\d/]|\d++[^\s\d]){_PATH_REST}
      | (?<![a-z0-9/.\#])/(?:home|Users|root|srv|var|etc|opt|usr|tmp|mnt)/{_PATH_REST}
      | (?<![\w/.-])(?!plugin/)(?:[\w.-]++/)++[\w-]++            # relative, known by its file type
            \.(?:py[ci]?|go|rs|[cm]?js|ts|rb|java|sh|so|jsonl?|ya?ml|toml|ini|env|pem|key|log|txt|md
                |csv|pdf|db|sqlite3?|sock|gguf|safetensors|onnx|pth?|pkl|bin)\b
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
    if found["url"] or found["route"]:
        return found[0]
    return (found["os_error"] or "") + _PATH_MASK


def _without_trailing_separators(text: str) -> str:
    while (
        shorter := text.rstrip(" \t;:,+|([{\"'-").removesuffix("\\n").removesuffix("\\r")
    ) != text:
        text = shorter
    return text
