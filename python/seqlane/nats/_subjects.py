"""Builds every subject and service name, and only from tokens that have been checked."""

import re
from typing import NamedTuple

# A server closes the whole client on a control line of over 4 KiB.
_MAX_TOKEN_CHARS = 256
_TOKEN = re.compile(rf"[A-Za-z0-9_-]{{1,{_MAX_TOKEN_CHARS}}}")


class LinkSubjects(NamedTuple):
    """The subjects of one link, as one of its ends sees them."""

    inbox: str
    peer: str
    # Packets go to this subject until the peer has answered one, and then to `peer`.
    first: str


class WorkerAddress(NamedTuple):
    """Identifies a running worker. Permissions can use `name`; `instance` is its service id."""

    plugin: str
    name: str
    instance: str

    @property
    def endpoint(self) -> str:
        return f"seqlane.{self.plugin}.worker.{self.name}.{self.instance}"

    def host_subjects(self, link_id: bytes) -> LinkSubjects:
        worker = self.worker_subjects(link_id)
        return LinkSubjects(inbox=worker.peer, peer=worker.inbox, first=self.endpoint)

    def worker_subjects(self, link_id: bytes) -> LinkSubjects:
        host = f"seqlane.{self.plugin}.host.{self.name}.{link_id.hex()}"
        return LinkSubjects(inbox=f"{self.endpoint}.{link_id.hex()}", peer=host, first=host)


def plugin_token(plugin_id: str) -> str:
    """Encode a plugin id as one subject token that no other id gives: `a.b` becomes `a_2eb`."""
    token = re.sub(rb"[^A-Za-z0-9-]", lambda odd: b"_%02x" % odd[0][0], plugin_id.encode()).decode()
    if not is_token(token):
        raise ValueError(f"plugin_id must fit in {_MAX_TOKEN_CHARS} characters of a NATS subject")
    return token


def is_token(text: str) -> bool:
    return _TOKEN.fullmatch(text) is not None


def service_name(plugin: str) -> str:
    return f"seqlane-{plugin}"


def ping_subject(plugin: str) -> str:
    return f"$SRV.PING.{service_name(plugin)}"


def found_subject(plugin: str, search_id: bytes) -> str:
    return f"seqlane.{plugin}.found.{search_id.hex()}"
