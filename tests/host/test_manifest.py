"""`Sidecar.from_manifest`."""

import json
import os
import sys

import pytest

from seqlane import Sidecar, SidecarError

from ..support import KEY, assert_hides, child, report_of

SCRIPT = """
names = ["REASONIX_PLUGIN_" + each for each in ("ROOT", "NAME", "VERSION")] + ["A", "B"]
report = lambda: [*map(os.getenv, names), os.getcwd(), received[0]["params"]["protocolId"]]
"""
PROVIDES = {
    "namespace": "demo",
    "kind": "provider",
    "id": "x",
    "version": "1.0.0",
    "schemaHash": "h",
}


def manifest(runtime=(), **top):
    python, *arguments = child("puppet", SCRIPT)
    env = {"A": "${HOME} é", "REASONIX_PLUGIN_NAME": "overridden", "SERVICE_KEY": KEY}
    runtime = {
        "command": python,
        "args": arguments,
        "env": env,
        "capabilities": ["providers"],
    } | dict(runtime)
    return (
        {"apiVersion": "reasonix.io/plugin/v2", "name": "demo", "version": "0.3.0"}
        | {"runtime": runtime}
        | top
    )


def write(folder, content):
    path = folder / "reasonix-plugin.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


@pytest.mark.one_loop
@pytest.mark.parametrize(("encoding", "version"), [("utf-8", 2), ("utf-8-sig", 1), ("utf-16", 2)])
async def test_a_plugin_folder_starts_with_its_variables(tmp_path, encoding, version):
    launcher = tmp_path / "run"
    launcher.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    launcher.chmod(0o755)
    runtime = {"command": "${REASONIX_PLUGIN_ROOT}/run", "newer": {}}
    content = manifest(
        runtime, apiVersion=f"reasonix.io/plugin/v{version}", provides=[PROVIDES], newer=1
    )
    typed = json.dumps(content, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    write(tmp_path, typed.encode(encoding))
    async with Sidecar.from_manifest(tmp_path, env={"A": "loses", "B": "b"}) as sidecar:
        variables = [str(tmp_path), "demo", "0.3.0", "${HOME} é", "b"]
        assert await report_of(sidecar) == [
            *variables,
            os.getcwd(),
            f"reasonix.extension.v{version}",
        ]


@pytest.mark.parametrize(
    ("content", "saying"),
    [
        (json.dumps(manifest()).encode()[:-1] + b",}", "not valid JSON.*line 1"),
        (json.dumps(manifest(), ensure_ascii=False).encode("latin-1"), "not UTF-8"),
        ([], "the manifest must be an object"),
        (manifest(apiVersion="v2"), "apiVersion must be reasonix.io"),
        (manifest(name=None), "name is missing"),
        (manifest(name="-demo"), "name must be 1 to 64"),
        (manifest(version=1), "version must be a string"),
        (manifest(provides=[PROVIDES | {"version": "1"}]), r"provides\[0\].version"),
        (manifest(provides=[PROVIDES | {"schemaHash": None}]), r"provides\[0\].schemaHash"),
        (manifest(requires=[{"kind": "k", "id": "i"}]), r"requires\[0\].namespace"),
        (manifest() | {"runtime": None}, "runtime is missing"),
        (manifest({"command": "python"}), "runtime.command must be an absolute"),
        (manifest({"command": "${HOME}/run"}), "runtime.command must be an absolute"),
        (manifest({"command": "/bin/BASH"}), "runtime.command must not be a shell"),
        (manifest({"command": "/bin/a\0"}), "runtime.command must not hold a NUL"),
        (manifest({"args": ["a", " "]}), r"runtime.args\[1\] must not be blank"),
        (manifest({"args": "--flag"}), "runtime.args must be an array"),
        (manifest({"env": {"PORT": 80}}), "runtime.env.PORT must be a string"),
        (manifest({"env": {"A=B": ""}}), "runtime.env has a name"),
        (manifest({"capabilities": ["ui"]}), "runtime.capabilities must include"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_manifest_names_the_file_and_the_key(tmp_path, content, saying):
    path = write(tmp_path, content)
    with pytest.raises(SidecarError, match=saying) as caught:
        Sidecar.from_manifest(path)
    assert str(path) in str(caught.value)
    assert_hides(caught.value, KEY)


def test_a_folder_without_a_manifest(tmp_path):
    with pytest.raises(SidecarError, match=r"reasonix-plugin\.json.*No such file"):
        Sidecar.from_manifest(tmp_path)
