"""Secrets go, and what an operator needs stays."""

import html
import json
import re
import urllib.parse

import pytest
from hypothesis import given
from hypothesis import strategies as st

import seqlane
from seqlane import Router, redact
from seqlane._core import WordFinder

from ..seeded import SEEDED
from ..support import KEY, ROOT, ask, assert_hides, puppet, read_all

CORPUS = (ROOT / "tests" / "data" / "redaction_cases.jsonl").read_text().replace("§§", "")
CASES = [json.loads(line) for line in CORPUS.splitlines()]
OPAQUE = "Zq7madeUp3Value9forTests4Xk2"
PEM = "-----{} OPENSSH PRIVATE" + " KEY-----"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_sample_loses_its_secrets_and_keeps_the_rest(case):
    redacted = redact(case["text"], case["secrets"] if "hard_exact" in case["name"] else ())
    assert [secret for secret in case["secrets"] if secret[-8:] in redacted] == []
    assert [kept for kept in case["keep"] if kept not in redacted] == []
    assert redact(redacted) == redacted


@pytest.mark.parametrize(
    "template",
    [
        *(
            f"rejected <{prefix}{OPAQUE}>."
            for prefix in ("gsk_", "r8_", "pplx-", "sk-or-v1-", "SG.")
        ),
        "id <AKIA" + "MADEUPFORTESTS07> is unknown",
        "Incorrect API key provided: <@>. See the docs",
        "the token <@> has expired",
        "password=<p@ss&w0rd!x> user=app",
        "host=db password='<correct horse battery>' dbname=x",
        "db:\n  password: <correct horse battery>\n  port: 5432",
        "password: <swordfish>",
        'export OPENAI_KEY="<plainwords>"',
        "DB_PASS=<hunter2> PORT=1",
        "Config{APIKey:<@> Model:gpt-4o}",
        'http.Header{"X-Api-Key":[]string{"<@>"}}',
        "{'apiKey': '<@>', 'n': 1}",
        r'{"password": "<quote \" inside>", "n": 1}',
        "argv ['--token', '<@>', '--port', '80']",
        "Settings(api_key=SecretStr('<@>'))",
        "os.environ['HF_TOKEN'] = '<@>'",
        "Proxy-Authorization: Basic <dXNlcjpwYXNzd29yZA==>",
        "sent Bearer <@>, got 401",
        "Authorization: Api-Key <@>",
        "Cookie: session=<abc123>; theme=dark; csrftoken=<@>",
        "Set-Cookie: id=<@>; Path=/; HttpOnly",
        "https://<@>@git.example.com/repo.git",
        "amqp://app:<pa/ss#word>@mq.example.com:5672/",
        "app:<s3cret>@tcp(db:3306)/usage",
        "curl -u app:<s3cret> https://example.com",
        "https://blob.example.com/a?sv=2024&sig=<abc%2Bdefghij%3D>&se=1",
        r"GET /v1?alt=sse\u0026key=<@>\u0026n=1",
        "next=%2Fv1%3Fapi_key%3D<@>%26n%3D1",
        "密钥：<@>，无效",
        "https://example.com/callback?code=<@>&state=a",
        "post(url, auth=('app', '<s3cret>'))",
        '{"apiKeys": ["<@>", "<@2>"], "model": "o3"}',
        '{"name": "x-api-key", "value": "<@>"}',
        "access token is invalid: <@>",
        PEM.format("BEGIN") + "\n<@\n@>",
        "<@\n@\nAb==>\n" + PEM.format("END"),
    ],
)
def test_exactly_the_secret_is_masked(template):
    """Each secret is between angle brackets, and `@` stands for an opaque value."""
    template = re.sub(r"(?<=[<\n])@", OPAQUE, template)
    assert redact(re.sub("[<>]", "", template)) == re.sub("<[^>]*>", "[REDACTED]", template)


