"""Whose fault an endpoint's failure is: what a `Fallback` does about it, and what a client gets."""

import asyncio
import json
import logging
import tracemalloc

import pytest

from seqlane import Fallback, error_response, sse
from seqlane._errors import ErrorFactory, failure_for_status

from ..support import tracing_memory
from .support import ASK, DONE, HI, asked, connected, event, relayed, typed

pytestmark = pytest.mark.one_loop

EVENT = 200
WORDS = "said of org-7"


def case(status, blame, client_status, **details):
    name = "-".join(map(str, [status, *details.values()]))
    return pytest.param(status, {"message": WORDS} | details, blame, client_status, id=name)


CASES = [
    *(case(status, "request", status) for status in (400, 413, 422)),
    *(
        case(EVENT, "request", 400, code=code)
        for code in "cyber_policy bio_policy invalid_image_url image_too_large".split()
    ),
    case(EVENT, "request", 400, type="invalid_request_error"),
    case(403, "request", 403, code="content_policy_violation"),
    case(404, "request", 404, code="image_file_not_found"),
    case(500, "request", 400, code="context_length_exceeded"),
    case(404, "lack", 404),
    case(400, "lack", 404, code="model_not_found", type="invalid_request_error"),
    case(400, "lack", 404, code="previous_response_not_found"),
    case(EVENT, "lack", 404, type="not_found_error"),
    *(case(status, "account", 424) for status in (401, 402, 403, 405)),
    case(401, "account", 424, code="invalid_request_error"),
    case(400, "account", 424, message="Please pass a valid API key"),
    case(400, "account", 424, code="FAILED_PRECONDITION"),
    case(400, "account", 424, message="This organization has been disabled."),
    case(400, "account", 424, details={"error_code": "organization_on_hold"}),
    case(400, "account", 424, details={"error_code": "cmek_key_disabled"}),
    case(400, "account", 424, details=[{"reason": "API_KEY_INVALID"}]),
    case(400, "account", 424, code="blocked_api_access"),
    case(400, "account", 424, type="budget_exceeded", code="400"),
    case(400, "account", 424, type="authentication_error"),
    case(400, "account", 424, type="permission_error"),
    case(EVENT, "account", 424, type="invalid_request_error", code="invalid_organization"),
    case(400, "account", 424, code="organization_restricted"),
    case(429, "account", 424, details={"error_code": "enforced_spend_limit_reached"}),
    case(EVENT, "account", 424, code="unheard_of"),
    *(case(status, "endpoint", status) for status in (408, 409, 429, 500, 529)),
    case(413, "endpoint", 429, code="rate_limit_exceeded"),
    case(EVENT, "endpoint", 429, code="slow_down"),
    case(503, "endpoint", 503, code="slow_down"),
    case(EVENT, "endpoint", 503, type="overloaded_error"),
    case(503, "endpoint", 503, type="invalid_request_error"),
]


def refuse(exchange, status, details):
    body = event(error=details) if status == EVENT else json.dumps({"error": details}).encode()
    exchange.answer(body, status=status)


@pytest.mark.parametrize(("status", "details", "blame", "client_status"), CASES)
async def test_a_client_gets_what_fits_the_blame(status, details, blame, client_status, caplog):
    async with connected() as pair:
        reading, exchange = await asked(*pair)
        refuse(exchange, status, details)
        error = (await reading).error
    got, _, body = error_response(error)
    assert (got, error.retryable) == (client_status, blame == "endpoint")
    assert (body["error"]["message"] == details["message"]) == (blame == "request")
    for key in {"code", "type"} & details.keys():
        assert (body["error"][key] == details[key]) == (blame != "account")
    warnings = [each for each in caplog.records if each.levelno == logging.WARNING]
    assert [details["message"] in each.message for each in warnings] == [True] * (
        blame != "request"
    )


@pytest.mark.parametrize(("status", "details", "blame", "client_status"), CASES)
async def test_a_fallback_moves_on_and_rests_a_target_by_the_blame(
    status, details, blame, client_status
):
    async def answer_all():
        while True:
            (await spare.request()).answer(HI, DONE)

    async with connected() as (main, first), connected() as (spare, second):
        chat, answering = (
            Fallback([first, second], cooldown=3600),
            asyncio.create_task(answer_all()),
        )
        for _ in range(3):
            reading, exchange = await asked(main, chat)
            refuse(exchange, status, details)
            assert ((await reading).error is None) == (blame != "request")
        opening = asyncio.ensure_future(chat.stream({"stream": True}))
        if not (rests := blame in ("account", "endpoint")):
            (await main.request()).answer(HI, DONE)
        assert (await opening).ref == (second if rests else first).ref
        answering.cancel()


async def test_a_spares_refusal_hides_no_outage_and_the_resting_first_target_is_still_tried():
    async with connected() as (main, first), connected() as (spare, second):
        chat = Fallback([first, second], cooldown=3600)
        for _ in range(3):
            reading, exchange = await asked(main, chat)
            exchange.answer(status=503)
            (await spare.request()).answer(status=400)
            assert (await reading).error.status == 503
        reading, exchange = await asked(spare, chat)
        exchange.answer(status=400)
        (await main.request()).answer(HI, DONE)
        assert (await reading).events == [HI, DONE]


