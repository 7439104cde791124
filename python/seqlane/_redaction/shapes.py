"""Finds secrets by their shape: vendors' keys, JWTs, private keys and passwords in URLs.

So that the time is linear, each pattern starts only at a boundary, and is possessive or bounded.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any, AnyStr, cast

from .._core import WordFinder

# The start and end of a secret in a text.
Span = tuple[int, int]
_ShapeRule = tuple[frozenset[str], re.Pattern[str]]


class _LazyPattern:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self._pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, method := getattr(re.compile(self._pattern, self._flags), name))
        return method


def lazy_pattern(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """A pattern that is compiled when it is first used, which keeps `import seqlane` quick."""
    return cast(re.Pattern[AnyStr], _LazyPattern(pattern, flags))


_KEY_PREFIXES = """
    sk- csk- rk- pk- ak- xai- pplx- nvapi- pypi- tvly- fc- pa- key- glpat- glrt- gldt- glptt- gloas-
    glcbt- xapp- GOCSPX- bedrock-api-key- sk_ rk_ gsk_ hf_ r8_ fw_ ghp_ gho_ ghu_ ghs_ ghr_
    github_pat_ npm_ whsec_ pcsk_ jina_ tgp_v1_ lsv2_ api_org_ ntn_ dop_v1_ doo_v1_ dor_v1_
    dckr_pat_ shpat_ shpss_ shpca_ sb_secret_ sbp_ glsa_ glc_ lin_api_ sntrys_ sntryu_ esecret_
    ya29. SG. hvs. hvb. AQ. AIza ABSK ATATT 1//0""".split()
_VENDOR_KEY = lazy_pattern(
    r"(?<![A-Za-z0-9])(?:xox[a-z]-|dapi(?=[0-9a-f]{32})|"
    + "|".join(map(re.escape, _KEY_PREFIXES))
    + r")(?P<body>[\w-]{8,}+(?:(?:\.|\\*+/|\+)[\w-]{6,}+)*+=*+)",
    re.ASCII,
)
_VENDOR_KEY_STARTS = WordFinder([*_KEY_PREFIXES, "xox", "dapi"])


def _rule(hints: str, pattern: str) -> _ShapeRule:
    """Make a rule of a pattern whose last group is the secret.

    Every match must contain one of the words in `hints`, as the pattern is tried only on a text
    that has one.
    """
    return frozenset(hints.split()), lazy_pattern(pattern, re.VERBOSE | re.ASCII)


_ALWAYS_SECRET = (
    _rule("eyj", r"(?<![\w-])(eyJ[\w-]{6,}+(?:\.[\w-]++){1,4}+)"),  # JWT
    _rule("akia asia ltai", r"(?<![A-Za-z0-9])((?:AKIA|ASIA|LTAI)[A-Za-z0-9]{16,}+)"),  # Cloud key
    _rule(":aa", r"(?<!\d)\d{8,12}+:(AA[\w-]{30,}+)"),  # Telegram bot
    _rule("hooks.", r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/]++)"),
    _rule("/webhooks/", r"/api/webhooks/\d++/([\w-]++)"),
    _rule(
        "@",
        r"""://[^\s:/?\#"'<>]{0,128}+:(?:([^\s/?\#"<>]{1,2048})@       # URL password, to the last @
            | (?!\d{1,5}[/?\#])((?:(?!://)[^\s"'<>@]){1,128}+)@[\w.-])  # and with a raw / or #
        """,
    ),
    _rule("@tcp( @unix(", r"(?<![\w:])\w{1,64}+:(\S{1,128})@(?:tcp|unix)\("),  # Go's MySQL DSN
    _rule(
        "auth=( basicauth(",
        r"""(?<![a-z])(?:auth=|BasicAuth)\(["'][^"']{0,128}+["'],[ ]?["']([^"']{1,256}+)""",
    ),
    _rule(
        "-u",
        r"""(?<![\w-])(?:-u|--user|--proxy-user)[ =]["']?[^\s:"']{0,64}+:(?!\d++\s)([^\s"']++)""",
    ),
)
_SECRET_IF_OPAQUE = (
    _rule("bearer", r"(?<![A-Za-z])(?i:bearer)[ \t+]{1,8}+([\w.~+/%-]++=*+)"),
    _rule("basic", r"(?<![A-Za-z])(?i:basic)[ ]{1,8}+([A-Za-z0-9+/]++=*+)(?![\w-])"),
    _rule("code=", r"[?&]code=([\w.~%/=-]++)"),  # OAuth, Azure Functions
    _rule("@", r"://([\w.~%+=-]++)(?::[\w-]*+)?@"),  # A token as the URL's user
)
# The BEGIN or the END line may be missing, in text that was cut.
_PRIVATE_KEY = lazy_pattern(
    r"""(?P<begin>-----BEGIN[ A-Z0-9]{0,30}PRIVATE\ KEY(?:\ BLOCK)?-----\s*+)?
        (?<![A-Za-z0-9+/=])
        (?P<body>(?:(?:[A-Za-z0-9+/=\\]{16,}+|(?:Proc-Type|DEK-Info|Version|Comment):[^\n]{0,80}+)\s*+)++
                 (?:[A-Za-z0-9+/=]{1,15}+\s*+(?=[=-]|\Z)){0,2}+)
        (?P<end>-----END[ A-Z0-9]{0,30}PRIVATE\ KEY)?""",
    re.VERBOSE,
)
_PRIVATE_KEY_HINT = "PRIVATE KEY"
_HINTS = WordFinder(
    [
        _PRIVATE_KEY_HINT,
        *(hint for hints, _ in _ALWAYS_SECRET + _SECRET_IF_OPAQUE for hint in hints),
    ]
)
_RUN = lazy_pattern(r"[A-Za-z0-9]{8,}")
_WORDS = lazy_pattern(r"[A-Z]?[a-z]++(?:[A-Z][a-z]{2,}+)*+|[A-Z]++")


def looks_opaque(value: str) -> bool:
    """Whether a value has a stretch that no person would write as a word, name or number."""
    for run in _RUN.findall(value):
        if len(run) >= 24 or not (run.isdigit() or _WORDS.fullmatch(run)):
            return True
    return False


def shaped_secrets(text: str) -> Iterator[Span]:
    end = 0
    for start in _VENDOR_KEY_STARTS.starts(text):
        if start >= end and (found := _VENDOR_KEY.match(text, start)):
            body, end = found["body"], found.end()
            if (len(body) >= 12 and looks_opaque(body)) or re.search("[A-Za-z0-9]{16}", body):
                yield found.span()
    if not (hints := _HINTS.present(text)):
        return
    for found in _matches(_ALWAYS_SECRET, hints, text):
        yield found.span(found.lastindex or 0)
    for found in _matches(_SECRET_IF_OPAQUE, hints, text):
        value = found[found.lastindex or 0].rstrip(".")
        if looks_opaque(value) or (len(value) >= 12 and re.search(r"\d", value)):
            start = found.start(found.lastindex or 0)
            yield start, start + len(value)
    if _PRIVATE_KEY_HINT in text:
        for found in _PRIVATE_KEY.finditer(text):
            if found["begin"] or found["end"]:
                yield found.start("body"), found.start("body") + len(found["body"].rstrip())


def _matches(rules: Iterable[_ShapeRule], hints: list[str], text: str) -> Iterator[re.Match[str]]:
    for needed, pattern in rules:
        if not needed.isdisjoint(hints):
            yield from pattern.finditer(text)
