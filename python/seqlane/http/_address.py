"""Where an endpoint's requests go, and the head that each begins with."""

import base64
import contextlib
import ipaddress
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from .._core import VERSION
from .._redaction import secrets_in
from .._values.checks import check_str, check_type

KEY_HEADERS = frozenset(["authorization", "x-api-key", "api-key", "x-goog-api-key"])
_KEY_PARAMETER = re.compile(r"(?i)(api[-_]?)?key=")

_DIALECTS = {"/chat/completions": "chat", "/responses": "responses", "/messages": "messages"}
_USUAL_PORTS = {"http": 80, "https": 443}
_ANTHROPIC_VERSION = "2023-06-01"
_URL_PUNCTUATION = "%/?:@!$&'()*+,;="

_HOST = re.compile(r"[!-~]+")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e\x80-\xff]*")
# These describe one connection or one body, so they are never taken from a caller.
_OWN_HEADERS = frozenset(
    "accept-encoding connection content-encoding content-length expect keep-alive te trailer"
    " transfer-encoding upgrade".split()
)


class Url(NamedTuple):
    """An HTTP URL, in the ASCII that goes on the wire."""

    scheme: str
    host: str
    port: int
    path: str
    query: str
    # The value of an `authorization` header, if the URL has a user.
    credentials: str

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        return self.host_and_port.removesuffix(f":{_USUAL_PORTS[self.scheme]}")

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"


class Address:
    """An endpoint's URL, dialect, proxy and headers. No message here quotes any of them."""

    def __init__(
        self, url: str, dialect: str | None, api_key: str, headers: Mapping[str, str] | None
    ) -> None:
        self.url = _parse_url("url", check_type("url", url, str))
        self.ref = self.url.origin + self.url.path
        self.dialect = _dialect_of(self.url) if dialect is None else _check_dialect(dialect)
        proxy = _proxy_for(self.url)
        self.proxy = _parse_url("the proxy in the environment", proxy) if proxy else None
        self._headers = {
            "host": self.url.authority,
            "user-agent": f"seqlane/{VERSION}",
            "content-type": "application/json",
            "accept": "text/event-stream, application/json",
            **({"anthropic-version": _ANTHROPIC_VERSION} if self.dialect == "messages" else {}),
            **_authorization(self.url, api_key),
            **check_headers(headers),
        }
        target, to_proxy = self.url.path or "/", {}
        # An https:// request goes through a tunnel, which the proxy cannot read.
        if self.proxy is not None and self.url.scheme == "http":
            target, to_proxy = self.url.origin + target, _proxy_headers(self.proxy)
        # Compression would hold events back.
        fixed = {"accept-encoding": "identity"} | to_proxy
        keyless = "&".join(p for p in self.url.query.split("&") if not _KEY_PARAMETER.match(p))
        query, keyless = (each and f"?{each}" for each in (self.url.query, keyless))
        self._start, self._keyless_start = (
            f"POST {target}{each} HTTP/1.1\r\n".encode() + _lines(fixed)
            for each in (query, keyless)
        )
        self._usual_lines = _lines(self._headers)
        named = {**dict(parse_qsl(self.url.query)), **self._headers, **to_proxy}
        others = {"API_KEY": api_key, "URL": url, "PROXY": proxy}
        # A key in the query may have any name, so all of the query is a secret.
        self.secrets = [*secrets_in(others), *secrets_in_headers(named), *filter(None, [query])]

    def headers_with(self, given: Mapping[str, str]) -> dict[str, str]:
        """The headers of a call that has `given`. Its own key replaces all of the endpoint's."""
        return with_key_of(given, {**self._headers, **given})

    def head(self, headers: Mapping[str, str] | None, body_bytes: int, has_url_key: bool) -> bytes:
        """A request's head, with these checked headers, or with `None` the endpoint's own."""
        start = self._start if has_url_key else self._keyless_start
        lines = self._usual_lines
        if headers is not None:
            lines = _lines({"host": self._headers["host"], **headers})
        return b"%b%bcontent-length: %d\r\n\r\n" % (start, lines, body_bytes)

    def tunnel_request(self, proxy: Url) -> bytes:
        place = self.url.host_and_port
        lines = _lines({"host": place} | _proxy_headers(proxy))
        return b"CONNECT %b HTTP/1.1\r\n%b\r\n" % (place.encode(), lines)


