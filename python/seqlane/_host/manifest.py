"""Reads a Reasonix plugin's `reasonix-plugin.json`. Unknown keys are ignored."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from .._redaction import Redactor
from .._values.errors import SidecarError
from .._wire.protocol import VERSIONS

_FILE_NAME = "reasonix-plugin.json"
_ROOT_VARIABLE = "REASONIX_PLUGIN_ROOT"
_API_VERSIONS = {f"reasonix.io/plugin/v{version}": version for version in VERSIONS}

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_SEMVER = re.compile(r"v?\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?")
_SHELL = re.compile(r"sh|bash|zsh|fish|dash|ksh|(cmd|powershell|pwsh)(\.exe)?", re.IGNORECASE)
_JSON_TYPES: dict[type, str] = {str: "a string", list: "an array", dict: "an object"}


@dataclass(frozen=True, slots=True)
class Manifest:
    name: str
    protocol_version: int
    argv: list[str]
    env: dict[str, str]


class _Node:
    """A value with its place in the file, for messages. Null counts as absent."""

    def __init__(self, file: Path, key: str, value: Any) -> None:
        self._file = file
        self._key = key
        self._value = value

    def __getitem__(self, name: str) -> "_Node":
        return _Node(self._file, f"{self._key}.{name}".lstrip("."), self.get(dict).get(name))

    def get(self, kind: type, default: Any = None) -> Any:
        if self._value is None:
            return self.fail("is missing") if default is None else default
        if not isinstance(self._value, kind):
            self.fail(f"must be {_JSON_TYPES[kind]}")
        if kind is str and re.search("[\0\ud800-\udfff]", str(self._value)):
            self.fail("must not hold a NUL or half of a surrogate pair")
        return self._value

    def text(self) -> str:
        text: str = self.get(str)
        return text if text.strip() else self.fail("must not be blank")

    def items(self) -> list["_Node"]:
        values = enumerate(self.get(list, []))
        return [_Node(self._file, f"{self._key}[{index}]", value) for index, value in values]

    def fail(self, fault: str) -> NoReturn:
        raise _error(self._file, f"{self._key or 'the manifest'} {fault}")


def load_manifest(path: str | os.PathLike[str]) -> Manifest:
    file = Path(os.path.abspath(path))
    if file.is_dir():
        file /= _FILE_NAME
    root = _Node(file, "", _read(file))

    if (version := _API_VERSIONS.get(root["apiVersion"].text())) is None:
        root["apiVersion"].fail(f"must be {' or '.join(_API_VERSIONS)}")
    if not _NAME.fullmatch(name := root["name"].text()):
        root["name"].fail("must be 1 to 64 of A-Z a-z 0-9 . _ - and start with a letter or digit")
    _check_capabilities(root)

    runtime = root["runtime"]
    if "providers" not in [each.text() for each in runtime["capabilities"].items()]:
        runtime["capabilities"].fail('must include "providers"')
    arguments = [each.text() for each in runtime["args"].items()]
    env = _environment(runtime["env"])
    env[_ROOT_VARIABLE] = str(file.parent)
    env["REASONIX_PLUGIN_VERSION"] = root["version"].get(str, "")
    return Manifest(name, version, [_command(runtime["command"], file.parent), *arguments], env)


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


def _check_capabilities(root: _Node) -> None:
    for entry in root["provides"].items() + root["requires"].items():
        for key in ("namespace", "kind", "id"):
            entry[key].text()
    for entry in root["provides"].items():
        if not _SEMVER.fullmatch(entry["version"].text()):
            entry["version"].fail("must be a semantic version, such as 1.0.0")
        if entry["kind"].text() == "provider":
            entry["schemaHash"].text()


def _command(node: _Node, plugin_root: Path) -> str:
    command, placeholder = node.text(), f"${{{_ROOT_VARIABLE}}}"
    if command.startswith(placeholder):
        command = f"{plugin_root}{command.removeprefix(placeholder)}"
    if not os.path.isabs(command):
        node.fail(f"must be an absolute path or start with {placeholder}")
    if _SHELL.fullmatch(os.path.basename(command)):
        node.fail("must not be a shell")
    return command


def _environment(node: _Node) -> dict[str, str]:
    names = node.get(dict, {})
    if not all(name and name.isprintable() and "=" not in name for name in names):
        node.fail("has a name that no environment variable can have")
    return {name: node[name].get(str) for name in names}


def _error(file: Path, fault: str) -> SidecarError:
    return SidecarError(Redactor().line(f"{file}: {fault}"))
