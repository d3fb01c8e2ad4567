"""What the gate and `flakes` do with trials that the infrastructure lost."""

from random import Random

import pytest

from spangate.errors import InputError
from spangate.gating.decision import decide
from spangate.gating.flakes import find_flakes
from spangate.gating.thresholds import GatePolicy
from spangate.gating.trials import Trial
from tests.gating.builders import FORBIDDEN, LIMITED, as_rows, marked_trials, said, write_rows
from tests.support import cli


def gate(before, after):
    return decide(marked_trials(*before), marked_trials(*after), GatePolicy())


def test_errors_on_both_sides_alike_are_left_out_and_named():
    verdict = gate(["e++++"] * 12, ["+e+++"] * 12)
    assert (verdict.verdict, verdict.candidate.trials, verdict.candidate.errored) == (
        "PASS",
        48,
        12,
    )
    assert said(verdict.notes, "12 errored candidate trials left out", LIMITED)


@pytest.mark.parametrize("order", [1, -1])
def test_errors_on_one_side_warn(order):
    verdict = gate(*[["+++"] * 12, ["+e+"] * 12][::order])
    assert verdict.verdict == "WARN" and said(verdict.warnings, "fall on one side", LIMITED)


def test_errors_do_not_excuse_the_failures_that_are_left():
    assert gate(["+++++"] * 12, ["e--++"] * 12).blocked


def test_one_retry_is_only_noted():
    verdict = gate(["+++"] * 12, ["r++"] + ["+++"] * 11)
    assert verdict.verdict == "PASS" and said(verdict.notes, "ran again")


@pytest.mark.parametrize(
    "before, after, problem",
    [
        (["eee"] * 12, ["eee"] * 12, LIMITED),
        (["eee"] * 12, ["---"] * 12, LIMITED),
        (["+++"] * 12, ["e+e"] * 12, "24 of the candidate's 36 trials errored"),
        (["+++"] * 50, ["eee"] * 3 + ["+++"] * 47, "every trial of c0, c1, c2 errored"),
        (["---"] * 12, ["---"] * 12, "neither side passed"),
    ],
)
def test_too_little_evidence_gives_no_verdict_unless_an_action_was_forbidden(
    before, after, problem
):
    with pytest.raises(InputError, match=problem):
        gate(before, after)
    violating = Trial("new", 1, False, codes={FORBIDDEN: "policy"})
    verdict = decide(marked_trials(*before), [*marked_trials(*after), violating], GatePolicy())
    assert verdict.blocked and said(verdict.blocks, "forbidden action")


def test_a_critical_case_that_only_errored_gives_no_verdict():
    with pytest.raises(InputError, match="c0"):
        decide(
            marked_trials(*["+++"] * 20, critical=True),
            marked_trials("eee", *["+++"] * 19),
            GatePolicy(),
        )


@pytest.mark.parametrize("disguise", "er")
@pytest.mark.parametrize("outage, leeway", [(0, 0), (0.05, 0.02)])
def test_failures_that_block_do_not_pass_disguised_as_errors(disguise, outage, leeway):
    """The leeway is for a baseline that happens to lose as many trials in the same cases."""
    random, verdicts = Random(1), []

    def draw(rate):
        marks = ("e" if random.random() < outage else "+-"[random.random() > rate] for _ in "12345")
        return "".join(marks)

    for _ in range(150):
        drop = random.uniform(0, 0.2)
        before, after = ([draw(rate) for _ in range(20)] for rate in (1, 1 - drop))
        if gate(before, after).blocked:
            verdicts.append(gate(before, [each.replace("-", disguise) for each in after]).verdict)
    assert len(verdicts) > 50 and verdicts.count("PASS") <= leeway * len(verdicts)


def test_flakes_leaves_errored_trials_out():
    flakes = find_flakes(marked_trials("+++e", "++-e", "eeee"))
    assert [case.stability for case in flakes.cases] == [
        "STABLE_PASS",
        "FLAKY",
        "INSUFFICIENT_TRIALS",
    ]
    assert said(flakes.notes, "6 errored trials", LIMITED)


def test_every_output_copes_with_a_side_that_only_errored(tmp_path):
    lost = write_rows(
        tmp_path / "lost.jsonl", as_rows(marked_trials(*["eee"] * 12), side="baseline")
    )
    row = {"case_id": "c0", "passed": True, "trajectory": [{"tool": "drop"}], "side": "candidate"}
    violating = write_rows(tmp_path / "violating.jsonl", [row])
    (suite := tmp_path / "suite.json").write_text('{"defaults": {"forbidden": ["drop"]}}')
    sides = ["--baseline", lost, "--suite", suite]
    for output in ("text", "markdown", "junit"):
        assert cli("gate", *sides, "--candidate", violating, "--output", output).returncode == 4
    assert cli("report", violating, *sides, "--out", tmp_path / "gated.html").returncode == 0
    assert cli("report", lost, "--out", tmp_path / "lost.html").returncode == 0
    assert cli("compare", lost, violating, "--by", "side").returncode == 0
    refusal = cli("flakes", lost)
    assert refusal.returncode == 3 and LIMITED in refusal.stderr
