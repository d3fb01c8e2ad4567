"""What the gate says has changed, and what to run next."""

import json
import shlex
import uuid
from pathlib import Path
from xml.etree import ElementTree

import pytest

import spangate
from spangate.gating.changes.case_comparison import CaseComparison
from spangate.gating.changes.run_content import RunContent
from spangate.report.commands.gate import describe_gate
from spangate.report.html import write_report
from spangate.report.renderers import render
from spangate.store import Store
from spangate.store.retention import prune
from spangate.testing import capture
from tests.support import cli

CAPTURES = Path(__file__).parents[2] / "captures"
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}}
SEARCH = {"name": "search", "description": "Find an order.", "input_schema": SCHEMA}
KEY = "sk-ant-api03-" + "Zx9Qw8Er7Ty6Ui5Op4As3Df2Gh1Jk0Lm" * 2


@spangate.model("chat")
def ask(**request):
    return {"role": "assistant", "content": "Done."}


def trace(folder, *, rule="Check first.", stock=3, passes=True, helper=None, **request):
    """Trace an agent whose prompt and tool result hold noise of several kinds."""

    @spangate.tool(reads="order")
    def search(order):
        return {"stock": stock, "request": str(uuid.uuid4())[:6]}

    request = {"model": "small", "temperature": 0, "tools": [SEARCH]} | request
    with capture(folder):
        for case in range(4):
            for trial in (1, 2, 3):
                with spangate.run(f"case-{case}", trial=trial) as run:
                    system = (
                        f"You help customer {case}.\nTicket t{uuid.uuid4().int % 10**6}.\n{rule}"
                    )
                    messages = [{"role": "user", "content": f"Where is order {case}?"}]
                    ask(system=system, messages=messages, **request)
                    search(str(case))
                    if helper:
                        ask(system=helper, messages=messages, model="tiny")
                    spangate.verifier("done")(lambda: passes)()
                    run.finish("Done.")
    return folder


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return trace(tmp_path_factory.mktemp("baseline"))


def summarize(verdict):
    return [(change.summary, *change.diff) for change in verdict.changes.found]


def test_an_unchanged_agent_shows_no_change(baseline, tmp_path):
    verdict = spangate.gate(baseline, trace(tmp_path))
    assert not verdict.changes.found and not verdict.changes.not_compared
    assert "no prompt, model, setting or tool differs" in str(verdict)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"rule": "Be quick."}, ("the system prompt", "- Check first.", "+ Be quick.")),
        ({"model": "large"}, ("the model: small -> large",)),
        ({"temperature": 0.7}, ("`temperature`: 0 -> 0.7",)),
        ({"max_tokens": 50}, ("`max_tokens`: not set -> 50",)),
        ({"tools": [SEARCH, SEARCH | {"name": "refund"}]}, ("the tool `refund` was added",)),
        (
            {"tools": [SEARCH | {"description": "Find it."}]},
            ("the definition of `search`", "- Find an order.", "+ Find it."),
        ),
        (
            {"stock": 0},
            ("the result of `search`, for the same call", '-   "stock": 3', '+   "stock": 0'),
        ),
    ],
)
def test_each_kind_of_change_is_named_alone(baseline, tmp_path, change, expected):
    assert summarize(spangate.gate(baseline, trace(tmp_path, **change))) == [expected]


def test_a_second_agent_is_compared_with_its_like_only(baseline, tmp_path):
    old, new = (
        trace(tmp_path / end, helper=f"Sum up the chat\nin {end}") for end in ("prose", "verse")
    )
    assert summarize(spangate.gate(baseline, old)) == []
    expected = ("the system prompt at step 3", "- in prose", "+ in verse")
    assert summarize(spangate.gate(spangate.evaluate(old), spangate.evaluate(new))) == [expected]


def test_what_was_pruned_or_never_kept_is_not_called_unchanged(baseline, tmp_path):
    candidate = trace(tmp_path / "runs", rule="Be quick.", model="large")
    cli("eval", candidate, "--results", tmp_path / "results.jsonl")
    verdict = spangate.gate(baseline, tmp_path / "results.jsonl")
    assert summarize(verdict) == [("the model: small -> large",)]
    assert "a results file keeps none" in verdict.changes.not_compared[0]
    prune(Store(candidate), summary_days=0, full_days=0)
    expected = ["prompts, tool results (pruned in the candidate's traces)"]
    assert spangate.gate(baseline, candidate).changes.not_compared == expected


def test_a_prompt_stays_redacted_text_and_the_command_can_be_pasted(baseline, tmp_path):
    rule = f"```\n<script>alert(1)</script> \x1b[2J\nUse {KEY}"
    candidate = trace(tmp_path / "my runs", rule=rule, passes=False)
    verdict = spangate.gate(baseline, candidate)
    text, markdown, junit = (
        "\n".join(render(describe_gate(verdict), o)) for o in ("text", "markdown", "junit")
    )
    page = write_report(tmp_path / "report.html", candidate, baseline=baseline).read_text()
    for output in (text, markdown, junit, page, verdict._repr_html_()):
        assert "alert(1)" in output and KEY not in output
    assert "\x1b[2J" not in text + markdown + junit
    assert "<script>alert" not in page + verdict._repr_html_()
    assert "  ``````diff\n  - Check first.\n  + ```\n" in markdown
    assert "+ <script>" in ElementTree.fromstring(junit.encode()).find(".//failure").text
    shown = cli(*shlex.split(verdict.next_commands[0])[1:])
    assert shown.returncode == 0 and "First deviation" in shown.stdout


def test_statistics_are_only_under_verbose_and_in_the_json():
    plain, verbose, data = (
        cli("gate", "--sample", *options).stdout
        for options in ([], ["--verbose"], ["--output", "json"])
    )
    for word in ("z = ", "p = ", "McNemar", "power"):
        assert word not in plain and word in verbose
    assert "how sure" in plain
    assert {"suite_z", "mcnemar", "power", "changes", "next_commands"} <= json.loads(data).keys()


@pytest.mark.parametrize(
    "name", [each.parent.name for each in sorted(CAPTURES.glob("*/trace.otlp.jsonl"))]
)
def test_a_frameworks_own_traces_show_a_new_prompt_or_say_that_they_cannot(name, tmp_path):
    files = sorted((CAPTURES / name).glob("*.otlp.jsonl"))
    for file in files:
        (tmp_path / file.name).write_text(file.read_text().replace("a web shop", "a bank"))
    runs = (spangate.load(*paths)[0] for paths in (files, [tmp_path]))
    sides = [[RunContent(run, mask_pseudonyms=False)] for run in runs]
    comparison = CaseComparison("refund", sides)
    if "no-content" in name:
        assert comparison.lost["prompts"] == "not captured in both sides' traces"
    else:
        (change,) = comparison.changes
        assert change.kind == "system_prompt" and len(change.diff) == 2
        assert "web shop" in change.diff[0] and "bank" in change.diff[1]
