"""A deploy deletes the host's working directory, and sidecars must still start."""

import json
import os
import shutil
import signal

import pytest

from seqlane import Pool, Sidecar, SidecarError

from ..support import ask, child, has_children, puppet, report_of, until

pytestmark = pytest.mark.one_loop

WHERE = "report = lambda: [os.getcwd(), received[0]['params']['session']['workspaceRoot']]"


@pytest.fixture
def app(tmp_path, monkeypatch):
    folder = tmp_path.resolve() / "app"
    (folder / "plugin").mkdir(parents=True)
    monkeypatch.chdir(folder)
    return folder


async def replace_member(pool):
    """Kills the only member, and says where the next one runs."""
    os.kill(pool.sidecars[0].pid, signal.SIGKILL)
    await until(lambda: pool.restarts and pool.alive)
    assert (await ask(pool)).text == "hi"
    return await report_of(pool.sidecars[0])


async def test_a_pool_recovers_in_the_root_folder(app):
    async with Pool(lambda: puppet(WHERE)) as pool:
        shutil.rmtree(app)
        assert await replace_member(pool) == ["/", "/"]


@pytest.mark.parametrize("cwd", [None, "plugin"])
async def test_a_pool_recovers_in_the_folder_that_took_its_place(app, cwd):
    async with Pool(lambda: puppet(WHERE, cwd=cwd)) as pool:
        shutil.rmtree(app)
        (app / "plugin").mkdir(parents=True)
        assert await replace_member(pool) == [str(app / (cwd or ""))] * 2


async def test_a_manifest_is_found_in_the_folder_that_took_its_place(app):
    def deploy():
        shutil.rmtree(app)
        (app / "plugin").mkdir(parents=True)
        command, *arguments = child("puppet", WHERE)
        runtime = {"command": command, "args": arguments, "capabilities": ["providers"]}
        manifest = {"apiVersion": "reasonix.io/plugin/v2", "name": "demo", "runtime": runtime}
        (app / "plugin" / "reasonix-plugin.json").write_text(json.dumps(manifest))

    deploy()
    os.chdir(app)
    async with Pool(lambda: Sidecar.from_manifest("plugin")) as pool:
        deploy()
        assert await replace_member(pool) == [str(app)] * 2


async def test_a_folder_that_was_asked_for_and_is_gone_is_named(app):
    async with puppet(cwd="plugin"):
        shutil.rmtree(app)
    with pytest.raises(SidecarError, match=r"cannot start: No such file .*/app/plugin"):
        await puppet(cwd="plugin").start()
    assert not has_children()
