"""What passes through the proxy unchanged, and what it does not let through at all."""

import gzip
import json
import socket
import ssl
import subprocess
import threading
from contextlib import closing

import pytest

from spangate.proxy import server
from spangate.proxy.server import ModelProxy
from spangate.proxy.upstreams import PLACEHOLDER_KEY, find_upstreams, hide_keys
from tests.proxy.mock_provider import KEY, MockProvider, RawReply
from tests.proxy.serving import CHAT, FORBIDDING, HELLO, Trial, make_session, serving
from tests.support import program

SAID = b'{"choices":  [{"message": {"role": "assistant", "content": "Hi \\u00e9"}}]}'
TEXT_EVENT = b'data: {"choices": [{"delta": {"content": "Hi"}}]}\n\n'

guarded_or_not = pytest.mark.parametrize("case", [{}, FORBIDDING], ids=["unguarded", "guarded"])


@guarded_or_not
@pytest.mark.parametrize(
    "status, body, encoding",
    [(200, SAID, "identity"), (200, gzip.compress(SAID), "gzip"), (529, b"\xff busy", "identity")],
    ids=["plain", "gzip", "error"],
)
def test_status_headers_and_bytes_pass_both_ways(case, status, body, encoding):
    theirs = {"Content-Encoding": encoding, "X-Request-Id": "r1", "Set-Cookie": "a=b"}
    ours = {"authorization": "Bearer mine", "x-own": "1", "accept-encoding": "gzip, deflate"}
    sent = b'{ "messages" : [],\n"model":"m" }'
    with serving([RawReply(status, body, theirs)], make_session(case)) as trial:
        for _ in range(2):
            response = trial.send(f"{CHAT}?a=%2F&a=b+c", sent, ours)
            assert (response.status, response.read()) == (status, body)
    assert {name: response.getheader(name) for name in theirs} == theirs
    request = trial.provider.requests[-1]
    assert (request.path, request.body) == (f"/v1{CHAT}?a=%2F&a=b+c", sent)
    host = trial.provider.url.removeprefix("http://")
    assert request.headers == ours | {"host": host, "content-length": str(len(sent))}
    assert trial.run().answer == ("Hi é" if status == 200 else None)


def test_a_model_is_asked_only_for_a_compression_that_can_be_read():
    with serving() as trial:
        for path in (CHAT, "/files"):
            trial.send(path, headers={"Accept-Encoding": "br, gzip, zstd"}).read()
    offers = [request.headers["accept-encoding"] for request in trial.provider.requests]
    assert offers == ["gzip", "br, gzip, zstd"]


def test_other_requests_pass_through_and_are_no_steps():
    with serving(session=make_session(FORBIDDING), other=lambda _: RawReply(201, b"\0")) as trial:
        for method, path in (("GET", "/models"), ("POST", "/embeddings"), ("DELETE", "/files/1")):
            response = trial.send(path, None, method=method)
            assert (response.status, response.read()) == (201, b"\0")
    assert len(trial.provider.requests) == 3 and not trial.session.steps.spans


def test_only_a_running_trial_is_served_and_only_its_upstream_reached():
    with MockProvider() as other, serving() as trial:
        url = trial.urls["OPENAI_BASE_URL"]
        origin, token = url.rsplit("/", 3)[:2]
        for base in (origin, url.replace(token, "0" * 32), f"{origin}/{token}/X", url[:-3]):
            assert trial.send(url=base).status == 404
        for path in (
            "/../admin",
            "/%2e%2e/admin",
            "/a/..%2f..%2fadmin",
            "/..;/admin",
            "/%252e%252e/",
        ):
            assert trial.send(path).status == 403
        assert not trial.provider.requests

        address = other.url.removeprefix("http://")
        for path in (f"//{address}{CHAT}", f"/@{address}{CHAT}", f"/{other.url}{CHAT}", CHAT):
            trial.send(path, headers={"Host": address}, url=trial.urls["ANTHROPIC_BASE_URL"]).read()
    assert (len(trial.provider.requests), other.requests) == (4, [])


def test_a_closed_session_serves_nothing():
    with MockProvider() as provider, closing(ModelProxy(provider.environment)) as proxy:
        with proxy.open(session := make_session()) as address:
            trial = Trial(session, address.environment, provider)
            assert trial.send().status == 200
        assert trial.send().status == 404


@pytest.mark.parametrize("path", [f"{CHAT}/", "/chat//completions", "/chat/%63ompletions"])
def test_another_spelling_of_a_route_is_still_a_model_call(path):
    with serving() as trial:
        trial.send(path).read()
    assert len(trial.run().steps) == 1