@pytest.mark.parametrize("member", ["code", "type", "status"])
@pytest.mark.parametrize("text", ["dial tcp 10.0.3.7:8000", "10.0.3.7", "gpu-7.internal"])
async def test_a_code_that_is_no_name_is_not_shown_beside_fixed_words(member, text):
    error = (await relayed(json.dumps({"error": {member: text}}).encode(), status=503)).error
    details = error_response(error)[2]["error"]
    assert (details["type"], details["code"], error.code) == ("server_error", "provider", text)


@pytest.mark.parametrize("code", ["Throttling.RateQuota", "engine-overloaded", "1302"])
async def test_a_code_that_is_a_name_or_a_number_is_shown_beside_fixed_words(code):
    error = (await relayed(json.dumps({"error": {"code": code}}).encode(), status=503)).error
    assert error_response(error)[2]["error"]["code"] == code


@pytest.mark.parametrize("start", ["\ufeff", "Bad request\n"])
async def test_a_client_sees_only_the_title_of_a_page_however_it_starts(start):
    page = f"{start}<html><title>Refused</title><body>by gpu-7</body></html>"
    assert (await relayed(page.encode(), status=400)).error.public_message == "Refused"


@pytest.mark.parametrize("depth", [500, 510, 511, 900])
async def test_an_error_object_of_any_depth_is_answered(depth):
    async with connected() as (server, endpoint):
        responding = asyncio.create_task(sse.respond(endpoint.stream(ASK)))
        (await server.request()).answer(
            b'{"error":%b%b}' % (b"[" * depth, b"]" * depth), status=400
        )
        assert (await responding)[0] == 400


async def test_a_redirect_is_reported_with_its_target_and_not_with_its_page():
    headers = {"Location": "https://model.test/v1"}
    error = (await relayed(b"<html>Moved</html>", status=301, headers=headers)).error
    assert str(error).endswith("answered 301: https://model.test/v1")


async def test_a_400_that_asks_for_a_retry_gets_one():
    async with connected() as (server, endpoint):
        reading, exchange = await asked(server, endpoint, retries=1)
        exchange.answer(status=400, headers={"X-Should-Retry": "true", "Retry-After": "0"})
        (await server.request()).answer(HI, DONE)
        assert (await reading).events == [HI, DONE]


async def test_the_requests_fault_is_raised_before_an_accounts():
    async with connected() as (main, first), connected() as (spare, second):
        reading, exchange = await asked(main, Fallback([first, second]))
        exchange.answer(status=401)
        (await spare.request()).answer(status=422)
        assert (await reading).error.status == 422


async def test_a_client_gets_the_whole_error_object_for_its_own_mistake():
    details = {"message": "No.", "type": "t", "param": "p", "code": "c", "failed_generation": "é"}
    details |= {"innererror": {"content_filter_result": {"hate": {"filtered": True}}}}
    error = (await relayed(json.dumps({"error": details}).encode(), status=400)).error
    assert error_response(error)[2] == {"type": "error", "error": details}


async def test_a_code_among_anthropics_details_reaches_the_client():
    details = {"type": "api_error", "message": WORDS, "details": {"error_code": "try_later"}}
    error = (await relayed(typed("error", error=details), dialect="messages")).error
    assert {"type": "api_error", "code": "try_later"}.items() <= error_response(error)[2][
        "error"
    ].items()


async def test_a_404_does_not_guess_what_was_missing():
    error = (await relayed(b'{"error": {"message": "No such picture."}}', status=404)).error
    assert error.public_message == "the provider does not have something that the request names"


async def test_words_that_a_request_has_put_in_a_message_do_not_blame_the_account():
    details = {"message": "Unknown parameter: 'Incorrect API key'.", "param": "billing"}
    error = (await relayed(json.dumps({"error": details}).encode(), status=400)).error
    assert error_response(error)[0] == 400


@pytest.mark.parametrize(
    "bulk",
    [{"message": "x\\é " * 3_000_000}, {"trace": [{"a": 1}] * 1_500_000}],
    ids=["message", "members"],
)
async def test_a_huge_error_event_keeps_its_code_and_is_never_built_in_python(bulk):
    details = {"message": "Slow down."} | bulk | {"code": "rate_limit_exceeded"}
    huge = typed("response.failed", response={"output": [bulk], "error": details})
    async with connected("responses") as pair:
        reading, exchange = await asked(*pair)
        exchange.answer(huge)
        with tracing_memory():
            error = (await reading).error
            peak = tracemalloc.get_traced_memory()[1]
    assert (error.code, error.status) == ("rate_limit_exceeded", 429)
    assert details["message"][:10] in str(error)
    assert peak < 3 * len(huge) // 2  # The server's own buffer is counted too.


@pytest.mark.parametrize(
    ("status", "client_status"), [(400, 400), (401, 424), (404, 404), (529, 529)]
)
def test_a_bare_status_is_a_failure_with_fixed_words(status, client_status):
    error = ErrorFactory("").stream_error(failure_for_status(status), None)
    assert (error.status, error_response(error)[0]) == (status, client_status)
    assert str(status) not in error.public_message
