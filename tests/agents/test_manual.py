"""The app in the manual's page on agents, under uvicorn, with a model on loopback."""

import pytest

from ..sdk.support import cut, half, playing, whole
from ..store.apps import from_manual, serving
from .support import data_of, request_body, written_failure

aiohttp = pytest.importorskip("aiohttp")
for package in ("fastapi", "openai", "pydantic_ai", "uvicorn"):
    pytest.importorskip(package)
pytestmark = pytest.mark.one_loop

ASK = request_body("vercel", "Hi")


async def last_saved(http):
    asked, answer = await (await http.get("/api/chat/c")).json()
    assert [asked] == ASK["messages"]
    return answer["parts"][0]["text"], answer["metadata"]["isWhole"]


async def test_it_saves_a_whole_a_cut_and_a_stopped_reply_for_what_they_are(tmp_path):
    (tmp_path / "agent_app.py").write_text(from_manual("agent_app.py", "agents"))
    async with playing(whole, cut, half) as model:
        settings = {"OPENAI_BASE_URL": model.base_url, "OPENAI_API_KEY": "dummy"}
        with serving(tmp_path, "agent_app:app", PYDANTIC_AI_NO_BANNER="1", **settings) as served:
            async with aiohttp.ClientSession(served.url, cookies={"session": "ann"}) as http:
                assert (
                    data_of(await (await http.post("/api/chat", json=ASK)).read())[-1] == "[DONE]"
                )
                assert await last_saved(http) == ("Hello there", True)

                failed = await (await http.post("/api/chat", json=ASK)).read()
                assert data_of(failed)[-1] == written_failure("vercel")
                assert await last_saved(http) == ("Hello", False)

                async with http.post("/api/chat", json=ASK) as left:
                    await left.content.readuntil(b"Hello")
                resumed = await http.get("/api/chat/c/stream")
                await resumed.content.readuntil(b"Hello")
                await (await http.delete("/api/chat/c/stream")).read()
                assert data_of(await resumed.content.read()) == [{"type": "abort"}]
                await model.seen[2].closed.wait()
                assert await last_saved(http) == ("Hello", False)

                async with http.post("/api/chat", json={}) as refused:
                    assert refused.status == 400
