"""Reads a Reasonix plugin's `reasonix-plugin.json`. Unknown keys are ignored."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from .._core import PROTOCOL_VERSIONS
from .._errors import ErrorFactory, SidecarError
from .._transport.process import absolute
from .handshake import Json

_FILE_NAME = "reasonix-plugin.json"
_ROOT_VARIABLE = "REASONIX_PLUGIN_ROOT"
_API_VERSIONS = {f"reasonix.io/plugin/v{version}": version for version in PROTOCOL_VERSIONS}

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
# Go takes "1" and "1.0" as short for "1.0.0".
_SEMVER = re.compile(r"[vV]?\d+(\.\d+(\.\d+(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?)?)?", re.ASCII)
_SHELL = re.compile(r"sh|bash|zsh|fish|dash|ksh|(cmd|powershell|pwsh)(\.exe)?", re.IGNORECASE)
_JSON_TYPES: dict[type, str] = {
    str: "a string",
    list: "an array",
    dict: "an object",
    bool: "true or false",
}


@dataclass(frozen=True, slots=True)
class Manifest:
    """What a plugin's manifest says about how to start it."""

    name: str
    protocol_version: int
    argv: list[str]
    env: dict[str, str]
    declared: Json
    """The `manifest` param of `initialize`, as the Go host sends it in this protocol version."""


class _Node:
    """A JSON value and its path in the manifest, for error messages. Null counts as absent."""

    def __init__(self, file: Path, key: str, value: Any) -> None:
        self._file = file
        self._key = key
        self._value = value

    def __getitem__(self, name: str) -> "_Node":
        return _Node(self._file, f"{self._key}.{name}".lstrip("."), self.get(dict).get(name))

    @property
    def absent(self) -> bool:
        return self._value is None

    def get(self, kind: type, default: Any = None) -> Any:
        if self.absent:
            return self.fail("is missing") if default is None else default
        if not isinstance(self._value, kind):
            self.fail(f"must be {_JSON_TYPES[kind]}")
        if kind is str and re.search("[\0\ud800-\udfff]", str(self._value)):
            self.fail("must not hold a NUL or half of a surrogate pair")
        return self._value

    def text(self) -> str:
        text: str = self.get(str)
        return text if text.strip() else self.fail("must not be blank")

    def trimmed(self) -> str:
        return self.text().strip()

    def texts(self) -> list[str]:
        return [each.text() for each in self.items()]

    def items(self) -> list["_Node"]:
        values = enumerate(self.get(list, []))
        return [_Node(self._file, f"{self._key}[{index}]", value) for index, value in values]

    def fail(self, fault: str) -> NoReturn:
        raise _error(self._file, f"{self._key or 'the manifest'} {fault}")


def load_manifest(path: str | os.PathLike[str], protocol_version: int | None = None) -> Manifest:
    """Read and check a manifest. `protocol_version` overrides the file's `apiVersion`."""
    file = Path(absolute(path))
    if os.path.isdir(file):  # `Path.is_dir` raises where it may not look.
        file /= _FILE_NAME
    root = _Node(file, "", _read(file))

    if (api_version := root["apiVersion"].trimmed()) not in _API_VERSIONS:
        root["apiVersion"].fail(f"must be {' or '.join(_API_VERSIONS)}")
    version = _API_VERSIONS[api_version] if protocol_version is None else protocol_version
    if not _NAME.fullmatch(name := root["name"].trimmed()):
        root["name"].fail("must be 1 to 64 of A-Z a-z 0-9 . _ - and start with a letter or digit")

    runtime = root["runtime"]
    if runtime.absent:
        runtime.fail("is missing, so the plugin offers no provider")
    if "providers" not in runtime["capabilities"].texts():
        runtime["capabilities"].fail('must include "providers", or the plugin offers no provider')
    argv = [_command(runtime["command"], file.parent), *map(_for_os, runtime["args"].texts())]
    env = _environment(runtime["env"])
    env[_ROOT_VARIABLE] = str(file.parent)
    env["REASONIX_PLUGIN_VERSION"] = _for_os(root["version"].get(str, "").strip())
    return Manifest(name, version, argv, env, _declared(root, version))


def _read(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())  # Given bytes, `json` takes care of any BOM.
    except OSError as error:
        fault = f"cannot be read: {error.strerror}"
    except UnicodeError:
        fault = "is not UTF-8 text"
    except (ValueError, RecursionError) as error:
        fault = f"is not valid JSON: {error}"
    # Raised out here because a decoding error holds the whole file, with any keys in it.
    raise _error(file, f"the manifest {fault}")


def _declared(root: _Node, version: int) -> Json:
    runtime = root["runtime"]
    provides = [_provided(entry) for entry in root["provides"].items()]
    requires = [_required(entry) for entry in root["requires"].items()]
    declared = {
        "intercepts": runtime["intercepts"].texts(),
        "replaces": runtime["replaces"].texts(),
        "providers": [
            f"{each['namespace'].removesuffix('/')}/{each['id'].removeprefix('/')}"
            for each in provides
            if each["kind"].lower() == "provider"
        ],
        "uiActions": [each["id"] for each in provides if each["kind"].lower() == "uiaction"],
        "capabilities": runtime["capabilities"].texts(),
    }
    # A v1 sidecar refuses the whole request if it sees a v2 field.
    v2_only = {} if version == 1 else {"requires": requires, "provides": provides}
    return _without_empty({**declared, **v2_only})


def _provided(entry: _Node) -> Json:
    capability = _capability(entry)
    if not _SEMVER.fullmatch(entry["version"].trimmed()):
        entry["version"].fail("must be a semantic version, such as 1.0.0")
    if capability["kind"] == "provider":
        entry["schemaHash"].text()
    return capability


def _required(entry: _Node) -> Json:
    version_range = entry["versionRange"].get(str, "").strip()
    optional = entry["optional"].get(bool, False)
    return _capability(entry) | _without_empty(
        {"versionRange": version_range, "optional": optional}
    )


def _capability(entry: _Node) -> Json:
    """An entry of `provides` or `requires`, without the fields that a strict sidecar refuses."""
    required = {key: entry[key].trimmed() for key in ("namespace", "kind", "id")}
    optional = {key: entry[key].get(str, "").strip() for key in ("version", "schemaHash")}
    return required | _without_empty(optional)


def _without_empty(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value}


def _command(node: _Node, plugin_root: Path) -> str:
    command, placeholder = _for_os(node.trimmed()), f"${{{_ROOT_VARIABLE}}}"
    if command.startswith(placeholder):
        rest = command.removeprefix(placeholder).lstrip("/")
        command = os.path.normpath(plugin_root / rest)
    if not os.path.isabs(command):
        node.fail(f"must be an absolute path or start with {placeholder}")
    if _SHELL.fullmatch(os.path.basename(command)):
        node.fail("must not be a shell")
    return command


def _environment(node: _Node) -> dict[str, str]:
    names = node.get(dict, {})
    if not all(name and name.isprintable() and "=" not in name for name in names):
        node.fail("has a name that no environment variable can have")
    return {_for_os(name): _for_os(node[name].get(str)) for name in names}


def _for_os(text: str) -> str:
    """Convert an argument or a variable so that the child gets UTF-8, whatever the locale."""
    return os.fsdecode(text.encode())


def _error(file: Path, fault: str) -> SidecarError:
    return ErrorFactory("").sidecar_error(f"{file}: {fault}")