@pytest.mark.parametrize(
    "harmless",
    [
        "api_key=None token: null password='' secret=*** api_key=${OPENAI_API_KEY}",
        "Invalid API key: please check your settings. OPENAI_API_KEY is not set",
        "api_key_env=OPENAI_API_KEY secret_name=prod-db-2024 token_count=123456789",
        "missing fields: ['api_key', 'model']; password: required",
        "eos_token='<|endoftext|>' time_to_first_token=0.53s next_page_token=CiAKGjBpNDd2Nmp2",
        '{"token": "Hello", "logprob": -0.1, "key": "max_output_tokens"}',
        "Idempotency-Key: 3f2b8c1e-7d4a-4e9b-a6c5-0123456789ab",
        "invalid token req_011CExampleRequest0001; commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
        "ssh://git@example.com:22/repo https://example.com:8443/u?mail=ann@example.com",
        "hf_hub_download failed; set HF_HUB_OFFLINE; key-value-store-unavailable",
        "bypass=true compass: north monkey=12345678abcd docker run -u 1000:1000 image",
        "--api-key is required; use --token --help",
        "invalid token: unterminated; see /errors?code=context_length_exceeded",
        "basic Llama-3.3-70B-Instruct plan",
        "line one\r\n\tline two\n",
    ],
)
def test_harmless_text_is_untouched(harmless):
    assert redact(harmless) == harmless


@pytest.mark.parametrize("secret", ['we"ird\\ pä/ss&<>', "two\nlines of secret", "abc"])
def test_exact_secrets_are_masked_however_they_are_quoted(secret):
    once = json.dumps(secret)
    for quoted in (secret, once, json.dumps(once), repr(secret), urllib.parse.quote(secret)):
        assert redact(f"<{quoted}>", [secret, ""]).strip("<>\"'\\") == "[REDACTED]"


ODD_SECRET = "p&s\"w'<o>+r/d=é 9"


@pytest.mark.parametrize(
    "quoted",
    [
        html.escape(ODD_SECRET),
        html.escape(ODD_SECRET, quote=False),
        html.escape(html.escape(ODD_SECRET)),
        html.escape(json.dumps(ODD_SECRET)[1:-1]),
        "p&amp;s&#34;w&#39;&lt;o&gt;&#43;r/d=é 9",
        "p&amp;s&quot;w&#039;&lt;o&gt;+r&#x2F;d&#x3D;&eacute; 9",
        html.escape(ODD_SECRET).replace("&", r"\u0026"),
        json.dumps(ODD_SECRET, ensure_ascii=False)[1:-1],
        repr(ODD_SECRET.encode())[2:-1],
        ascii(ODD_SECRET)[1:-1],
        urllib.parse.quote(ODD_SECRET).lower(),
        urllib.parse.quote_plus(ODD_SECRET, safe="'="),
        urllib.parse.quote(urllib.parse.quote(ODD_SECRET)),
    ],
)
def test_an_exact_secret_is_masked_in_any_encoders_spelling(quoted):
    page = "&lt;%c3%a9 &bogus; &#99999999;{0}&gt; 100% {0}"
    assert redact(page.format(quoted), [ODD_SECRET]) == page.format("[REDACTED]")


@pytest.mark.parametrize("form", ["{{'password': '{}'}}", "<password>{}</password>"])
def test_a_label_is_known_in_an_html_page(form):
    assert redact(html.escape(form.format("hunter22"))) == html.escape(form.format("[REDACTED]"))


def test_colour_codes_hide_no_label_and_no_control_character_survives():
    coloured = f"\x1b[36mapi_key\x1b[0m=\x1b[35m{OPAQUE}\x1b[0m \x1b[1m{KEY} \x9b\r\x08\u202e\ud800"
    assert redact(coloured) == r"api_key=[REDACTED] [REDACTED] \x9b\r\x08\u202e\ud800"


