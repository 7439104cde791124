"""Secrets that can be told by their name: `api_key=…`, `"password": "…"`, `--token …`.

A name is *sure* (`client_secret`) or *doubtful* (`token`, which in this field mostly counts words).
A sure name's value is masked unless it is plainly no secret; a doubtful one's only if it looks like
one. For linear time, a value is judged by its first characters, and skipped once it is masked.
"""

import enum
import functools
import re
from collections.abc import Iterator

from .shapes import Span, looks_opaque

_JUDGED_CHARS = 128


class Name(enum.Enum):
    HARMLESS = enum.auto()
    DOUBTFUL = enum.auto()
    SURE = enum.auto()


_SURE_NAME = re.compile(
    r"""(?:pass(?:word|wd|phrase|code)|pwd|secret|credentials?|authorization|cookie|_pass|_pat
      | (?:api|access|secret|private|account|subscription|auth|licen[sc]e|signing|encryption|master
          |client|app|admin|shared|functions)_?keys?
      | (?:access|refresh|auth|api|session|security|bearer|bot|private|sas|csrf|xsrf)_?token
      | (?<![a-z])id_?token
      | secret_?(?:key_?base|string|value)|client_?assertion|密钥|密码|令牌)$""",
    re.VERBOSE,
)
_DOUBTFUL_NAME = re.compile(
    r"(?:token|(?:^|_)(?:key|auth|sig|signature|jwt|pass|bearer|session_?id|secrets))$"
)
_HARMLESS_NAME = re.compile(
    r"""(?:^|_)(?:(?:sort|cache|idempotency|primary|foreign|partition|public|pub|duplicate|routing
          |object|s3|row|hash|lookup|dedup|host|websocket|unknown|missing|unexpected)_key
      | (?:page|next|continuation|eos|bos|pad|unk|sep|cls|mask|stop|start|end|max|min|first|last|per
          |special|unexpected|num|cancellation)_token
      | (?:thought|reasoning|function|method)_signature)$""",
    re.VERBOSE,
)

_LABEL = re.compile(
    r"""(?P<ending>keys?|token|secrets?|pass(?:word|wd|phrase|code)?|pwd|pat|credentials?|auth(?:orization)?
          |cookie|sig(?:nature)?|jwt|bearer|session_?id|(?<=key_)base|(?<=secret)_?(?:string|value)
          |assertion|密钥|密码|令牌)
        (?:[_-]?\d{1,2}+|_(?:prod|dev|test|staging|old|new|backup|primary|secondary|b64|base64))?
        (?P<closed>[ ]{0,8}+\\{0,16}+["']\]?)?
        (?:[ \t]{0,32}+(?P<assign>=>|:=|=(?!=)|[:：](?!:))[ \t]{0,32}+
          | (?(closed)(?P<pair>,)[ ]{0,8}+(?:\\{0,16}+["']value\\{0,16}+["']:[ ]?)?|(?!))
          | (?P<element>>)
          | (?P<words>(?:[ ](?:is|was|provided|given|used|value|invalid|expired)){0,2}+:?[ ]{1,4}+))
        (?:(?:(?P<listed>\[\]string\{|\[)|SecretStr\(|Some\()[ ]{0,8}+)?
        (?:b?(?P<escapes>\\{0,16}+)(?P<quote>["'`]))?
        (?P<scheme>(?:Bearer|Basic|Token|Bot|Api-?Key|Key|Negotiate|NTLM|Digest|OAuth|SSWS
          |[\w-]{1,16}-Key|AWS4-[\w-]{1,20}+)[ ]{1,4}+(?=\S))?""",
    re.VERBOSE | re.IGNORECASE,
)
# Where `_LABEL` may match, in lower-case text. This is far cheaper than trying it everywhere.
_LABEL_START = re.compile(
    "key|token|se(?:cret|ssion)|pa(?:ss|t)|pwd|credential|auth|cookie|sig|jwt|bearer|base"
    "|_string|_value|string|value|assertion|密钥|密码|令牌"
)
# Matched against reversed text: the rest of the name, and the word before it.
_NAME_BACKWARDS = re.compile(r"[\w.-]*+(?: [A-Za-z]++)?", re.ASCII)
_BARE_VALUE = re.compile(
    r"""(?:[!\#-%(*+\--:=?-\[^-{|~\u00c0-\u052f]++ | \\++/
        | [&;,](?![\w.-]{1,40}+[=:])(?=[\w!-%*+]) | [)\]}<>](?=[A-Za-z0-9]))++""",
    re.VERBOSE | re.ASCII,
)
_QUOTE_OR_LINE_END = {quote: re.compile(rf"(?<!\\)(\\*+){quote}|\n") for quote in "\"'`"}
_REST_OF_PHRASE = re.compile(r"(?: [^\s:=,;#]{1,64}+){1,12}+(?=\r?\n|\Z)")
_NEXT_ITEM = re.compile(r"""\\*+["'],\s*+\\*+["']([^"'\\\s]++)""")
_COOKIE = re.compile(r"([\w.-]{1,128}+)=([^\s;\"'\\\]]*+)(?:; ?(?:(?:Secure|HttpOnly); ?)*+)?")
_COOKIE_ATTRIBUTES = ("path", "domain", "expires", "max-age", "samesite")
_NO_SECRET = re.compile(
    r"""none|null|nil|true|false|undefined|empty|unset|\[?redacted\]?|[*x.]*|\$\{?[A-Z_]+\}?|[<{].*
      | not|no|is|required|missing|invalid|expired|revoked|incorrect|denied|failed|unknown
      | str|string|bearer|basic|include|omit|same-origin|os\.(?:environ|getenv).*""",
    re.VERBOSE | re.IGNORECASE,
)
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]{0,15}")
_NUMBER = re.compile(r"[\d.]{1,10}[a-z]{0,2}")
# Ids that an operator needs, and that often follow a word such as "token" in a sentence.
_PUBLIC_ID = re.compile(r"(?:req|call|msg|toolu|es|resp|chatcmpl|org|proj)[_-]")


