"""Finds secrets by the name in front of them: `api_key=…`, `"password": "…"`, `--token …`.

A name is *sure*, like `client_secret`, or *doubtful*, like `token`, which with language models
mostly means a piece of text. A sure name's value is masked unless it is plainly no secret. A
doubtful name's value is masked only if it looks like one. So that the time is linear, a value is
judged by its first characters, and is skipped once it is masked.
"""

import enum
import functools
import re
from collections.abc import Iterator

from .._core import WordFinder
from .shapes import Span, lazy_pattern, looks_opaque

_JUDGED_CHARS = 128


class NameKind(enum.Enum):
    """How strongly a name suggests that its value is a secret."""

    HARMLESS = enum.auto()
    DOUBTFUL = enum.auto()
    SURE = enum.auto()


_SURE_NAME = lazy_pattern(
    r"""(?:pass(?:word|wd|phrase|code)|pwd|secret|credentials?|authorization|cookie|_pass|_pat
      | (?:api|access|secret|private|account|subscription|auth|licen[sc]e|signing|encryption|master
          |client|app|admin|shared|functions)_?keys?
      | (?:access|refresh|auth|api|session|security|bearer|bot|private|sas|csrf|xsrf)_?token
      | (?<![a-z])id_?token
      | secret_?(?:key_?base|string|value)|client_?assertion|密钥|密码|令牌)$""",
    re.VERBOSE,
)
_DOUBTFUL_NAME = lazy_pattern(
    r"(?:token|(?:^|_)(?:key|auth|sig|signature|jwt|pass|bearer|session_?id|secrets))$"
)
_HARMLESS_NAME = lazy_pattern(
    r"""(?:^|_)(?:(?:sort|cache|idempotency|primary|foreign|partition|public|pub|duplicate|routing
          |object|s3|row|hash|lookup|dedup|host|websocket|unknown|missing|unexpected)_key
      | (?:page|next|continuation|eos|bos|pad|unk|sep|cls|mask|stop|start|end|max|min|first|last|per
          |special|unexpected|num|cancellation)_token
      | (?:thought|reasoning|function|method)_signature)$""",
    re.VERBOSE,
)

