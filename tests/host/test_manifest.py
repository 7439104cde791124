"""`Sidecar.from_manifest`."""

import json
import os
import sys

import pytest

from seqlane import Sidecar, SidecarError
from seqlane._host.manifest import load_manifest

from ..support import KEY, assert_hides, child, report_of, run_python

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
        (manifest(provides=[PROVIDES | {"version": "1.x"}]), r"provides\[0\].version"),
        (manifest(provides=[PROVIDES | {"version": "\uff11.0"}]), r"provides\[0\].version"),
        (manifest(provides=[PROVIDES | {"schemaHash": None}]), r"provides\[0\].schemaHash"),
        (manifest(requires=[{"kind": "k", "id": "i"}]), r"requires\[0\].namespace"),
        (manifest() | {"runtime": None}, "runtime is missing.*offers no provider"),
        (manifest({"command": "python"}), "runtime.command must be an absolute"),
        (manifest({"command": "${HOME}/run"}), "runtime.command must be an absolute"),
        (manifest({"command": "/bin/BASH"}), "runtime.command must not be a shell"),
        (manifest({"command": "/bin/a\0"}), "runtime.command must not hold a NUL"),
        (manifest({"args": ["a", " "]}), r"runtime.args\[1\] must not be blank"),
        (manifest({"args": "--flag"}), "runtime.args must be an array"),
        (manifest({"env": {"PORT": 80}}), "runtime.env.PORT must be a string"),
        (manifest({"env": {"A=B": ""}}), "runtime.env has a name"),
        (manifest({"capabilities": ["ui"]}), "runtime.capabilities must include.*no provider"),
        (manifest({"intercepts": "all"}), "runtime.intercepts must be an array"),
        (manifest(requires=[PROVIDES | {"optional": "yes"}]), r"requires\[0\].optional"),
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


def test_a_path_that_cannot_be_looked_at(tmp_path):
    with pytest.raises(SidecarError, match="cannot be read: File name too long"):
        Sidecar.from_manifest(tmp_path / ("a" * 300))


@pytest.mark.parametrize("version", ["1", "1.0", "v1.2", "V1.2.3", " 1.0.0-rc.1+build "])
def test_a_short_or_padded_version_loads(tmp_path, version):
    path = write(tmp_path, manifest(provides=[PROVIDES | {"version": version}]))
    assert load_manifest(path).declared["provides"][0]["version"] == version.strip()


@pytest.mark.parametrize("rest", ["bin/x", "/bin/x", "//bin/./x/", "/lib/../bin/x"])
def test_padding_is_trimmed_and_the_root_is_joined_as_a_path(tmp_path, rest):
    runtime = {"command": f" ${{REASONIX_PLUGIN_ROOT}}{rest}\n", "args": [" as it is "]}
    padded = {"apiVersion": " reasonix.io/plugin/v2", "name": " demo\t", "version": " 2 "}
    loaded = load_manifest(write(tmp_path, manifest(runtime, **padded)))
    assert (loaded.name, loaded.argv) == ("demo", [f"{tmp_path}/bin/x", " as it is "])
    assert loaded.env["REASONIX_PLUGIN_VERSION"] == "2"


def test_the_hello_declares_what_the_go_host_does(tmp_path):
    provider = PROVIDES | {"namespace": "plugin/demo/", "id": " /fake/x"}
    action = {"namespace": "demo", "kind": "uiAction", "id": "open", "version": "1"}
    required = {"namespace": "host", "kind": "tool", "id": "t", "versionRange": ">=1"}
    runtime = {"capabilities": ["ui", "providers"], "replaces": ["provider:a/b"], "intercepts": []}
    content = manifest(
        runtime,
        provides=[provider | {"newer": 1}, action | {"schemaHash": None}],
        requires=[required | {"optional": True}, required | {"optional": False}],
    )
    in_v1 = {
        "replaces": ["provider:a/b"],
        "providers": ["plugin/demo/fake/x"],
        "uiActions": ["open"],
        "capabilities": ["ui", "providers"],
    }
    assert load_manifest(write(tmp_path, content)).declared == in_v1 | {
        "provides": [provider | {"id": "/fake/x"}, action],
        "requires": [required | {"optional": True}, required],
    }
    assert load_manifest(tmp_path, protocol_version=1).declared == in_v1
    write(tmp_path, content | {"apiVersion": "reasonix.io/plugin/v1"})
    assert load_manifest(tmp_path).declared == in_v1


def test_a_host_in_an_ascii_locale_passes_on_the_manifests_utf_8(tmp_path):
    host = """
        import os, sys
        from seqlane._host.manifest import load_manifest
        print(os.fsencode(load_manifest(sys.argv[1]).env["A"]))
    """
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = run_python(host, write(tmp_path, manifest()), env=os.environ | locale)
    assert result.stdout.strip() == repr("${HOME} é".encode())
