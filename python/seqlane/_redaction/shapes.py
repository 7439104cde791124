"""Secrets that can be told by their shape: vendors' keys, JWTs, private keys, URL passwords.

For linear time, each pattern starts only at a boundary, and is possessive or bounded.
"""

import re
from collections.abc import Iterable, Iterator

Span = tuple[int, int]
_Rule = tuple[list[str], re.Pattern[str]]

_VENDOR_KEY = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        (?:c?sk|rk|pk|ak|xai|pplx|nvapi|pypi|tvly|fc|pa|key|gl(?:pat|rt|dt|ptt|oas|cbt)
          |xox[a-z]|xapp|GOCSPX|bedrock-api-key)-
      | (?:sk|rk|gsk|hf|r8|fw|gh[pousr]|github_pat|npm|whsec|pcsk|jina|tgp_v1|lsv2|api_org|ntn
          |do[por]_v1|dckr_pat|shp(?:at|ss|ca)|sb_secret|sbp|glsa|glc|lin_api|sntry[su]|esecret)_
      | (?:ya29|SG|hv[sb]|AQ)\. | AIza | ABSK | ATATT | dapi(?=[0-9a-f]{32}) | 1//0
      )(?P<body>[\w-]{8,}+(?:(?:\.|\\*+/|\+)[\w-]{6,}+)*+=*+)""",
    re.VERBOSE | re.ASCII,
)


def _rule(hints: str, pattern: str) -> _Rule:
    """A pattern whose last group is the secret, and words of which each match holds one.

    Looking for the words, in lower case, is far cheaper than trying the pattern.
    """
    return hints.split(), re.compile(pattern, re.VERBOSE | re.ASCII)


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
# Either marker may be missing, in text that was cut.
_PRIVATE_KEY = re.compile(
    r"""(?P<begin>-----BEGIN[ A-Z0-9]{0,30}PRIVATE\ KEY(?:\ BLOCK)?-----\s*+)?
        (?<![A-Za-z0-9+/=])
        (?P<body>(?:(?:[A-Za-z0-9+/=\\]{16,}+|(?:Proc-Type|DEK-Info|Version|Comment):[^\n]{0,80}+)\s*+)++
                 (?:[A-Za-z0-9+/=]{1,15}+\s*+(?=[=-]|\Z)){0,2}+)
        (?P<end>-----END[ A-Z0-9]{0,30}PRIVATE\ KEY)?""",
    re.VERBOSE,
)
_RUN = re.compile(r"[A-Za-z0-9]{8,}")
_WORDS = re.compile(r"[A-Z]?[a-z]++(?:[A-Z][a-z]{2,}+)*+|[A-Z]++")


def looks_opaque(value: str) -> bool:
    """Whether a value has a stretch that no person would write as a word, name or number."""
    for run in _RUN.findall(value):
        if len(run) >= 24 or not (run.isdigit() or _WORDS.fullmatch(run)):
            return True
    return False


def shaped_secrets(text: str) -> Iterator[Span]:
    for found in _VENDOR_KEY.finditer(text):
        body = found["body"]
        if (len(body) >= 12 and looks_opaque(body)) or re.search("[A-Za-z0-9]{16}", body):
            yield found.span()
    for found in _matches(_ALWAYS_SECRET, text):
        yield found.span(found.lastindex or 0)
    for found in _matches(_SECRET_IF_OPAQUE, text):
        value = found[found.lastindex or 0].rstrip(".")
        if looks_opaque(value) or (len(value) >= 12 and re.search(r"\d", value)):
            start = found.start(found.lastindex or 0)
            yield start, start + len(value)
    if "PRIVATE KEY" in text:
        for found in _PRIVATE_KEY.finditer(text):
            if found["begin"] or found["end"]:
                yield found.start("body"), found.start("body") + len(found["body"].rstrip())


def _matches(rules: Iterable[_Rule], text: str) -> Iterator[re.Match[str]]:
    lowered = text.lower()
    for hints, pattern in rules:
        if any(hint in lowered for hint in hints):
            yield from pattern.finditer(text)
