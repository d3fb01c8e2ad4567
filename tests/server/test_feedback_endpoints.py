"""Feedback and reviews over HTTP, and the way from a complaint to a fixed case."""

import json

import pytest
import yaml

import spangate
from spangate.store import Store
from tests.production import foreign_run, id_of
from tests.runner.conftest import Project
from tests.server.running import ask, eventually, serving
from tests.support import cli_json

JSON = {"Content-Type": "application/json"}
AGENT = """
@spangate.tool
def find_order(email): raise AssertionError("it is replayed")
@spangate.tool
def refund(order, reason): raise AssertionError("it is replayed")

def old(task):
    orders = find_order(task.goal.split()[-1])
    refund(orders[0]["id"], "The customer asked for it.")
    return "Done."

def fixed(task):
    orders = find_order(task.goal.split()[-1])
    refund(next(order["id"] for order in orders if order["item"] in task.goal), "Broken.")
    return "Done."

def idle(task):
    return "Done."
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("feedback"), token="a-token") as running:
        running.send(run := foreign_run())
        running.run_id = id_of(run)
        yield running


def post(server, path, **fields):
    return server.ask("POST", path, json.dumps(fields), **JSON)


def test_from_a_thumbs_down_on_a_foreign_trace_to_a_fixed_case(tmp_path):
    orders = [{"id": "A-1", "item": "lamp"}, {"id": "A-2", "item": "kettle"}]
    run = foreign_run(
        ("find_order", {"email": "ann@example.com"}, orders),
        ("refund", {"order": "A-1", "reason": "She says that it is broken."}, "refunded"),
        goal="Refund the kettle of ann@example.com",
    )
    with serving(tmp_path) as server:
        said = post(server, "/v1/feedback", trace_id=id_of(run), rating=-1, comment="Not the lamp!")
        assert said.status == 200
        server.send([*run, *(span for _ in range(30) for span in foreign_run())])
        eventually(lambda: server.metric("spangate_ratings_total", rating="bad") == 1)
        first = cli_json("review", server.store)["queue"][0]
        assert (first["run_id"], first["detail"]) == (id_of(run), "Not the lamp!")
        note = "It refunded the wrong order."
        assert (
            post(server, "/v1/reviews", run_id=id_of(run), passed=False, step=2, note=note).status
            == 200
        )
        eventually(lambda: server.metric("spangate_verdicts_total", verdict="failed") == 1)
        assert server.metric("spangate_runs_total") == 31
    assert id_of(run) not in [each["run_id"] for each in cli_json("review", server.store)["queue"]]

    project = Project(tmp_path)
    project.agent(AGENT)
    done = project.cli("promote", "store", id_of(run), "--suite", "suite.yaml", "--id", "x")
    (case,) = yaml.safe_load((tmp_path / "suite.yaml").read_text())["cases"]
    assert (case["review_note"], "ann@" in case["goal"]) == (note, False), done.stderr
    cards = [project.cards(agent=f"agent:{name}")["x"] for name in ("old", "fixed", "idle")]
    assert [card["passed"] for card in cards] == [False, True, False]
    assert cards[0]["success"] is False
    assert cards[0]["first_deviation"]["code"] == "tool_selection.rejected_call"
    assert [card.passed for card in spangate.evaluate(tmp_path / "runs").runs].count(True) == 1
    project.cli("promote", "store", id_of(run), "--suite", "live.yaml", "--live")
    (live,) = yaml.safe_load((tmp_path / "live.yaml").read_text())["cases"]
    assert ("replay" in live, live["must_not_call"]) == (False, case["must_not_call"])


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "message"),
    [
        ("feedback", {"rating": -1}, {}, 400, "`run_id` or `trace_id`"),
        ("feedback", {"run_id": " ", "rating": -1}, {}, 400, "run_id"),
        ("feedback", {"run_id": "RUN"}, {}, 400, "give a `rating`"),
        ("feedback", {"run_id": "RUN", "rating": 5}, {}, 400, "from -1"),
        ("feedback", {"run_id": "RUN", "rating": "bad"}, {}, 400, "rating"),
        ("feedback", {"run_id": "RUN", "ratng": 1}, {}, 400, "ratng"),
        ("feedback", {"run_id": "RUN", "undone": "no"}, {}, 400, "undone"),
        ("feedback", {"run_id": "RUN", "comment": "x" * 20_001}, {}, 400, "length"),
        ("feedback", [], {}, 400, "object"),
        ("feedback", {"run_id": "RUN", "rating": 1}, {"Content-Type": "text/plain"}, 415, "json"),
        ("reviews", {"run_id": "RUN"}, {}, 400, "passed"),
        ("reviews", {"run_id": "RUN", "passed": "yes"}, {}, 400, "passed"),
        ("reviews", {"run_id": "RUN", "passed": False, "step": 9}, {}, 400, "no step 9"),
        ("reviews", {"run_id": "nothing", "passed": True}, {}, 404, "no run"),
        *(
            (path, {"run_id": "RUN", key: True}, headers, status, message)
            for path, key in (("feedback", "rating"), ("reviews", "passed"))
            for headers, status, message in (
                ({"Authorization": "Bearer wrong"}, 401, "token"),
                ({"Origin": "http://localhost:1"}, 403, "cross-origin"),
                ({"Content-Length": str(2**20 + 1)}, 413, "1 MiB"),
            )
        ),
    ],
)
def test_a_bad_request_changes_nothing(server, path, body, headers, status, message):
    text = json.dumps(body).replace("RUN", server.run_id)
    reply = ask(server.port, "POST", f"/v1/{path}", text, server.headers | JSON | headers)
    assert (reply.status, message in json.loads(reply.body)["message"]) == (status, True)
    assert {span.kind for span in Store(server.store).spans()} == {"agent", "tool"}


def test_feedback_takes_the_start_of_an_id(server):
    server.send(run := foreign_run(trace_id="41fbed3f" + "0" * 24))
    reply = post(server, "/v1/feedback", run_id="41fbed3f", rating=-1)
    assert reply.status == 200
    assert cli_json("show", server.store, id_of(run))["card"]["rating"] == -1
