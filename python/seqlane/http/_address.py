"""Where an endpoint's requests go, and the head that each begins with."""

import base64
import contextlib
import re
import urllib.request
from collections.abc import Mapping

from yarl import URL

from .._core import VERSION
from .._redaction import secrets_in
from .._values.checks import check_str, check_type

_DIALECTS = {"/chat/completions": "chat", "/responses": "responses", "/messages": "messages"}
_ANTHROPIC_VERSION = "2023-06-01"

_HOST = re.compile(r"[!-~]+")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e\x80-\xff]*")
# These describe one connection or one body, so they are never taken from a caller.
_OWN_HEADERS = frozenset(
    "accept-encoding connection content-encoding content-length expect keep-alive te trailer"
    " transfer-encoding upgrade".split()
)


class Address:
    """An endpoint's URL, dialect, proxy and headers. No message here quotes any of them."""

    def __init__(
        self, url: str, dialect: str | None, api_key: str, headers: Mapping[str, str] | None
    ) -> None:
        given = _parse_url(url)
        self.url = given.with_user(None).with_fragment(None)
        self.ref = str(self.url.with_query(None))
        self.dialect = _dialect_of(given) if dialect is None else _check_dialect(dialect)
        self.proxy = _proxy_for(self.url)
        self._headers = {
            "host": str(self.url.host_port_subcomponent),
            "user-agent": f"seqlane/{VERSION}",
            "content-type": "application/json",
            "accept": "text/event-stream, application/json",
            # Compression would hold events back.
            "accept-encoding": "identity",
            **_credentials(given, self.dialect, api_key),
        }
        target = self.url.raw_path_qs
        # An https:// request goes through a tunnel, which the proxy cannot read.
        if self.proxy is not None and self.url.scheme == "http":
            target = str(self.url)
            if self.proxy.user or self.proxy.password:
                self._headers["proxy-authorization"] = _basic(self.proxy)
        self._headers |= check_headers(headers)
        self._request_line = f"POST {target} HTTP/1.1\r\n"
        self._usual_head = self._head(self._headers)
        others = {"API_KEY": api_key, "URL": str(given), "PROXY": str(self.proxy or "")}
        self.secrets = [*secrets_in(others), *secrets_in_headers({**given.query, **self._headers})]
        if query := given.raw_query_string:  # A key in it may have any name.
            self.secrets.append(f"?{query}")

    def request(self, body: bytes, headers: Mapping[str, str]) -> bytes:
        """A whole request. `headers` have been through `check_headers`."""
        head = self._head({**self._headers, **headers}) if headers else self._usual_head
        return b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body)

    def _head(self, headers: Mapping[str, str]) -> bytes:
        lines = (f"{name}: {value}\r\n" for name, value in headers.items())
        return "".join([self._request_line, *lines]).encode("latin-1")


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


def secrets_in_headers(headers: Mapping[str, str]) -> list[str]:
    """The credentials among them, which an endpoint may quote back."""
    variables = {name.replace("-", "_"): value for name, value in headers.items()}
    return secrets_in(variables, [f"{name}: {value}" for name, value in headers.items()])


def _parse_url(text: str) -> URL:
    try:
        url = URL(check_type("url", text, str).strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not _HOST.fullmatch(url.raw_host or ""):
        raise ValueError("url must be a URL that starts with http:// or https:// and a host")
    return url


def _dialect_of(url: URL) -> str:
    for ending, dialect in _DIALECTS.items():
        if url.path.rstrip("/").endswith(ending):
            return dialect
    raise ValueError(f"url must end in one of {', '.join(_DIALECTS)}, or come with a dialect")


def _check_dialect(dialect: str) -> str:
    if check_str("dialect", dialect) not in _DIALECTS.values():
        raise ValueError(f"dialect must be one of {', '.join(_DIALECTS.values())}")
    return dialect


def _credentials(url: URL, dialect: str, api_key: str) -> dict[str, str]:
    headers = {"anthropic-version": _ANTHROPIC_VERSION} if dialect == "messages" else {}
    if url.user or url.password:
        if api_key:
            raise ValueError("a url that holds credentials cannot go with an api_key")
        headers["authorization"] = _basic(url)
    elif api_key:
        if not (api_key.isascii() and api_key.isprintable()):
            raise ValueError("api_key must be printable ASCII")
        headers["authorization"] = f"Bearer {api_key}"
        if dialect == "messages":
            headers["x-api-key"] = api_key
    return headers


def _basic(url: URL) -> str:
    return "Basic " + base64.b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()


def _proxy_for(url: URL) -> URL | None:
    """By the usual variables, or the system's settings."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    with contextlib.suppress(ValueError):
        parsed = URL(proxy if "://" in proxy else f"http://{proxy}")
        if parsed.scheme in ("http", "https"):
            return parsed
    raise ValueError("the proxy in the environment must be an http:// or https:// URL")
