"""Which requests get the paired trial's reply, and that this biases neither side."""

import asyncio
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count

import pytest

from spangate.proxy.apis import find_api
from spangate.proxy.http_messages import ProxyRequest
from spangate.proxy.recordings import RecordedReply, Recording
from spangate.proxy.sharing import SharedReplies, make_sharing_key
from tests.proxy.mock_provider import RawReply, Reply
from tests.proxy.serving import CHAT, HELLO, LOOPS, RECORDING_KEY, make_session, serving

OTHER = HELLO | {"temperature": 0}


def request(body=HELLO, path=CHAT, method="POST", query="", **headers):
    fields = [(k.replace("_", "-").encode(), v.encode()) for k, v in headers.items()]
    data = json.dumps(body).encode()
    return ProxyRequest(
        method, "OPENAI_BASE_URL", "openai", path, query, fields, data, *find_api(path)
    )


def key(each, folder="/trial"):
    return make_sharing_key(each, folder, RECORDING_KEY)


def with_schema(*names):
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
    return request(HELLO | {"response_format": {"json_schema": {"schema": schema}}})


@pytest.mark.parametrize(
    "one, other",
    [
        (request(), request(OTHER)),
        (request(), request(HELLO | {"metadata": {"tier": "gold"}})),
        (request(), request(anthropic_beta="thinking")),
        (request(x_route="fast"), request(x_route="cheap")),
        (request(), request(query="api-version=2")),
        (request(), request(path=f"/deployments/b{CHAT}")),
        (request(), replace(request(), upstream="ANTHROPIC_BASE_URL")),
        (with_schema("reason", "answer"), with_schema("answer", "reason")),
    ],
)
def test_whatever_may_change_a_reply_changes_the_key(one, other):
    assert key(one).request != key(other).request


def test_credentials_ids_spelling_and_the_folder_do_not_change_the_key():
    def make(n, order):
        ids = ("authorization", "X_Api_Key", "cookie", "traceparent", "x_request_id")
        ids += ("idempotency_key", "x_stainless_retry_count", "sentry_trace", "content_length")
        body = dict(order([*HELLO.items(), ("system", f"You are in /trial{n}/workspace")]))
        return key(request(body, query=f"key={n}", **dict.fromkeys(ids, str(n))), f"/trial{n}")

    assert make(1, list) == make(2, reversed)
    assert make(1, list).request


@pytest.mark.parametrize(
    "each, is_shared",
    [
        (request(path="/embeddings"), True),
        (request(path="/v1/messages/count_tokens"), True),
        (request(path="/models", method="GET"), True),
        (request(HELLO | {"previous_response_id": "resp_1"}, "/responses"), True),
        (request(path="/conversations"), False),
        (request(path="/files/f1", method="DELETE"), False),
        (request(HELLO | {"conversation": "conv_1"}, "/responses"), False),
        (request(HELLO | {"thread": {"type": "create"}}, "/v1/messages"), False),
        (request(HELLO | {"tools": [{"type": "mcp"}]}, "/responses"), False),
    ],
)
def test_a_request_that_changes_something_at_the_provider_is_never_shared(each, is_shared):
    assert bool(key(each).request) == is_shared


def run_pair(script, baseline, candidate=None, folder="/other"):
    """Each side's result, the candidate's live requests and whether its requests were the same."""
    first = make_session(sharing=SharedReplies(None, "/trial"))
    with serving(script, first) as trial:
        old = baseline(trial)
    sharing = SharedReplies(first.build_recording(), folder)
    with serving(script, make_session(folder=folder, sharing=sharing)) as trial:
        new = (candidate or baseline)(trial)
    return old, new, len(trial.provider.requests), sharing.has_same_requests


def asking(*bodies, path=CHAT):
    def ask(trial):
        responses = (trial.send(path, body) for body in bodies)
        return [(response.status, response.read()) for response in responses]

    return ask


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("loop", LOOPS)
def test_each_official_client_gets_all_of_its_replies_shared(loop, streams):
    script = [Reply(calls=[("weather", {"city": "Oslo"})]), "It rains."]
    found = run_pair(script, lambda trial: loop(trial.urls, streams, lambda *_: "rain"))
    assert found == ("It rains.", "It rains.", 0, True)


