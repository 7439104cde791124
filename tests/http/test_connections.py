"""How an `Endpoint` reaches its server: TLS, proxies, and connections that close or cross."""

import asyncio
import contextlib
import os
import select
import socket
import ssl
import struct

import pytest

from seqlane import Limits, ProviderFailedError, StreamInterruptedError

from ..support import assert_hides, descriptors, run_python, set_constant, turns, until
from .support import ASK, DONE, HI, Endpoint, asked, connected, delta, read, upstream

KEY = "plain/words+only"


def socket_of(exchange):
    """A second handle on the server's end of the connection, which no event loop stands before."""
    return socket.socket(fileno=os.dup(exchange.writer.get_extra_info("socket").fileno()))


async def reused(server, endpoint):
    """The server's side of a connection that has served one reply, and is idle."""
    reading, exchange = await asked(server, endpoint)
    exchange.answer(HI, DONE)
    assert (await reading).error is None
    return exchange


@pytest.mark.parametrize("has_length", [True, False], ids=["chunked", "until close"])
async def test_a_reply_is_whole_though_its_tls_server_closes_while_we_are_paused(tls, has_length):
    events = [*[delta(content="x" * 1000)] * 1000, DONE]
    async with connected(tls=tls) as (server, endpoint):
        opening = asyncio.create_task(endpoint.stream(ASK))
        exchange = await server.request()
        if has_length:
            exchange.answer(*events, headers={"Connection": "close"})
        else:
            exchange.writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + b"".join(events))
        exchange.writer.close()
        count = 0
        async for _ in await opening:
            count += 1
            await asyncio.sleep(0)
    assert count == len(events)


async def test_a_certificate_is_verified_against_the_environment_at_first_use(tls, monkeypatch):
    async with upstream(tls.server()) as server:
        async with Endpoint(server.url()) as endpoint:
            error = (await read(endpoint.stream(ASK))).error
        assert (type(error), "certificate" in str(error)) == (ProviderFailedError, True)
        async with Endpoint(server.url()) as endpoint:
            monkeypatch.setenv("SSL_CERT_FILE", tls.path)
            await reused(server, endpoint)


async def test_a_client_certificate_is_sent(tls):
    async with upstream(tls.server(needs_certificate=True)) as server:
        async with Endpoint(server.url(), ssl=tls.client()) as endpoint:
            assert "no answer" in str((await read(endpoint.stream(ASK))).error)
        (context := tls.client()).load_cert_chain(tls.path)
        async with Endpoint(server.url(), ssl=context) as endpoint:
            assert (await reused(server, endpoint)).writer.get_extra_info("peercert")


async def read_from_blocking_server(serve, context):
    """The result of a request over TLS, whose plain socket `serve` gets in a thread."""

    def accept():
        with listener.accept()[0] as plain, contextlib.suppress(OSError):
            plain.settimeout(30)
            serve(plain)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(asyncio.to_thread(accept))
        url = f"https://127.0.0.1:{listener.getsockname()[1]}/v1/chat/completions"
        async with Endpoint(url, ssl=context) as endpoint:
            result = await read(endpoint.stream(ASK))
        await serving
    return result


async def test_a_client_certificate_is_sent_if_it_is_asked_for_after_the_request(tls):
    server, client = tls.server(needs_certificate=True), tls.client()
    server.post_handshake_auth = client.post_handshake_auth = True
    client.load_cert_chain(tls.path)

    def serve(plain):
        with server.wrap_socket(plain, server_side=True) as secure:
            secure.recv(1 << 16)
            secure.verify_client_post_handshake()
            secure.do_handshake()
            secure.setblocking(False)
            while not secure.getpeercert(binary_form=True):
                if not select.select([secure], [], [], 10)[0]:
                    return
                with contextlib.suppress(ssl.SSLWantReadError):
                    secure.recv(1)
            secure.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + HI + DONE)
            secure.settimeout(30)
            secure.recv(1)

    assert (await read_from_blocking_server(serve, client)).events == [HI, DONE]


@pytest.mark.parametrize("version", ["TLSv1_2", "TLSv1_3", "no TLS"])
async def test_a_handshake_that_would_fail_again_is_not_retryable(tls, version):
    def serve(plain):
        if version == "no TLS":
            return plain.recv(1 << 16), plain.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        server = tls.server(needs_certificate=True)
        server.maximum_version = ssl.TLSVersion[version]
        server.wrap_socket(plain.dup(), server_side=True)

    error = (await read_from_blocking_server(serve, tls.client())).error
    assert (type(error), "[SSL" in str(error)) == (ProviderFailedError, True)


