"""Each way of calling a model, through the real libraries, against each way for a reply to end."""

import pytest

from .support import (
    causes,
    cut,
    fails,
    fails_at_once,
    playing,
    rate_limited,
    reset,
    stream_error_in,
    whole,
)
from .ways import WAYS

# isort: split
from seqlane import Fallback, ProviderFailedError, StreamInterruptedError
from seqlane.http import Endpoint
from seqlane.sdk import http_client

pytestmark = [pytest.mark.one_loop, pytest.mark.parametrize("way", WAYS.values())]


async def call(way, script):
    async with playing(script) as server, http_client() as http:
        return await way(http, server)


async def failure(way, script):
    """What the library raises, in whichever class it has for that."""
    with pytest.raises(Exception) as raised:
        await call(way, script)
    return raised.value


async def test_a_whole_reply_is_returned(way):
    assert await call(way, whole) == "Hello there"


@pytest.mark.parametrize("script", [cut, reset])
async def test_half_a_reply_raises(way, script):
    error = stream_error_in(await failure(way, script))
    # Half of a whole answer, in a body that ends in good order, is an answer that is not JSON.
    is_invalid = script is cut and way.__name__.endswith("_plain")
    assert type(error) is (ProviderFailedError if is_invalid else StreamInterruptedError)


@pytest.mark.parametrize("script", [fails, fails_at_once])
async def test_an_error_in_a_200_raises_with_the_endpoints_words(way, script):
    assert "The model fell over" in str(causes(await failure(way, script)))


async def test_a_429_is_the_librarys_own_status_error(way):
    error = await failure(way, rate_limited)
    assert error.status_code == 429
    assert "Slow down" in str(error)


@pytest.mark.parametrize("script", [rate_limited, fails_at_once])
async def test_a_fallback_goes_unseen(way, script):
    async with (
        playing() as unused,
        playing(script) as first,
        playing(whole) as second,
        Endpoint(first.url(way.dialect)) as main,
        Endpoint(second.url(way.dialect)) as spare,
        http_client(Fallback([main, spare])) as http,
    ):
        assert await way(http, unused) == "Hello there"
        assert [len(each.seen) for each in (unused, first, second)] == [0, 1, 1]
