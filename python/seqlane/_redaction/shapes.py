"""Secrets that can be told by their shape: vendors' keys, JWTs, private keys, URL passwords.

For linear time, each pattern starts only at a boundary, and is possessive or bounded.
"""

import re
from collections.abc import Iterator

Span = tuple[int, int]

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
_ALWAYS_SECRET = re.compile(
    r"""(?<![\w-])(eyJ[\w-]{6,}+(?:\.[\w-]++){1,4}+)                 # JWT
      | (?<![A-Za-z0-9])((?:AKIA|ASIA|LTAI)[A-Za-z0-9]{16,}+)        # cloud access key id
      | (?<!\d)\d{8,12}+:(AA[\w-]{30,}+)                             # Telegram bot
      | hooks\.slack\.com/(?:services|workflows|triggers)/([\w/]++)
      | /api/webhooks/\d++/([\w-]++)
      | ://[^\s:/?\#"'<>]{0,128}+:(?:([^\s/?\#"<>]{1,2048})@         # URL password, to the last @
            | (?!\d{1,5}[/?\#])((?:(?!://)[^\s"'<>@]){1,128}+)@[\w.-])  # and with a raw / or #
      | (?<![\w:])\w{1,64}+:(\S{1,128})@(?:tcp|unix)\(               # Go's MySQL DSN
      | (?<![a-z])(?:auth=|BasicAuth)\(["'][^"']{0,128}+["'],[ ]?["']([^"']{1,256}+)
      | (?<![\w-])(?:-u|--user|--proxy-user)[ =]["']?[^\s:"']{0,64}+:(?!\d++\s)([^\s"']++)
    """,
    re.VERBOSE | re.ASCII,
)
_SECRET_IF_OPAQUE = re.compile(
    r"""(?<![A-Za-z])(?i:bearer)[ \t+]{1,8}+([\w.~+/%-]++=*+)
      | (?<![A-Za-z])(?i:basic)[ ]{1,8}+([A-Za-z0-9+/]++=*+)(?![\w-])
      | [?&]code=([\w.~%/=-]++)                                      # OAuth, Azure Functions
      | ://([\w.~%+=-]++)(?::[\w-]*+)?@                              # a token as the URL's user
    """,
    re.VERBOSE | re.ASCII,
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
    for found in _ALWAYS_SECRET.finditer(text):
        yield found.span(found.lastindex or 0)
    for found in _SECRET_IF_OPAQUE.finditer(text):
        value = found[found.lastindex or 0].rstrip(".")
        if looks_opaque(value) or (len(value) >= 12 and re.search(r"\d", value)):
            start = found.start(found.lastindex or 0)
            yield start, start + len(value)
    if "PRIVATE KEY" in text:
        for found in _PRIVATE_KEY.finditer(text):
            if found["begin"] or found["end"]:
                yield found.start("body"), found.start("body") + len(found["body"].rstrip())
