"""Whose key a request carries, and `prepare`, which may change the request for each attempt."""

import asyncio
import json

import pytest

from seqlane import BadRequestError, Fallback, Limits, error_response

from ..support import assert_hides
from .support import ASK, DONE, HI, Endpoint, asked, connected, read, upstream

OWN = {"Authorization": "Bearer plain/words+only"}
KEY_HEADERS = {"authorization", "x-api-key", "api-key", "x-goog-api-key"}


@pytest.mark.parametrize("name", sorted(KEY_HEADERS))
async def test_a_calls_own_key_replaces_all_of_the_endpoints(name):
    options = {"api_key": "operator", "headers": {"X-Api-Key": "operator", "Api-Key": "operator"}}
    async with connected("messages", **options) as pair:
        reading, exchange = await asked(*pair, headers={name.upper(): "own"})
        exchange.answer()
        await reading
    assert {k: v for k, v in exchange.headers.items() if k in KEY_HEADERS} == {name: "own"}


async def test_a_calls_own_key_goes_only_to_the_first_targets_origin():
    async with (
        connected() as (vendor, first),
        connected() as (other_vendor, second),
        Endpoint(vendor.url(), model="smaller") as third,
    ):
        reading, exchange = await asked(vendor, Fallback([first, second, third]), headers=OWN)
        exchange.answer(status=503)
        (exchange := await vendor.request()).answer(status=503)
        assert (await reading).error.status == 503
    assert (json.loads(exchange.body)["model"], other_vendor.connections) == ("smaller", {})


async def test_a_calls_own_key_replaces_one_that_prepare_adds():
    async def prepare(headers, body):
        return {"authorization": "Bearer operator", "x-api-key": "operator"}, body

    async with connected(prepare=prepare) as (server, endpoint):
        reading, exchange = await asked(server, endpoint, headers=OWN)
        exchange.answer()
        await reading
    assert {k: v for k, v in exchange.headers.items() if k in KEY_HEADERS | {"host"}} == {
        "authorization": OWN["Authorization"],
        "host": server.address,
    }


@pytest.mark.parametrize(
    ("query", "headers", "sent"),
    [
        ("?key=op", OWN, ""),
        ("?v=1&API_KEY=op&monkey=2", OWN, "?v=1&monkey=2"),
        ("?key=op", {}, "?key=op"),
    ],
)
async def test_a_calls_own_key_replaces_one_in_the_url(query, headers, sent):
    async with upstream() as server, Endpoint(server.url() + query) as endpoint:
        reading, exchange = await asked(server, endpoint, headers=headers)
        exchange.answer()
        await reading
    assert exchange.target == f"/v1/chat/completions{sent}"


async def test_a_calls_other_secrets_go_only_to_the_first_targets_origin():
    secrets = {"cookie": "id=4f9a8b7c6d5e", "ocp-apim-subscription-key": "0a1b2c3d4e5f6a7b"}
    others = {"anthropic-beta": "tools-2024-04-04", "idempotency-key": "7b1f0c9e4d2a"}
    async with connected() as (vendor, first), connected() as (other_vendor, second):
        reading, exchange = await asked(vendor, Fallback([first, second]), headers=secrets | others)
        exchange.answer(status=503)
        (spare := await other_vendor.request()).answer(HI, DONE)
        assert (await reading).error is None
    assert exchange.headers.items() >= (secrets | others).items()
    assert {k: v for k, v in spare.headers.items() if k in secrets | others} == others


@pytest.mark.parametrize("options", [{}, {"headers": {"Host": "model.test"}}])
async def test_a_call_cannot_send_the_endpoints_key_to_another_host(options):
    async with connected(api_key="operator", **options) as (server, endpoint):
        passed_on = {"Host": "other.test", "Proxy-Authorization": "Basic YTpi"}
        reading, exchange = await asked(server, endpoint, headers=passed_on)
        exchange.answer()
        await reading
    assert exchange.headers["host"] == ("model.test" if options else server.address)
    assert "proxy-authorization" not in exchange.headers


