"""Tells an environment variable that holds a secret from one that is only about a secret.

Its value is masked wherever it appears, so a mistake over `AUTH_PROVIDER=openai` would ruin every
message that names that vendor.
"""

import re
from collections.abc import Mapping

from .labels import Name, classify, is_placeholder
from .shapes import looks_opaque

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
_SWITCH_VALUE = re.compile(
    r"(?:en|dis)abled?|default|optional|always|anonymous|oauth2|kerberos|negotiate|digest|api.?key",
    re.IGNORECASE,
)
_FEW_WORDS = re.compile(r"[A-Za-z]{1,11}+(?:[-_., ][A-Za-z]{1,11}+){0,2}+")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{24}")
_PATH = re.compile(r"(?:~|\.{1,2}|/[a-z]{1,12}+|/Users)(?:/[\w.@ -]++)++")


def secrets_in(environment: Mapping[str, str]) -> list[str]:
    """The values of secret-named variables, but for those too slight to be told from other text."""
    return [
        value
        for name, value in environment.items()
        if len(value) >= _SHORTEST_VALUE
        and _holds_secret(name.upper(), value)
        and not is_placeholder(name, value)
        and not _SWITCH_VALUE.fullmatch(value)
        and not _is_path(value)
    ]


def _is_path(value: str) -> bool:
    """A key in base64 may begin with a slash too."""
    return _PATH.fullmatch(value) is not None and _LONG_RUN.search(value) is None


def _holds_secret(name: str, value: str) -> bool:
    words = name.rstrip("_0123456789").split("_")
    if classify("_".join(words)) is not Name.HARMLESS:
        return True
    # The secret word may also come earlier, as in `API_KEY_EU`.
    for count in range(len(words) - 1, 0, -1):
        if (kind := classify("_".join(words[:count]))) is not Name.HARMLESS:
            return _qualifies_secret(kind, words[count:], value)
    return False


def _qualifies_secret(kind: Name, later_words: list[str], value: str) -> bool:
    """Whether the words after the secret word say which secret this is, not something about it."""
    if later_words[-1] in _PLACES or value.isdigit():
        return False
    if _SETTINGS.intersection(later_words):
        return looks_opaque(value) and "://" not in value
    return kind is Name.SURE or not _FEW_WORDS.fullmatch(value)
