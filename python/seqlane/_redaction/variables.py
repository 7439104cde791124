"""Finds the secrets in a process's environment and arguments.

A variable that holds a secret must be told apart from one that is only about a secret. A secret is
masked wherever it appears, so taking `AUTH_PROVIDER=openai` for one would ruin every message that
names that vendor.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from .labels import NameKind, classify, is_placeholder, labelled_secrets
from .shapes import lazy_pattern, looks_opaque, shaped_secrets

_SHORTEST_VALUE = 6

# As a name's last word, these say where a secret is, or what it is called.
_PLACES = frozenset(
    """FILE FILES FILENAME PATH DIR DIRECTORY FOLDER SOCK SOCKET URL URI ENDPOINT HOST HOSTNAME
    DOMAIN ISSUER AUDIENCE NAME ARN ENV VAR VARIABLE STORE PREFIX REF REFERENCE""".split()
)
# After the secret word, these say how a secret is got, kept or used.
_SETTINGS = _PLACES | frozenset(
    """PROVIDER PROVIDERS VENDOR BACKEND DRIVER ENGINE PLUGIN MANAGER HELPER HANDLER SOURCE LOCATION
    STORAGE VAULT CACHE COMMAND CMD CLASS TYPE KIND MODE METHOD SCHEME STRATEGY MECHANISM PROTOCOL
    FLOW POLICY FORMAT ENCODING ALGORITHM ALG ALGO CIPHER HASHER VERSION HEADER FIELD PARAM LABEL
    ALIAS ID OWNER REALM SCOPE SCOPES ROLE REGION PROJECT TENANT NAMESPACE PROFILE SERVER MODEL
    ENABLED DISABLED REQUIRED STATUS LEVEL TTL TIMEOUT EXPIRY EXPIRES EXPIRATION LIFETIME AGE
    ROTATION INTERVAL LIMIT BUDGET LENGTH SIZE COUNT PROMPT SAMESITE""".split()
)
_SWITCH_VALUE = lazy_pattern(
    r"(?:en|dis)abled?|default|optional|always|anonymous|oauth2|kerberos|negotiate|digest|api.?key",
    re.IGNORECASE,
)
_FEW_WORDS = lazy_pattern(r"[A-Za-z]{1,11}+(?:[-_., ][A-Za-z]{1,11}+){0,2}+")
_SETTING_NAME = lazy_pattern(r"-{0,2}[A-Za-z][\w-]*+")
_LONG_RUN = lazy_pattern(r"[A-Za-z0-9]{24}")
_PATH = lazy_pattern(r"(?:~|\.{1,2}|/[a-z]{1,12}+|/Users)(?:/[\w.@ -]++)++")


def secrets_in(environment: Mapping[str, str], argv: Sequence[str] = ()) -> list[str]:
    """The values of secret-named variables and flags, and the secrets inside URLs and headers.

    Values that are too short or too common to be told from other text are left out.
    """
    named = (
        value
        for name, value in (*environment.items(), *_settings_in(argv))
        if _holds_secret(name.upper(), value) and not is_placeholder(name, value)
    )
    urls = (value for value in environment.values() if "://" in value)
    return [
        value
        for value in (*named, *_secrets_inside([*urls, *argv]))
        if len(value) >= _SHORTEST_VALUE
        and not _SWITCH_VALUE.fullmatch(value)
        and not _is_path(value)
    ]


def _settings_in(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Read `--name value`, `--name=value` and `NAME=value` as if they were variables."""
    for argument, following in pairwise([*argv, "-"]):
        name, equals, value = argument.partition("=")
        if _SETTING_NAME.fullmatch(name) and (equals or (name[0] == "-" and following[:1] != "-")):
            yield name.lstrip("-").replace("-", "_"), value if equals else following


def _secrets_inside(texts: Iterable[str]) -> Iterator[str]:
    # In a script of many lines, what follows a secret's name is code.
    for text in (each for each in texts if "\n" not in each):
        spans = [*shaped_secrets(text), *(labelled_secrets(text) if ":" in text else ())]
        for start, end in spans:
            from urllib.parse import unquote  # It is slow to import, and seldom needed.

            yield from {text[start:end], unquote(text[start:end])}


def _is_path(value: str) -> bool:
    """Whether a value is a file's path. A key in base64 may begin with a slash too."""
    return _PATH.fullmatch(value) is not None and _LONG_RUN.search(value) is None


def _holds_secret(name: str, value: str) -> bool:
    words = name.rstrip("_0123456789").split("_")
    if classify("_".join(words)) is not NameKind.HARMLESS:
        return True
    # The secret word may also come earlier, as in `API_KEY_EU`.
    for count in range(len(words) - 1, 0, -1):
        if (kind := classify("_".join(words[:count]))) is not NameKind.HARMLESS:
            return _qualifies_secret(kind, words[count:], value)
    return False


def _qualifies_secret(kind: NameKind, later_words: list[str], value: str) -> bool:
    """Whether the words after the secret word say which secret this is, not something about it."""
    if later_words[-1] in _PLACES or value.isdigit():
        return False
    if _SETTINGS.intersection(later_words):
        return looks_opaque(value) and "://" not in value
    return kind is NameKind.SURE or not _FEW_WORDS.fullmatch(value)