@pytest.mark.parametrize(
    ("status", "code"), [(401, "invalid_api_key"), (403, "no"), (429, "insufficient_quota")]
)
@pytest.mark.one_loop
async def test_a_failure_of_a_calls_own_account_is_the_requests(status, code):
    details = {"message": "Not with plain/words+only.", "code": code}
    async with connected() as (server, first), Endpoint(server.url(), model="spare") as second:
        chat = Fallback([first, second], cooldown=3600)
        for _ in range(4):
            reading, exchange = await asked(server, chat, headers=OWN)
            assert json.loads(exchange.body)["model"] == "m"
            exchange.answer(json.dumps({"error": details}).encode(), status=status)
            got, _, body = error_response((await reading).error)
            assert (got, body["error"]["code"]) == (status, code)
            assert body["error"]["message"] == "Not with [REDACTED]."


@pytest.mark.parametrize(("headers", "next_model"), [(OWN, "m"), (None, "spare")])
async def test_a_rate_limit_rests_the_target_only_if_the_key_is_its_own(headers, next_model):
    async with connected() as (server, first), Endpoint(server.url(), model="spare") as second:
        chat = Fallback([first, second])
        reading, exchange = await asked(server, chat, headers=headers)
        exchange.answer(status=429, headers={"Retry-After": "60"})
        (await server.request()).answer(HI, DONE)
        await reading
        reading, exchange = await asked(server, chat)
        exchange.answer(HI, DONE)
        await reading
    assert json.loads(exchange.body)["model"] == next_model


async def test_prepare_runs_for_each_attempt_and_its_keys_are_masked():
    seen = []

    async def prepare(headers, body):
        seen.append((headers["x-a"], headers["content-type"], json.loads(body)["model"]))
        token = f"fresh/words+{len(seen)}only"
        return headers | {"authorization": f"Bearer {token}"}, body.replace(b"other", b"longer one")

    async with connected(prepare=prepare, model="other") as (server, endpoint):
        reading, first = await asked(server, endpoint, headers={"X-A": "b"}, retries=1)
        first.answer(status=503, headers={"Retry-After": "0"})
        second = await server.request()
        second.answer(f"Who is {second.headers['authorization'][7:]}?".encode(), status=400)
        error = (await reading).error
    assert seen == [("b", "application/json", "other")] * 2
    assert first.headers["authorization"] == "Bearer fresh/words+1only"
    assert json.loads(second.body)["model"] == "longer one"
    assert error.public_message == "Who is [REDACTED]?"
    assert_hides(error, "fresh/words+2only")


async def fails(headers, body):
    raise ValueError("the vault at db-7 is down")


async def forgets_to_return(headers, body):
    pass


async def breaks_a_header(headers, body):
    return {"a": "b\r\nc: d"}, body


async def never_returns(headers, body):
    await asyncio.Future()


@pytest.mark.parametrize("prepare", [fails, forgets_to_return, breaks_a_header, never_returns])
async def test_a_prepare_that_fails_is_the_endpoints_fault(prepare):
    summaries = []
    options = {"limits": Limits(open_timeout=0.05)} if prepare is never_returns else {}
    async with (
        connected(prepare=prepare, on_done=summaries.append, **options) as (unused, first),
        connected() as (server, second),
    ):
        reading, exchange = await asked(server, Fallback([first, second]))
        exchange.answer(HI, DONE)
        assert ((await reading).events, unused.connections) == ([HI, DONE], {})
    status, _, body = error_response(summaries[0].error)
    assert (status in (502, 504), "db-7" in str(body)) == (True, False)


async def test_a_prepare_that_refuses_the_request_is_the_requests_fault():
    async def prepare(headers, body):
        raise BadRequestError("tools are not allowed")

    async with connected(prepare=prepare) as (_, first), connected() as (spare, second):
        with pytest.raises(BadRequestError, match=r"^tools are not allowed$"):
            await read(Fallback([first, second]).stream(ASK))
        assert spare.connections == {}


async def test_the_responses_headers_and_the_model_reach_the_stream_and_its_summary():
    summaries = []
    async with connected(on_done=summaries.append) as (server, endpoint):
        opening = asyncio.create_task(endpoint.stream(ASK))
        (await server.request()).answer(
            HI, DONE, headers={"X-Request-Id": "a", "x-request-id": "b"}
        )
        await (stream := await opening).collect()
        reading, exchange = await asked(server, endpoint)
        exchange.answer(status=429, headers={"X-Request-Id": "c"})
        await reading
    assert stream.headers["x-request-id"] == "a, b"
    assert [(each.headers["x-request-id"], each.model) for each in summaries] == [
        ("a, b", "m"),
        ("c", "m"),
    ]