def test_the_nth_equal_request_gets_the_nth_reply_and_one_more_runs_live():
    old, new, live, is_same = run_pair(["Hi."], asking(HELLO, HELLO), asking(HELLO, HELLO, HELLO))
    assert new[:2] == old
    assert (len(set(new)), live, is_same) == (3, 1, False)


def test_an_error_is_asked_for_again_and_the_fallback_after_it_is_still_shared():
    def script(request):
        return "Hi." if "temperature" in request.json else RawReply(400)

    old, new, live, is_same = run_pair(script, asking(HELLO, OTHER))
    assert (new, live, is_same) == (old, 1, True)


def test_a_pair_differs_if_only_the_baseline_got_an_error():
    replies = iter(["Hi.", RawReply(400), "Hi."])
    old, new, live, is_same = run_pair(lambda _: next(replies), asking(OTHER, HELLO))
    assert ([old[1][0], new[1][0]], live, is_same) == ([400, 200], 1, False)


def test_concurrent_calls_end_in_the_order_in_which_they_did():
    def script(request):
        time.sleep(0 if "temperature" in request.json else 1)
        return "Hi."

    def race(trial):
        ended = []
        with ThreadPoolExecutor(2) as pool:
            for body in (HELLO, OTHER):
                pool.submit(lambda body=body: (trial.send(body=body).read(), ended.append(body)))
                time.sleep(0.1)
        return ended

    assert run_pair(script, race) == ([OTHER, HELLO], [OTHER, HELLO], 0, True)


@pytest.mark.parametrize("folder, live", [("/trial", 0), ("/other", 1)])
def test_a_response_that_names_one_folder_at_the_provider_is_not_given_to_another(folder, live):
    old, new = ({"model": "m", "input": f"In {each}."} for each in ("/trial", folder))
    sides = (asking(body, path="/responses") for body in (old, new))
    assert run_pair(["Hi."], *sides, folder=folder)[2] == live


async def attempt(ask, *, is_changed):
    """Vote on a plan with three equal requests, then act. The change bears on one plan only."""
    plan = sum([await ask("plan", 0.4) for _ in range(3)]) >= 2
    if plan and is_changed:
        return await ask("act, in other words", 0.5) and await ask("check", 0.8)
    return await ask(f"act {plan}", 0.9 if plan else 0.3) and await ask("check", 0.8)


def test_sharing_leaves_each_sides_own_pass_rate_unbiased():
    chance, pairs, live_calls = random.Random(1), 5000, count()

    async def run_side(sharing, recorded, *, is_changed):
        async def ask(text, probability):
            sharing_key = key(request(HELLO | {"system": text}))
            if not (reply := await sharing.find_reply(sharing_key)):
                next(live_calls)
                body = b"yes" if chance.random() < probability else b"no"
                reply = RecordedReply("", 200, "text/plain", body, sharing=sharing_key)
            recorded.append(reply)
            return reply.body == b"yes"

        return await attempt(ask, is_changed=is_changed)

    async def run_pairs():
        for _ in range(pairs):
            recorded = []
            old = await run_side(SharedReplies(None, "/trial"), recorded, is_changed=False)
            sharing = SharedReplies(Recording("/trial", recorded), "/trial")
            yield old, await run_side(sharing, [], is_changed=True), sharing.has_same_requests

    async def collect():
        return [each async for each in run_pairs()]

    outcomes = asyncio.run(collect())
    touched = 0.4**3 + 3 * 0.4**2 * 0.6
    exact = [0.8 * (touched * acts + (1 - touched) * 0.3) for acts in (0.9, 0.5)] + [1 - touched]
    measured = [sum(column) / pairs for column in zip(*outcomes, strict=True)]
    assert measured == pytest.approx(exact, abs=0.02)  # three standard errors
    assert all(old == new for old, new, is_same in outcomes if is_same)
    assert next(live_calls) < 5.2 * pairs  # of about 8.9 without sharing
