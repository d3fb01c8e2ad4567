"""`spangate gate` on results files, as a command and as a function."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

import spangate
from spangate.errors import InputError
from tests.gating.builders import STEADY, gate_files, write_rows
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
def test_a_malformed_or_duplicate_row_is_refused_with_its_line(tmp_path, row):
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


def list_imports(options):
    command = [sys.executable, "-X", "importtime", "-m", "spangate", "gate", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "spangate.gating.decision" in done.stderr
    return done.stderr


HEAVY = ("spangate.scoring", "spangate.assembly.runs", "duckdb", "pyarrow", "numpy", "scipy")


def test_results_files_load_no_trace_pipeline(tmp_path):
    imports = list_imports(gate_files(tmp_path, STEADY * 2))
    for module in (*HEAVY, "spangate.analysis", "spangate.dialects", "spangate.redaction"):
        assert module not in imports


def test_failure_codes_load_the_rules_for_their_traits_but_nothing_heavy(tmp_path):
    failed = {"passed": False, "codes": {"execution.timeout": "tool"}}
    rows = [{"case_id": n // 3} | ({"passed": True} if n else failed) for n in range(120)]
    file = write_rows(tmp_path / "results.jsonl", rows)
    imports = list_imports(["--baseline", file, "--candidate", file])
    for module in HEAVY:
        assert module not in imports