def test_a_request_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(server, "MAX_BODY_BYTES", 10)
    with serving() as trial:
        assert trial.send().status == 413
    assert not trial.provider.requests


@guarded_or_not
def test_text_arrives_while_the_stream_is_open_and_a_hang_up_reaches_the_provider(case):
    listener, hung_up = socket.create_server(("127.0.0.1", 0)), threading.Event()

    def answer_slowly():
        with listener, listener.accept()[0] as connection:
            connection.recv(2**16)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            connection.sendall(TEXT_EVENT)
            while connection.recv(2**16):
                pass
        hung_up.set()

    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    threading.Thread(target=answer_slowly, daemon=True).start()
    with serving(
        session=make_session(case), environment=lambda _: {"OPENAI_BASE_URL": url}
    ) as trial:
        with trial.send() as response:
            assert response.read(len(TEXT_EVENT)) == TEXT_EVENT
        assert hung_up.wait(30)
    assert [step.error_code for step in trial.run().steps] == ["CANCELLED"]


def test_a_dead_upstream_is_a_502_that_names_no_key():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://user:{KEY}@127.0.0.1:{unused.getsockname()[1]}/v1"
        with serving(environment=lambda _: {"OPENAI_BASE_URL": url}) as trial:
            response = trial.send(f"{CHAT}?key={KEY}")
            assert (response.status, KEY.encode() in response.read()) == (502, False)
    assert [step.error_code for step in trial.run().steps] == ["UNAVAILABLE"]


def test_the_real_key_is_added_to_model_calls_alone():
    with serving(adds_keys=True) as trial:
        anthropic, gemini = trial.urls["ANTHROPIC_BASE_URL"], trial.urls["GOOGLE_GEMINI_BASE_URL"]
        trial.send("/v1/messages", headers={"x-api-key": PLACEHOLDER_KEY}, url=anthropic).read()
        trial.send(f"/v1beta/models/m:generateContent?key={PLACEHOLDER_KEY}", url=gemini).read()
        for path in ("/files", "/threads/t/messages", f"/files;{CHAT}", f"/files%3F{CHAT}"):
            trial.send(path).read()
        trial.send(CHAT, method="GET").read()
    messages, generate, *others = trial.provider.requests
    assert (messages.headers["x-api-key"], generate.headers["x-goog-api-key"]) == (KEY, KEY)
    assert "key=" not in generate.path
    assert len(others) == 5 and not any(KEY in json.dumps(each.headers) for each in others)


def test_keys_are_hidden_wherever_the_environment_has_them():
    given = {"OPENAI_API_KEY": KEY, "HEADERS": f"a={KEY}", "GEMINI_API_KEY": "e", "HOME": "/home"}
    assert hide_keys(given | {"OPENAI_BASE_URL": "https://u:p@example.com"}) == {
        "OPENAI_API_KEY": PLACEHOLDER_KEY,
        "HEADERS": f"a={PLACEHOLDER_KEY}",
        "GEMINI_API_KEY": PLACEHOLDER_KEY,
        "HOME": "/home",
    }


def test_a_gateway_in_another_clients_variable_is_the_upstream_too():
    upstreams = find_upstreams({"OPENAI_API_BASE": "http://127.0.0.1:9/v1", "OPENAI_BASE_URL": ""})
    assert {name: str(each.url) for name, each in upstreams.items()} == {
        "OPENAI_API_BASE": "http://127.0.0.1:9/v1",
        "OPENAI_BASE_URL": "http://127.0.0.1:9/v1",
        "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
        "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
    }


@pytest.mark.parametrize("no_proxy, is_used", [("", True), ("example.com, 127.0.0.1", False)])
def test_the_users_http_proxy_is_used_unless_the_upstream_is_exempt(monkeypatch, no_proxy, is_used):
    with MockProvider() as http_proxy:
        monkeypatch.setenv("http_proxy", http_proxy.url)
        monkeypatch.setenv("no_proxy", no_proxy)
        with serving() as trial:
            assert trial.send().status == 200
    assert (bool(http_proxy.requests), bool(trial.provider.requests)) == (is_used, not is_used)


@pytest.mark.parametrize("variable", [None, "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_certificate_is_trusted_only_if_the_user_trusts_it(monkeypatch, tmp_path, variable):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    words = [*options.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([program("openssl"), "req", *words], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    if variable:
        monkeypatch.setenv(variable, str(certificate))

    secure = MockProvider()
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    url = secure.url.replace("http:", "https:")
    with secure, serving(environment=lambda _: {"OPENAI_BASE_URL": url}) as trial:
        response = trial.send(body=HELLO)
        assert (response.status, b"certificate" in response.read()) == (
            (200, False) if variable else (502, True)
        )
