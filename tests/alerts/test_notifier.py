"""The notifier, webhooks and the `alerts` command."""

import json
import os

import pytest
from msgspec.structs import replace

from spangate.alerts import Alert, AlertPolicy
from spangate.alerts.notifier import Notifier
from spangate.alerts.webhooks import DeliveryError, Webhook
from spangate.errors import InputError
from tests.alerts.traffic import HOUR, NOW, as_json, run_spans, webhook
from tests.support import cli

ALERT = Alert(code="false_claim", message="one", run_ids=["a"], task_type="fix", advice="Look.")


def list_sent_minutes(folder, *checks):
    """The minutes at which something was sent. Each check is made by a new notifier."""
    minutes = []
    for minute, firing in checks:
        sent = []
        Notifier(folder, None, AlertPolicy()).notify(firing, NOW + minute * 60, sent.append)
        minutes += [minute] * len(sent)
    return minutes


def test_an_episode_is_sent_once_even_if_it_flickers_or_changes(tmp_path):
    later = replace(ALERT, message="two", run_ids=["b"])
    checks = [(0, [ALERT]), (5, []), (6, [later]), (70, [later]), (90, []), (91, [later])]
    assert list_sent_minutes(tmp_path, *checks) == [0, 91]


def test_after_a_long_absence_only_other_runs_make_a_new_episode(tmp_path):
    later = replace(ALERT, run_ids=["b"])
    assert list_sent_minutes(tmp_path, (0, [ALERT]), (600, [ALERT]), (1200, [later])) == [0, 1200]


def test_an_undelivered_alert_outlives_a_restart_and_its_episode(tmp_path):
    with webhook(302) as (url, taken):
        hook = Webhook(url)
        with pytest.raises(DeliveryError, match="HTTP 302"):
            Notifier(tmp_path, hook, AlertPolicy()).notify([ALERT], NOW, hook.send)
        for _ in range(2):
            Notifier(tmp_path, hook, AlertPolicy()).notify([], NOW + HOUR, hook.send)
    assert [body["alerts"][0]["run_ids"] for body in taken] == [["a"]]
    assert not any("hush" in file.name + file.read_text() for file in tmp_path.iterdir())


def test_an_alert_that_is_refused_does_not_hold_up_the_others(tmp_path):
    with webhook(400) as (url, taken):
        hook, firing = Webhook(url), [ALERT, replace(ALERT, task_type="chat")]
        notifier = Notifier(tmp_path, hook, AlertPolicy())
        with pytest.raises(DeliveryError):
            notifier.notify(firing, NOW, hook.send)
        notifier.notify(firing, NOW, hook.send)
    assert [body["alerts"][0]["task_type"] for body in taken] == ["chat", "fix"]


def test_users_text_stays_text_in_slack():
    with webhook() as (url, taken):
        message = "<!channel> @here <https://example.com|click> &amp;\nExample runs: x"
        Webhook(url, "slack").send(replace(ALERT, message=message))
    [body] = taken
    assert body["mrkdwn"] is False
    assert body["text"].splitlines() == [
        "spangate false_claim: &lt;!channel&gt; @\u200bhere &lt;https://example.com|click&gt; "
        "&amp;amp; Example runs: x",
        "Look.",
        "Example runs: a",
    ]


@pytest.mark.parametrize("url", ["hush", "file:///hush", "http://127.0.0.1:hush/", "http://[hush"])
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(InputError) as refusal:
        Webhook(url)
    assert "hush" not in str(refusal.value)


@pytest.fixture
def incident(tmp_path):
    spans = run_spans(NOW, lies=True, task_type="fix\x1b[2J") + run_spans(NOW - 5, cost=3.0)
    (tmp_path / "runs.json").write_bytes(as_json(spans))
    return tmp_path / "runs.json"


def test_the_command_exits_2_and_posts_once_with_retries(incident, tmp_path):
    env = os.environ | {"XDG_STATE_HOME": str(tmp_path / "state")}
    with webhook(503) as (url, taken):
        options = ["--max-cost", "2", "--webhook", url]
        first = cli("alerts", incident, *options, "--output", "json", env=env)
        again = cli("alerts", incident, *options, env=env)
    alerts = json.loads(first.stdout)["alerts"]
    assert [alert["code"] for alert in alerts] == ["false_claim", "cost_cap"]
    assert taken == [{"alerts": [alert]} for alert in alerts]
    assert (first.returncode, again.returncode) == (2, 2)
    assert again.stdout.startswith("WARN: 2 alerts on 2 runs")
    assert "\x1b" not in again.stdout


def test_the_command_exits_0_when_all_is_well_and_3_on_a_bare_number(tmp_path):
    (tmp_path / "runs.json").write_bytes(as_json(run_spans(NOW)))
    assert cli("alerts", tmp_path / "runs.json", "--window", "2 Hours").returncode == 0
    for window in ("2", "500ms"):
        assert cli("alerts", tmp_path / "runs.json", "--window", window).returncode == 3
