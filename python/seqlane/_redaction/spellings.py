"""The ways in which a secret is spelled when a program quotes it.

String literals have few dialects, so those spellings are listed. HTML and URL encoders each escape
their own choice of characters, so there the text is decoded instead.

`html`, `json` and `urllib` are slow to import and seldom needed, so they are imported where used.
"""

import re
from bisect import bisect_right
from collections.abc import Callable

from .shapes import Span, lazy_pattern

# Fewer characters of a secret than this give nothing away, and would match innocent text.
SHORTEST_PART = 8

# Go's JSON spells the `&` as `\u0026`.
_HTML_ESCAPE = lazy_pattern(r"(?:&|(?<!\\)\\++u0026)(#?\w{2,8}+;)", re.ASCII)
# This matches one character, which may take several bytes.
_URL_ESCAPE = lazy_pattern(r"%[0-9a-f]{2}(?:%[89ab][0-9a-f]){0,3}+", re.IGNORECASE)
# No quoting changes a secret that is made of these characters.
_NEVER_ESCAPED = lazy_pattern(r"[A-Za-z0-9_.-]*")


def spellings(secret: str) -> set[str]:
    """List the secret as it is, escaped once or twice, encoded for a URL, and line by line."""
    if _NEVER_ESCAPED.fullmatch(secret):
        return {secret}
    import json
    from urllib.parse import quote, quote_plus

    encoded = secret.encode(errors="replace")
    forms = {secret, secret.strip(), secret.replace(" ", "+")}
    forms.update((quote(encoded), quote(encoded, safe=""), quote_plus(encoded)))
    forms.update(line.strip() for line in secret.splitlines() if len(line) >= SHORTEST_PART)
    literals = {repr(secret)[1:-1], ascii(secret)[1:-1], repr(encoded)[2:-1]}
    for ensure_ascii in (True, False):
        in_json = json.dumps(secret, ensure_ascii=ensure_ascii)[1:-1]
        in_go_json = re.sub("[<>&]", lambda sign: f"\\u{ord(sign[0]):04x}", in_json)
        literals.update((in_json, in_go_json, in_json.replace("/", "\\/")))
    return forms | literals | {json.dumps(literal)[1:-1] for literal in literals}


class DecodedText:
    """A text with one layer of escapes undone. It can map a span back to the original text."""

    def __init__(
        self, original: str, escape: re.Pattern[str], decode: Callable[[re.Match[str]], str]
    ) -> None:
        # For each escape, these hold where it ends in `text`, and how much shorter `text` is there.
        self._places, self._lost = [0], [0]
        self._decode = decode
        self.text = escape.sub(self._undo, original)

    def in_original(self, span: Span) -> Span:
        start, end = (place + self._lost[bisect_right(self._places, place) - 1] for place in span)
        return start, end

    def _undo(self, escape: re.Match[str]) -> str:
        plain = self._decode(escape)
        self._lost.append(self._lost[-1] + len(escape[0]) - len(plain))
        self._places.append(escape.end() - self._lost[-1])
        return plain


def from_html(text: str) -> DecodedText:
    import html

    return DecodedText(text, _HTML_ESCAPE, lambda escape: html.unescape(f"&{escape[1]}"))


def from_url(text: str) -> DecodedText:
    from urllib.parse import unquote

    return DecodedText(text, _URL_ESCAPE, lambda escape: unquote(escape[0]))
