"""`spangate flakes`, and the quarantine files that it writes."""

import json

import pytest

import spangate
from spangate.errors import InputError
from spangate.gating.flakes import find_flakes
from spangate.gating.trials import Trial
from tests.gating.builders import STEADY, gate_files, trials, write_rows, write_trials
from tests.support import cli, cli_json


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


def test_stubs_block_until_filled_in_and_then_survive_a_rewrite(tmp_path):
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

    filled_in = [entry | {"owner": "qa", "expires": "2027-03-01"} for entry in entries]
    stubs.write_text("\ufeff" + json.dumps({"quarantine": filled_in}), encoding="utf-8")
    cli("flakes", *sources, "--quarantine-out", stubs)
    report = cli_json("gate", *files, "--quarantine", stubs, "--today", "2027-03-01")
    assert (report["verdict"], report["quarantined"]) == ("PASS", ["c0", "c1"])


@pytest.mark.parametrize(
    "content", ['{"quarantined": []}', '{"quarantine": [{"owner": "qa"}]}', "7"]
)
def test_a_malformed_quarantine_file_is_refused(tmp_path, content):
    (file := tmp_path / "q.json").write_text(content)
    with pytest.raises(InputError, match=r"q\.json"):
        spangate.gate(trials("a", "5/5"), trials("a", "5/5"), quarantine=file)