def check_headers(headers: Mapping[str, str] | None) -> dict[str, str]:
    """A copy with names in lower case, none of which can end its line or add another."""
    if headers is None:
        return {}
    if not isinstance(headers, Mapping):
        raise TypeError(f"headers must be a mapping, not {type(headers).__name__}")
    checked = {}
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(check_str("a header's name", name)):
            raise ValueError("a header's name has a character that HTTP does not allow")
        if not _HEADER_VALUE.fullmatch(check_str(f"the header {name}", value)):
            raise ValueError(f"the header {name} has a character that HTTP does not allow")
        if name.lower() not in _OWN_HEADERS:
            checked[name.lower()] = value
    return checked


def with_key_of(given: Mapping[str, str], headers: dict[str, str]) -> dict[str, str]:
    """`headers` with the key in `given` as their only one, if `given` has a key."""
    if not (key := {name: value for name, value in given.items() if name in KEY_HEADERS}):
        return headers
    return {name: value for name, value in headers.items() if name not in KEY_HEADERS} | key


def secrets_in_headers(headers: Mapping[str, str]) -> list[str]:
    """The credentials among these headers, which an endpoint may quote back."""
    variables = {name.replace("-", "_"): value for name, value in headers.items()}
    return secrets_in(variables, [f"{name}: {value}" for name, value in headers.items()])


def _lines(headers: Mapping[str, str]) -> bytes:
    return "".join([f"{name}: {value}\r\n" for name, value in headers.items()]).encode("latin-1")


def _parse_url(name: str, text: str) -> Url:
    # `urlsplit` would drop these in silence, and so give another URL.
    if found := re.search("[\t\r\n]", text := text.strip()):
        raise ValueError(f"{name} has a tab or a line break at character {found.end()}")
    with contextlib.suppress(ValueError, KeyError):
        parts = urlsplit(text)
        host, port = (parts.hostname or "").encode("idna").decode(), _USUAL_PORTS[parts.scheme]
        path, query = (quote(each, _URL_PUNCTUATION) for each in (parts.path, parts.query))
        user = unquote(f"{parts.username or ''}:{parts.password or ''}").encode()
        credentials = "" if user == b":" else f"Basic {base64.b64encode(user).decode()}"
        if _HOST.fullmatch(host) and parts.port != 0:
            return Url(parts.scheme, host, parts.port or port, path, query, credentials)
    raise ValueError(f"{name} must be a URL that starts with http:// or https:// and a host")


def _dialect_of(url: Url) -> str:
    for ending, dialect in _DIALECTS.items():
        if url.path.rstrip("/").endswith(ending):
            return dialect
    raise ValueError(f"url must end in one of {', '.join(_DIALECTS)}, or come with a dialect")


def _check_dialect(dialect: str) -> str:
    if check_str("dialect", dialect) not in _DIALECTS.values():
        raise ValueError(f"dialect must be one of {', '.join(_DIALECTS.values())}")
    return dialect


def _authorization(url: Url, api_key: str) -> dict[str, str]:
    if url.credentials and api_key:
        raise ValueError("a url that holds credentials cannot go with an api_key")
    if not (api_key.isascii() and api_key.isprintable()):
        raise ValueError("api_key must be printable ASCII")
    value = f"Bearer {api_key}" if api_key else url.credentials
    return {"authorization": value} if value else {}


def _proxy_headers(proxy: Url) -> dict[str, str]:
    return {"proxy-authorization": proxy.credentials} if proxy.credentials else {}


def _proxy_for(url: Url) -> str:
    """The URL of the proxy that the usual variables or the system's settings name, if any."""
    import urllib.request  # It takes as long to import as all of seqlane.

    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.host_and_port):
        return ""
    if any(_is_exempt(url, entry.strip()) for entry in proxies.get("no", "").split(",")):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_exempt(url: Url, entry: str) -> bool:
    """Whether `entry` of `NO_PROXY` covers `url`, in one of the forms that urllib does not know."""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(url.host) in ipaddress.ip_network(entry, strict=False)
    origins = (f"{url.scheme}://{place}" for place in (url.host, url.host_and_port))
    return entry == "*" or entry.rstrip("/") in origins