# A label is the last word of a name, with everything between that word and the value.
_LABEL = lazy_pattern(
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
# `_LABEL` is tried only where one of these words starts.
_LABEL_STARTS = WordFinder(
    """key token secret session pass pat pwd credential auth cookie sig jwt bearer base
    _string _value string value assertion 密钥 密码 令牌""".split()
)
# This matches the start of a name and the word before it, in text that has been reversed.
_NAME_BACKWARDS = lazy_pattern(r"[\w.-]*+(?: [A-Za-z]++)?", re.ASCII)
_BARE_VALUE = lazy_pattern(
    r"""(?:[!\#-%(*+\--:=?-\[^-{|~\u00c0-\u052f]++ | \\++/
        | [&;,](?![\w.-]{1,40}+[=:])(?=[\w!-%*+]) | [)\]}<>](?=[A-Za-z0-9]))++""",
    re.VERBOSE | re.ASCII,
)
_QUOTE_OR_LINE_END = {quote: lazy_pattern(rf"(?<!\\)(\\*+){quote}|\n") for quote in "\"'`"}
_REST_OF_PHRASE = lazy_pattern(r"(?: [^\s:=,;#]{1,64}+){1,12}+(?=\r?\n|\Z)")
_NEXT_ITEM = lazy_pattern(r"""\\*+["'],\s*+\\*+["']([^"'\\\s]++)""")
_COOKIE = lazy_pattern(r"([\w.-]{1,128}+)=([^\s;\"'\\\]]*+)(?:; ?(?:(?:Secure|HttpOnly); ?)*+)?")
_COOKIE_ATTRIBUTES = ("path", "domain", "expires", "max-age", "samesite")
_NO_SECRET = lazy_pattern(
    r"""none|null|nil|true|false|undefined|empty|unset|\[?redacted\]?|[*x.]*|\$\{?[A-Z_]+\}?|[<{].*
      | not|no|is|required|missing|invalid|expired|revoked|incorrect|denied|failed|unknown
      | str|string|bearer|basic|include|omit|same-origin|os\.(?:environ|getenv).*""",
    re.VERBOSE | re.IGNORECASE,
)
_PLAIN_WORD = lazy_pattern(r"[A-Za-z][a-z]{0,15}")
_NUMBER = lazy_pattern(r"[\d.]{1,10}[a-z]{0,2}")
# Ids that an operator needs, and that often follow a word such as "token" in a sentence.
_PUBLIC_ID = lazy_pattern(r"(?:req|call|msg|toolu|es|resp|chatcmpl|org|proj)[_-]")


def labelled_secrets(text: str) -> Iterator[Span]:
    # A dotted I and the Kelvin sign are the only other letters whose lower case is in ASCII.
    folded, position = text.replace("\u0130", "I").replace("\u212a", "K"), 0
    for start in _LABEL_STARTS.starts(folded):
        if start < position or not (label := _LABEL.match(text, start)):
            continue
        # A scheme may itself be a label, as in "Authorization: Api-Key …".
        position = label.end("ending")
        for span in _secrets_after(label, text):
            yield span
            position = span[1]


@functools.lru_cache(maxsize=256)
def classify(name: str) -> NameKind:
    words = re.sub(r"[-. ]|(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if _HARMLESS_NAME.search(words):
        return NameKind.HARMLESS
    # "auth pass" in a sentence is no name, though "API key" is.
    if _SURE_NAME.search(words) and not name.lower().endswith((" pass", " pat")):
        return NameKind.SURE
    if not _DOUBTFUL_NAME.search(words):
        return NameKind.HARMLESS
    is_variable = re.search(r"[A-Z0-9]_(?:KEY|TOKEN)$", name)
    return NameKind.SURE if is_variable else NameKind.DOUBTFUL


def _secrets_after(label: re.Match[str], text: str) -> Iterator[Span]:
    """The secrets that a label introduces: none, one, or several in a list or a cookie."""
    before = text[max(label.start() - 32, 0) : label.start()]
    lead = _NAME_BACKWARDS.sub("", before[::-1], 1)[::-1]
    name = before[len(lead) :] + label["ending"]
    kind = classify(name)
    start = label.end()
    if kind is NameKind.HARMLESS:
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
    """Whether a value is plainly no secret, such as `None`, `***` or the directory in `PWD`."""
    is_directory = name.endswith("PWD") and value.startswith("/")
    return is_directory or (_NO_SECRET.fullmatch(value) is not None and not looks_opaque(value))


def _is_setting(label: re.Match[str], lead: str, name: str) -> bool:
    """Whether this is a `password: …` line of a configuration, whose value may hold spaces."""
    starts_line = not lead.rpartition("\n")[2].strip() and " " not in name
    is_password = label["ending"].lower().startswith("pass")
    return starts_line and is_password and label["assign"] == ":" and not label["quote"]


def _is_secret(label: re.Match[str], lead: str, name: str, kind: NameKind, value: str) -> bool:
    is_flag = name.rpartition(" ")[2].startswith("--")
    if label["words"] or label["pair"]:
        if is_flag:
            return not value.startswith("-") and (kind is NameKind.SURE or looks_opaque(value))
        if label["words"] and (_PUBLIC_ID.match(value) or "=" in value.rstrip("=")):
            return False
        return looks_opaque(value) and len(value) >= (8 if kind is NameKind.SURE else 20)
    if label["scheme"] and re.match(r"\w+=[^=]", value):
        return False  # This is a list of parameters, which have names of their own.
    if kind is NameKind.SURE:
        in_sentence = label["assign"] == ":" and not label["quote"] and not label["scheme"]
        if in_sentence and _PLAIN_WORD.fullmatch(value):
            goes_on = label.string.startswith(" ", label.end() + len(value))
            return not goes_on or _is_setting(label, lead, name)
        return True
    if label["assign"] == "=" and (lead.endswith(("?", "&")) or name.lower().endswith("token")):
        return len(value) >= 6 and not _NUMBER.fullmatch(value)
    return looks_opaque(value)


def _value_end(label: re.Match[str], text: str, limit: int) -> int:
    """Where the value after a label ends, or `limit` if that comes first."""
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
