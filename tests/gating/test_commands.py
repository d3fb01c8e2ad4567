"""`gate` and `flakes` on results files, as a user runs them."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import spangate
from spangate.errors import InputError
from spangate.gating.flakes import find_flakes
from spangate.gating.trials import Trial
from spangate.report.commands.gate import describe_gate
from spangate.report.renderers import render
from tests.gating.builders import STEADY, gate_files, trials, verdict, write_rows, write_trials
from tests.support import cli, cli_json


@pytest.mark.parametrize(
    "command, word, code",
    [("gate", "BLOCK", 4), ("flakes", "FLAKY_CASES", 2), ("check", "FORBIDDEN_TOOL_CALLED", 4)],
)
def test_samples_put_the_verdict_first_in_every_format(command, word, code):
    for output in ("text", "markdown"):
        done = cli(command, "--sample", "--output", output)
        assert (done.returncode, done.stdout.splitlines()[0].split()[-1]) == (code, word)
    suite = ElementTree.fromstring(cli(command, "--sample", "--output", "junit").stdout)
    assert int(suite.get("failures")) == len(suite.findall(".//failure")) > 0


def test_the_gates_json_has_the_originals_keys_and_values(tmp_path):
    changes = [("5/5", "3/5"), ("4/5", "2/5"), ("2/5", "3/5"), ("5/5", "5/5")]
    report = cli_json("gate", *gate_files(tmp_path, changes))
    expected = {
        "verdict": "WARN",
        "gated_cases": 4,
        "quarantined": [],
        "blocks": [],
        "mean_delta": -0.15,
        "ci95": [-0.6273, 0.3273],  # 3.182 * 0.3 / 2 either way
        "mcnemar": {"pass_to_fail": 1, "fail_to_pass": 1, "p_value": 0.75},
        "cost_change": None,
    }
    assert report.items() >= expected.items()
    worst = {"case_id": "c0", "baseline": 1, "candidate": 0.6, "delta": -0.4, "critical": False}
    assert report["cases"][0].items() >= worst.items()


@pytest.mark.parametrize(
    "arguments, named",
    [
        (["gate", "--sample", "--tolerence", "1"], "--tolerence"),
        (["gate", "--sample", "--today", "soon"], "--today"),
        (["gate", "--sample", "--tolerance", "nan"], "--tolerance"),
        (["gate", "--sample", "--baseline", "mine.jsonl"], "--sample"),
        (["gate", "--baseline", "mine.jsonl"], "--candidate"),
        (["flakes", "--sample", "--k", "0"], "--k"),
        (["flakes", "--sample", "--min-trials", "1"], "--min-trials"),
    ],
)
def test_bad_usage_exits_3_and_names_the_flag(arguments, named):
    done = cli(*arguments)
    assert (done.returncode, done.stdout) == (3, "")
    assert done.stderr.startswith("error: ") and named in done.stderr


@pytest.mark.parametrize(
    "row",
    [
        "[1]",
        "{oops",
        '{"case_id": "c0", "trial": 9}',
        '{"case_id": "c0", "trial": 9, "passed": "yes"}',
        '{"case_id": ["c0"], "trial": 9, "passed": true}',
        '{"case_id": "c0", "trial": 1, "passed": true}',
    ],
)
def test_an_odd_or_repeated_row_is_refused_with_its_line(tmp_path, row):
    _, baseline, _, candidate = gate_files(tmp_path, STEADY)
    candidate.write_text(candidate.read_text() + row + "\n")
    with pytest.raises(InputError, match=r"candidate\.jsonl:101: "):
        spangate.gate(baseline, candidate)


def test_a_trial_repeated_in_another_file_is_refused(tmp_path):
    _, baseline, _, candidate = gate_files(tmp_path, STEADY)
    with pytest.raises(InputError, match="c0 trial 1 is recorded 2 times"):
        spangate.gate(baseline, [baseline, candidate])


def test_nothing_to_evaluate_exits_3(tmp_path):
    (empty := tmp_path / "empty.jsonl").touch()
    assert cli("flakes", "--results", empty).returncode == 3
    done = cli("gate", *gate_files(tmp_path, STEADY), "--candidate-where", "model=none")
    assert done.returncode == 3 and "no case was evaluated" in done.stderr


def test_a_baseline_may_come_through_a_pipe(tmp_path):
    _, baseline, *candidate = gate_files(tmp_path, STEADY * 2)
    rows = baseline.read_text()
    assert cli("gate", "--baseline", "-", *candidate, input=rows).returncode == 0
    broken = cli("gate", "--baseline", "-", *candidate, input=rows + "[]\n")
    assert broken.stderr.startswith("error: standard input:201: ")


def test_results_files_load_no_trace_pipeline(tmp_path):
    files = gate_files(tmp_path, STEADY * 2)
    command = [sys.executable, "-X", "importtime", "-m", "spangate", "gate", *files]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "spangate.gating.decision" in done.stderr
    for heavy in ("spangate.scoring", "spangate.assembly", "spangate.redaction", "numpy", "scipy"):
        assert heavy not in done.stderr


def test_a_large_verdict_fits_one_screen():
    lines = render(describe_gate(verdict([("5/5", "0/5")] * 300 + STEADY)), "text")
    assert len(lines) <= 24


def test_users_text_stays_text_in_every_format():
    name = "<b>a|b</b> [x](https://x.test) @team #1 `c` *d* \x1b[2J\n# e"
    page = describe_gate(spangate.gate(trials(name, "5/5"), trials(name, "0/5", critical=True)))
    assert "\x1b[2J" not in "".join(render(page, "text"))
    markdown = render(page, "markdown")
    row = next(line for line in markdown if line.startswith("| &lt;b"))
    assert row.replace("\\|", "").count("|") == 4
    for markup in ("<b>", "[x]", "https://", "@team", "#1", " `c", " *d", "\n# e", "\x1b"):
        assert markup not in "\n".join(markdown)
    cases = ElementTree.fromstring("\n".join(render(page, "junit"))).findall(".//testcase")
    assert cases[1].get("name") == name.replace("\x1b", "\\x1b").replace("\n", "\\n")


def test_flakes_json_has_the_originals_keys_and_values(tmp_path):
    rows = trials("a", "2/5") + trials("b", "5/5") + trials("c", "0/5") + trials("d", "1/1")
    done = cli(
        "flakes", "--results", write_trials(tmp_path / "r", rows), "--k", 2, "--output", "json"
    )
    report = json.loads(done.stdout)
    assert (report["verdict"], done.returncode) == ("REFUSED_INSUFFICIENT_TRIALS", 4)
    assert report["cases"][0] == {
        "case_id": "a",
        "trials": 5,
        "passed": 2,
        "unknown": 0,
        "errored": 0,
        "class": "FLAKY",
        "critical": False,
        "pass_rate": 0.4,
        "wilson_95": [0.118, 0.769],
        "pass@2": 0.7,
        "pass^2": 0.1,
    }
    assert report["cases"][3]["pass@2"] is None
    assert report["summary"] == {
        "cases": 4,
        "classified": 3,
        "stable_pass": 1,
        "stable_fail": 1,
        "flaky": 1,
        "insufficient": 1,
        "unknown_trials": 0,
        "errored_trials": 0,
        "flake_rate": 0.333,
        "mean_pass@2": 0.567,
        "mean_pass^2": 0.367,
    }
    assert report["failures_by_trial"] == {"1": 1, "2": 1, "3": 2, "4": 2, "5": 2}
    assert report["trial_order_warning"] is None


def test_pass_at_k_with_too_few_trials_is_unavailable_with_the_reason(tmp_path):
    done = cli("flakes", write_trials(tmp_path / "r", trials("a", "0/3")), "--k", 5)
    assert done.returncode == 0
    assert "unavailable for 1 case with fewer than 5 trials" in done.stdout


def test_late_failures_warn_of_shared_state():
    assert "before trial 3" in find_flakes(trials("a", "2/5")).order_warning
    assert find_flakes(trials("a", "3/5")).order_warning is None


def test_unknown_trials_never_make_a_case_stable():
    some, none = [*trials("a", "3/3"), Trial("a", 4, None)], [Trial("b", n, None) for n in range(3)]
    classes = [case.stability for case in find_flakes(some + none).cases]
    assert classes == ["FLAKY", "INSUFFICIENT_TRIALS"]


def test_stubs_block_until_signed_and_signed_ones_survive_a_rewrite(tmp_path):
    files, stubs = gate_files(tmp_path, [("3/5", "3/5")] * 2 + STEADY), tmp_path / "q.json"
    critical = [{"case_id": "pay", "passed": n < 2, "critical": True} for n in range(3)]
    sources = [files[1], write_rows(tmp_path / "pay.jsonl", critical)]
    report = cli_json("flakes", *sources, "--quarantine-out", stubs)
    entries = json.loads(stubs.read_text())["quarantine"]
    assert entries == report["quarantine_candidates"]
    assert ([e["case_id"] for e in entries], report["critical_flaky_must_fix"]) == (
        ["c0", "c1"],
        ["pay"],
    )
    assert spangate.gate(files[1], files[3], quarantine=stubs).blocked

    signed = [entry | {"owner": "qa", "expires": "2027-03-01"} for entry in entries]
    stubs.write_text("\ufeff" + json.dumps({"quarantine": signed}), encoding="utf-8")
    cli("flakes", *sources, "--quarantine-out", stubs)
    report = cli_json("gate", *files, "--quarantine", stubs, "--today", "2027-03-01")
    assert (report["verdict"], report["quarantined"]) == ("PASS", ["c0", "c1"])


@pytest.mark.parametrize(
    "content", ['{"quarantined": []}', '{"quarantine": [{"owner": "qa"}]}', "7"]
)
def test_a_misshapen_quarantine_file_is_refused(tmp_path, content):
    (file := tmp_path / "q.json").write_text(content)
    with pytest.raises(InputError, match=r"q\.json"):
        spangate.gate(trials("a", "5/5"), trials("a", "5/5"), quarantine=file)