async def test_the_dot_that_ends_a_hosts_full_name_is_no_part_of_its_certificate(tls, monkeypatch):
    look_up = socket.getaddrinfo
    async with upstream(tls.server()) as server:
        monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **k: look_up("127.0.0.1", *a, **k))
        url = server.url().replace("127.0.0.1", "model.test.")
        async with Endpoint(url, ssl=tls.client()) as endpoint:
            reading = asyncio.create_task(read(endpoint.stream(ASK)))
            (await server.request()).answer(HI, DONE)
            assert (await reading).events == [HI, DONE]


async def test_a_space_after_a_headers_name_is_passed_over():
    async with connected() as pair:
        reading, exchange = await asked(*pair)
        exchange.answer(HI, DONE, headers={"X-Region ": "north"})
        assert (await reading).events == [HI, DONE]


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_tunnel_carries_replies(tls, scheme, monkeypatch):
    events, tunnels = [*[delta(content="x" * 10_000)] * 99, DONE], []

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def tunnel(reader, writer):
        tunnels.append(asyncio.current_task())
        await reader.readuntil(b"\r\n\r\n")
        far_reader, far_writer = await asyncio.open_connection(*server.address.split(":"))
        writer.write(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    context = tls.server() if scheme == "https" else None
    proxy = await asyncio.start_server(tunnel, "127.0.0.1", ssl=context)
    monkeypatch.setenv("SSL_CERT_FILE", tls.path)
    monkeypatch.setenv("https_proxy", f"{scheme}://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
    async with upstream(tls.server()) as server, proxy:
        async with Endpoint(server.url()) as endpoint:
            for _ in range(2):
                reading, exchange = await asked(server, endpoint)
                exchange.answer(*events)
                assert (await reading).events == events
        await asyncio.gather(*tunnels)
    assert (len(server.connections), len(tunnels)) == (1, 1)


@pytest.mark.parametrize("variable", ["http_proxy", "ALL_PROXY"])
async def test_a_plain_request_goes_to_the_proxy_whole(variable, monkeypatch):
    async with upstream() as server, upstream() as proxy:
        monkeypatch.setenv(variable, f"http://ann:secret@{proxy.address}")
        async with Endpoint(server.url()) as endpoint:
            exchange = await reused(proxy, endpoint)
    assert exchange.target == server.url()
    assert exchange.headers["proxy-authorization"] == "Basic YW5uOnNlY3JldA=="


@pytest.mark.parametrize(
    ("no_proxy", "is_direct"),
    [
        ("other.test, 127.0.0.1", True),
        ("10.0.0.0/8,127.0.0.0/8", True),
        ("other.test,*", True),
        ("http://127.0.0.1", True),
        ("10.0.0.0/8,::1,https://127.0.0.1", False),
    ],
)
@pytest.mark.one_loop
async def test_no_proxy_takes_names_networks_and_urls(no_proxy, is_direct, monkeypatch):
    async with upstream() as server, upstream() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.address)
        monkeypatch.setenv("NO_PROXY", no_proxy)
        async with Endpoint(server.url()) as endpoint:
            await reused(server if is_direct else proxy, endpoint)


@pytest.mark.parametrize(("status", "retryable"), [(407, False), (502, True)])
async def test_a_proxy_that_refuses_a_tunnel_is_reported(status, retryable, monkeypatch):
    async with upstream() as server, upstream() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"ann:two-words@{proxy.address}")
        async with Endpoint(f"https://{server.address}/messages", api_key=KEY) as endpoint:
            reading, exchange = await asked(proxy, endpoint)
            exchange.answer(status=status)
            error = (await reading).error
    assert (exchange.target, error.retryable) == (server.address, retryable)
    assert (f"answered {status}" in str(error), KEY in str(exchange.headers)) == (True, False)
    assert_hides(error, "two-words")


async def test_a_proxy_that_never_answers_has_only_the_time_for_connecting(monkeypatch):
    set_constant(monkeypatch, "_CONNECT_SECONDS", 0.05)
    async with upstream() as server, upstream() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.address)
        async with Endpoint(f"https://{server.address}/messages") as endpoint:
            error = (await read(endpoint.stream(ASK))).error
    assert (error.retryable, "no connection within 0.05 s" in str(error)) == (True, True)


