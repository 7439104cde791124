"""Masks the secrets that the other modules find, and makes the result safe to print."""

import re
from collections.abc import Iterable, Iterator

from .._core import MAX_ERROR_CHARS
from .._values.checks import check_items, check_str
from .labels import labelled_secrets
from .shapes import Span, lazy_pattern, shaped_secrets
from .spellings import SHORTEST_PART, from_html, from_url, spellings

MASK = "[REDACTED]"
_SHOWN_CHARS = MAX_ERROR_CHARS // 2
_RECENT_LINES = 16
# A proxy may put one error page inside another.
_HTML_LAYERS = 2

# Colour codes are removed first, as they can sit between a label and its value.
_ANSI_SEQUENCE = lazy_pattern(r"\x1b\[[0-?]{0,40}[ -/]{0,4}[@-~]")
# The carriage return of a CRLF stays. `re` searches fastest for a pattern that starts with a set.
_UNPRINTABLE = lazy_pattern(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff](?<!\r(?=\n))"
)
_ESCAPED_PUNCTUATION = lazy_pattern(
    r"(?:%(?:25)?|(?<!\\)\\++(?:u00|x))(0[9ad]|2[0267c]|3[a-f]|[57][bd])"
    r"|(?<!\\)\\++([nrt])|(?<!\\)\\++(?:u001b|x1b|033)\[[\d;]{0,40}m",
    re.IGNORECASE,
)
_PUNCTUATION = {"n": "\n", "r": "\n", "t": " "}


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask the credentials in `text`, and every one of `secrets`.

    Line breaks and tabs stay. Other control characters are removed or escaped.
    """
    return Redactor(secrets).text(text)


def one_line(redacted: str) -> str:
    """Escape line breaks, with which a sidecar could forge a line of the host's log."""
    return redacted.replace("\r", "\\r").replace("\n", "\\n")


class Redactor:
    """Masks the credentials in texts, and every one of `secrets` in any spelling."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        secrets = check_items("secrets", secrets, check_str)
        self._exact = {form for secret in secrets for form in spellings(secret) if form.strip()}
        self._recent_lines: dict[str, str] = {}

    def text(self, text: str) -> str:
        text = _ANSI_SEQUENCE.sub("", check_str("text", text))
        return _apply(text, self._spans(text), 0, len(text))

    def line(self, text: str) -> str:
        """Redact `text` as one line of bounded length. A secret that the cut splits is masked."""
        text = check_str("text", text)[:MAX_ERROR_CHARS]
        # Streams tend to fail together, with one message.
        if (shown := self._recent_lines.get(text)) is None:
            plain, cut = _ANSI_SEQUENCE.sub("", text), _plain_length(text[:_SHOWN_CHARS])
            shown = one_line(_apply(plain, self._spans(plain), 0, cut))
            if len(text) > _SHOWN_CHARS:
                shown += "…"
            if len(self._recent_lines) >= _RECENT_LINES:
                self._recent_lines.clear()
            self._recent_lines[text] = shown
        return shown

    def tail(self, before: str, shown: str) -> str:
        """Redact `shown`, which may begin inside a secret from `before`, or end inside one."""
        text = _ANSI_SEQUENCE.sub("", before + shown)
        start = min(_plain_length(before), len(text))
        return _apply(text, [*self._spans(text), *self._unfinished_secrets(text)], start, len(text))

    def _spans(self, text: str, html_layers: int = _HTML_LAYERS) -> Iterator[Span]:
        yield from self._exact_secrets(text)
        if self._exact and "%" in text:
            url = from_url(text)
            yield from map(url.in_original, self._exact_secrets(url.text))
        if html_layers and ";" in text and (page := from_html(text)).text != text:
            yield from map(page.in_original, self._spans(page.text, html_layers - 1))
        views = {text}
        if "\\" in text or "%" in text:
            views.add(_ESCAPED_PUNCTUATION.sub(_unescape_in_place, text))
        for view in views:
            yield from shaped_secrets(view)
            yield from labelled_secrets(view)

    def _exact_secrets(self, text: str) -> Iterator[Span]:
        for secret in self._exact:
            end = 0
            while (start := text.find(secret, end)) >= 0:
                end = start + len(secret)
                yield start, end

    def _unfinished_secrets(self, text: str) -> Iterator[Span]:
        """The exact secrets whose beginning is at the very end of `text`."""
        for secret in self._exact:
            start = text.rfind(secret[:SHORTEST_PART], -len(secret))
            if start >= 0 and secret.startswith(text[start:]):
                yield start, len(text)


# `Redactor.line` for a text with no exact secrets to go with it.
redact_line = Redactor().line


def _plain_length(text: str) -> int:
    return len(_ANSI_SEQUENCE.sub("", text))


def _unescape_in_place(escape: re.Match[str]) -> str:
    """Replace an escape with its character, padded so that positions in the text do not move."""
    code, name = escape[1], escape[2] or ""
    plain = chr(int(code, 16)) if code else _PUNCTUATION.get(name.lower(), " ")
    return plain.rjust(len(escape[0]))


def _apply(text: str, spans: Iterable[Span], position: int, stop: int) -> str:
    """Return `text[position:stop]` with the spans masked and unprintable characters escaped."""
    parts: list[str] = []
    for start, end in sorted(spans):
        if end > position and start < stop:
            if start > position or not parts:
                parts += (text[position:start], MASK)
            position = end
    parts.append(text[position:stop])
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], "".join(parts))