@pytest.mark.parametrize(
    "unit",
    [
        "sk-",
        "eyJ",
        "a",
        "\\",
        " ",
        "key=",
        'token:"',
        "://a:",
        "://",
        "Bearer ",
        "cookie=a=",
        "1",
        "-u ",
        "&amp;",
        "%80",
    ],
)
def test_a_long_run_of_repeats_takes_no_quadratic_time(unit):
    """Quadratic time would pass the time limit of a test, so finishing is the check."""
    hostile = PEM.format("BEGIN") + "." + unit * (300_000 // len(unit))
    assert redact(f'{hostile}"\n {KEY}', ["aaab"]).endswith(" [REDACTED]")


async def test_an_error_is_one_bounded_line_and_is_redacted_before_it_is_cut():
    router = Router(secrets=[OPAQUE])
    for padding in range(16_360, 16_385, 4):
        stream = router.open()
        router.route_end(
            stream.id, 0, error="a\nERROR forged\r\n".ljust(padding) + OPAQUE + "!" * 10**6
        )
        message = str((await read_all(stream))[1])
        assert (message.isprintable(), OPAQUE[:4] in message) == (True, False)
        assert len(message) < 17_000


async def test_secret_variables_and_given_secrets_are_masked_everywhere(monkeypatch, caplog):
    monkeypatch.setenv("INHERITED_PASSWORD", "plain inherited words")
    script = """
        def on_open(call):
            names = ("INHERITED_PASSWORD", "A_KEY_EU", "B", "A_KEY_NAME")
            said = " ".join(map(os.getenv, names))
            print(said, file=sys.stderr, flush=True)
            write(refusal(call, -32603, said, reason="internal", retryable=True, detail=said))
    """
    env = {
        "A_KEY_EU": "lowercaseonly",
        "B": "given-directly",
        "A_KEY_NAME": "eu-west-1",
        "USE_TOKEN": "1",
    }
    async with puppet(script, env=env, secrets=["given-directly"]) as sidecar:
        with pytest.raises(seqlane.SidecarError, match="eu-west-1") as caught:
            await ask(sidecar)
    assert sidecar.stderr_tail == "[REDACTED] [REDACTED] [REDACTED] eu-west-1\n"
    for secret in ("plain inherited words", "lowercaseonly", "given-directly"):
        assert_hides(caught.value, secret)
        assert secret not in caplog.text + repr(sidecar)


@pytest.mark.one_loop
@pytest.mark.parametrize(
    "written",
    [
        pytest.param(f"'x ' * 9000 + '{KEY} ' + '.' * 16_370", id="at the shown edge"),
        pytest.param(f"'{KEY} ' * 5000 + '.' * 7", id="at the kept edge, in text that shrinks"),
        pytest.param(f"'dying with {OPAQUE[:20]}'", id="at the end"),
    ],
)
async def test_a_stderr_tail_cut_inside_a_key_shows_none_of_it(written):
    async with puppet(f"os.write(2, ({written}).encode())", secrets=[OPAQUE]) as sidecar:
        pass
    assert set(sidecar.stderr_tail.replace("[REDACTED]", "").replace("dying with", "")) <= set(". ")


@SEEDED
@given(st.lists(st.text("aAb@密", min_size=1, max_size=5), max_size=6), st.text("aAbB@密é\ud800"))
def test_the_word_finder_agrees_with_a_plain_search(words, text):
    finder, lowered = WordFinder(words), tuple(word.lower() for word in words)
    starts = [index for index in range(len(text)) if text.lower().startswith(lowered, index)]
    assert finder.starts(text) == starts
    assert finder.present(text) == [word for word in words if word.lower() in text.lower()]


@pytest.mark.parametrize("name", ["API_\u212aEY", "Signature", "é🙂 TOKEN"])
def test_a_label_is_found_in_any_case_and_after_wide_characters(name):
    assert redact(f"{name}={OPAQUE}") == f"{name}=[REDACTED]"