@pytest.mark.parametrize("step", ["socket.getaddrinfo", "aiohappyeyeballs.start_connection"])
async def test_any_exception_while_connecting_fails_the_call_at_once(step, monkeypatch):
    def fail(*_, **__):
        raise KeyError("unexpected")

    async with connected() as (server, endpoint):
        with monkeypatch.context() as patch:
            patch.setattr(step, fail)
            error = (await read(endpoint.stream(ASK))).error
        assert (type(error), "KeyError: 'unexpected'" in str(error)) == (
            StreamInterruptedError,
            True,
        )
        await reused(server, endpoint)


@pytest.mark.parametrize("status", ["000", "099", "600", "1000"])
async def test_a_status_that_http_does_not_have_fails_the_call_at_once(status):
    async with connected() as pair:
        reading, exchange = await asked(*pair)
        exchange.begin(status)
        assert "invalid HTTP" in str((await reading).error)


async def test_a_request_that_crosses_a_close_is_sent_again(any_tls, monkeypatch):
    set_constant(monkeypatch, "_CROSSING_SECONDS", 3600)

    async def answer():
        (await server.request()).answer(HI, DONE)

    async with connected(tls=any_tls) as (server, endpoint):
        with socket_of(await reused(server, endpoint)) as far_end:
            answering = asyncio.create_task(answer())
            far_end.shutdown(socket.SHUT_RDWR)
            # The request is written before the loop can learn of the close.
            assert (await read(endpoint.stream(ASK))).events == [HI, DONE]
        await answering
        assert len(server.connections) == 2


@pytest.mark.parametrize(("seconds", "is_resent"), [(3600, True), (-3600, False)])
async def test_a_reset_costs_one_resend_if_it_comes_in_time(seconds, is_resent, monkeypatch):
    set_constant(monkeypatch, "_CROSSING_SECONDS", seconds)
    async with connected() as (server, endpoint):
        transport = (await reused(server, endpoint)).writer.transport
        transport.pause_reading()
        reading = asyncio.create_task(read(endpoint.stream(ASK)))
        await asyncio.sleep(0)
        transport.abort()
        if is_resent:
            (await server.request()).writer.transport.abort()
        assert (await reading).error.retryable
        assert len(server.connections) == 1 + is_resent


async def test_a_request_that_the_server_has_read_is_not_sent_again(any_tls, monkeypatch):
    set_constant(monkeypatch, "_CROSSING_SECONDS", 3600)
    async with connected(tls=any_tls) as (server, endpoint):
        await reused(server, endpoint)
        reading, exchange = await asked(server, endpoint)
        exchange.writer.close()
        assert ((await reading).error.retryable, len(server.connections)) == (True, 1)


async def test_an_answer_that_comes_before_the_request_is_all_sent_is_read():
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 413 X\r\nContent-Length: 9\r\n\r\nToo large")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/messages"
        async with Endpoint(url) as endpoint:
            error = (await read(endpoint.stream(ASK | {"say": "x" * (30 << 20)}))).error
    assert (error.status, error.public_message) == (413, "Too large")


async def test_tcp_probes_a_silent_connection_after_a_minute():
    async with connected() as (server, endpoint):
        await reused(server, endpoint)
        [connections] = endpoint._target._by_loop.values()  # noqa: SLF001
        await until(lambda: connections._idle)  # noqa: SLF001
        sock = connections.take_idle()._socket  # noqa: SLF001
        assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        option = getattr(socket, "TCP_KEEPIDLE", None) or socket.TCP_KEEPALIVE
        assert sock.getsockopt(socket.IPPROTO_TCP, option) == 60


@pytest.mark.one_loop
async def test_a_cancel_stops_the_model_while_a_forked_child_has_the_socket():
    program = f"""
        import asyncio, os, sys, warnings
        from seqlane.http import Endpoint
        warnings.simplefilter("ignore", DeprecationWarning)  # For forking with a thread.
        async def main():
            async with Endpoint(sys.argv[1]) as endpoint:
                stream = await endpoint.stream({ASK})
                waits, releases = os.pipe()
                if not (child := os.fork()):
                    os._exit(len(os.read(waits, 1)))
                stream.cancel()
                await (await endpoint.stream({ASK})).collect()
                os.write(releases, b"x")
                os.waitpid(child, 0)
        asyncio.run(main())
    """
    async with upstream() as server:
        run = asyncio.create_task(asyncio.to_thread(run_python, program, server.url()))
        (first := await server.request()).begin()
        second = await server.request()
        await first.closed.wait()
        second.answer(HI, DONE)
        assert (await run).stderr == ""