def labelled_secrets(text: str) -> Iterator[Span]:
    lowered = text.replace("İ", "I").lower()  # The one letter whose lower case is longer.
    position = 0
    while start := _LABEL_START.search(lowered, position):
        if not (label := _LABEL.match(text, start.start())):
            position = start.start() + 1
            continue
        # A scheme may itself be a label, as in "Authorization: Api-Key …".
        position = label.end("ending")
        for span in _secrets_after(label, text):
            yield span
            position = span[1]


@functools.lru_cache(maxsize=256)
def classify(name: str) -> Name:
    words = re.sub(r"[-. ]|(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if _HARMLESS_NAME.search(words):
        return Name.HARMLESS
    # "auth pass" in a sentence is no name, though "API key" is.
    if _SURE_NAME.search(words) and not name.lower().endswith((" pass", " pat")):
        return Name.SURE
    if not _DOUBTFUL_NAME.search(words):
        return Name.HARMLESS
    is_variable = re.search(r"[A-Z0-9]_(?:KEY|TOKEN)$", name)
    return Name.SURE if is_variable else Name.DOUBTFUL


def _secrets_after(label: re.Match[str], text: str) -> Iterator[Span]:
    before = text[max(label.start() - 32, 0) : label.start()]
    lead = _NAME_BACKWARDS.sub("", before[::-1], 1)[::-1]
    name = before[len(lead) :] + label["ending"]
    kind = classify(name)
    start = label.end()
    if kind is Name.HARMLESS:
        return
    if name.lower().endswith("cookie") and label["words"] is None and _COOKIE.match(text, start):
        yield from _cookie_values(text, start)
        return
    value = text[start : _value_end(label, text, min(start + _JUDGED_CHARS, len(text)))]
    if value and not is_placeholder(name, value) and _is_secret(label, lead, name, kind, value):
        end = _value_end(label, text, len(text))
        if _is_setting(label, lead, name) and (phrase := _REST_OF_PHRASE.match(text, end)):
            end = phrase.end()
        yield start, end
        # The label may stand for a whole list.
        while label["listed"] and (item := _NEXT_ITEM.match(text, end)):
            yield item.span(1)
            end = item.end(1)


def is_placeholder(name: str, value: str) -> bool:
    is_directory = name.endswith("PWD") and value.startswith("/")
    return is_directory or (_NO_SECRET.fullmatch(value) is not None and not looks_opaque(value))


def _is_setting(label: re.Match[str], lead: str, name: str) -> bool:
    """Whether this is a `password: …` line of a configuration, whose value may hold spaces."""
    starts_line = not lead.rpartition("\n")[2].strip() and " " not in name
    is_password = label["ending"].lower().startswith("pass")
    return starts_line and is_password and label["assign"] == ":" and not label["quote"]


def _is_secret(label: re.Match[str], lead: str, name: str, kind: Name, value: str) -> bool:
    is_flag = name.rpartition(" ")[2].startswith("--")
    if label["words"] or label["pair"]:
        if is_flag:
            return not value.startswith("-") and (kind is Name.SURE or looks_opaque(value))
        if label["words"] and (_PUBLIC_ID.match(value) or "=" in value.rstrip("=")):
            return False
        return looks_opaque(value) and len(value) >= (8 if kind is Name.SURE else 20)
    if label["scheme"] and re.match(r"\w+=[^=]", value):
        return False  # A list of parameters, which have names of their own.
    if kind is Name.SURE:
        in_sentence = label["assign"] == ":" and not label["quote"] and not label["scheme"]
        if in_sentence and _PLAIN_WORD.fullmatch(value):
            goes_on = label.string.startswith(" ", label.end() + len(value))
            return not goes_on or _is_setting(label, lead, name)
        return True
    if label["assign"] == "=" and (lead.endswith(("?", "&")) or name.lower().endswith("token")):
        return len(value) >= 6 and not _NUMBER.fullmatch(value)
    return looks_opaque(value)


def _value_end(label: re.Match[str], text: str, limit: int) -> int:
    start = label.end()
    if not label["quote"]:
        bare = _BARE_VALUE.match(text, start, limit)
        return start + len(bare[0].rstrip(".:")) if bare else start
    # In JSON inside JSON, the closing quote has as many backslashes as the opening one.
    depth = len(label["escapes"])
    for found in _QUOTE_OR_LINE_END[label["quote"]].finditer(text, start, limit):
        backslashes = len(found[1] or "")
        if backslashes <= depth or (depth == 0 and backslashes % 2 == 0):
            return found.start()
    return limit


def _cookie_values(text: str, position: int) -> Iterator[Span]:
    first = position
    while cookie := _COOKIE.match(text, position):
        is_attribute = cookie[1].lower() in _COOKIE_ATTRIBUTES
        if cookie[2] and not is_attribute and (position == first or len(cookie[2]) >= 8):
            yield cookie.span(2)
        position = cookie.end()