FORKING_HOST = f"""
import asyncio, multiprocessing, os, sys, warnings
import uvloop
from seqlane.http import Endpoint
warnings.simplefilter("ignore", DeprecationWarning)  # For forking with a thread.
url, loops, way = sys.argv[1:]
def clean_up():
    warnings.simplefilter("ignore", ResourceWarning)  # The parent's connection is still open.
    exec(way)
loop, endpoint = sys.modules[loops].new_event_loop(), Endpoint(url)
async def begin():
    return await endpoint.stream({ASK})
async def finish():
    await begin()  # This tells the server that the fork has ended.
    async with endpoint:
        return len([event async for event in stream])
stream = loop.run_until_complete(begin())
fork = multiprocessing.get_context("fork").Process(target=clean_up)
fork.start()
fork.join()
print(fork.exitcode, loop.run_until_complete(finish()))
loop.close()
"""


@pytest.mark.one_loop
@pytest.mark.parametrize("loops", ["asyncio", "uvloop"])
@pytest.mark.parametrize(
    "way",
    [
        "loop.close()",
        "asyncio.run(endpoint.aclose())",
        "loop.run_until_complete(endpoint.aclose()); loop.close()",
    ],
)
async def test_a_fork_that_cleans_up_leaves_its_parents_reply_running(loops, way):
    async with upstream() as server:
        arguments = FORKING_HOST, server.url(), loops, way
        run = asyncio.create_task(asyncio.to_thread(run_python, *arguments))
        (first := await server.request()).begin()
        (await server.request()).begin()
        first.write(HI, DONE)
        result = await run
    assert (result.stdout, result.stderr) == ("0 2\n", "")


@pytest.mark.one_loop
async def test_a_forks_own_fork_keeps_the_files_that_took_the_place_of_a_connection():
    program = f"""
        import asyncio, os, sys, warnings
        from seqlane.http import Endpoint
        warnings.simplefilter("ignore", DeprecationWarning)  # For forking with a thread.
        async def main():
            async with Endpoint(sys.argv[1]) as endpoint, endpoint.stream({ASK}):
                if not os.fork():
                    for number in range(3, 64):
                        os.dup2(1, number)
                    if not os.fork():
                        print(all(os.path.sameopenfile(1, n) for n in range(3, 64)), flush=True)
                    os._exit(0)
                os.wait()
        asyncio.run(main())
    """
    async with upstream() as server:
        run = asyncio.create_task(asyncio.to_thread(run_python, program, server.url()))
        (await server.request()).begin()
        assert (await run).stdout == "True\n"


@pytest.mark.parametrize("count", [1, 400], ids=["one event", "several reads"])
async def test_a_reset_right_behind_some_events_interrupts_at_once_after_them(count):
    events = [delta(content="x" * 1000)] * count
    async with connected(limits=Limits(idle_timeout=None)) as (server, endpoint):
        reading, exchange = await asked(server, endpoint)
        exchange.begin()
        exchange.write(*events)
        await until(lambda: not exchange.writer.transport.get_write_buffer_size())
        linger = struct.pack("ii", True, 0)
        exchange.writer.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, linger
        )
        exchange.writer.transport.abort()
        result = await reading
    assert (result.events[0], type(result.error)) == (events[0], StreamInterruptedError)


@pytest.mark.parametrize("turn", range(12))
async def test_a_cancel_at_any_moment_of_connecting_leaves_nothing_open(turn):
    def all_are_closed():
        for writer, serving in server.connections.items():
            if serving.done():
                writer.close()
        return descriptors() <= before

    async with upstream() as server:
        before = descriptors()
        async with Endpoint(server.url()) as endpoint:
            (await reused(server, endpoint)).writer.close()
            await until(all_are_closed)
            opening = asyncio.create_task(endpoint.stream(ASK))
            await turns(turn)
            opening.cancel()
            await asyncio.wait([opening])
            await turns(12)
            await until(all_are_closed)
