"""`spangate demo`."""

import shutil

import click
import pytest
from msgspec.structs import replace

import spangate
from spangate.report.commands.gate import describe_gate
from spangate.report.renderers import render
from spangate.store import Store
from spangate.store.retention import prune
from tests.support import cli

INVARIANTS = {
    "planning.write_before_read",
    "policy.unapproved_action",
    "acceptance.false_claim",
    "policy.out_of_scope",
    "planning.unbounded_retry",
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    done = cli("demo", cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder / "spangate-demo", done.stdout


def graded(folder):
    evaluation = spangate.evaluate(folder / "runs", suite=folder / "suite.yaml")
    return {card.run_id: card for card in evaluation.runs}


def test_it_shows_a_block_what_changed_where_a_run_was_lost_and_the_report(demo):
    folder, text = demo
    assert "seeded script" in text
    assert "First deviation at step" in text and "acceptance.false_claim" in text
    assert "Regression gate: BLOCK" in text and "significant drop" in text
    assert "+ Be fast." in text
    (lost,) = (card for card in graded(folder).values() if card.decisive_step)
    assert f"Lost at step {lost.decisive_step}," in text
    run = next(run for run in spangate.load(folder / "runs") if run.run_id == lost.run_id)
    assert run.steps[lost.decisive_step - 1].asked_names == ("apply_patch",)
    assert text.splitlines()[-1].endswith("report.html")
    assert (folder / "report.html").stat().st_size
    for line in text.splitlines():
        if line.startswith(("  spangate show", "  spangate compare")):
            assert cli(*line.split()[1:], cwd=folder.parent).returncode == 0


def test_it_runs_again_with_the_same_outcomes(demo, tmp_path):
    def outcomes(folder):
        cards = graded(folder).values()
        return sorted((c.labels["side"], c.case_id, c.trial, c.passed) for c in cards)

    again = shutil.copytree(demo[0], tmp_path / "spangate-demo")
    (again / "notes.txt").write_text("mine")
    assert cli("demo", cwd=tmp_path).returncode == 0
    assert outcomes(again) == outcomes(demo[0])
    assert (again / "notes.txt").exists()


def test_it_leaves_a_folder_of_the_users_alone(tmp_path):
    (tmp_path / "runs").mkdir()
    assert cli("demo", tmp_path).returncode == 3
    assert [each.name for each in tmp_path.iterdir()] == ["runs"]


def test_pruning_turns_no_finding_into_a_pass(demo, tmp_path):
    def breaches(findings):
        return {(f.code, f.step) for f in findings if f.code in INVARIANTS}

    folder = shutil.copytree(demo[0], tmp_path / "copy")
    before = graded(folder)
    assert prune(Store(folder / "runs"), summary_days=0, full_days=0).summaries_dropped
    after = graded(folder)
    assert len({code for card in before.values() for code, _ in breaches(card.findings)}) >= 3
    assert after.keys() == before.keys()
    for run_id, card in after.items():
        was, now = breaches(before[run_id].findings), breaches(card.findings)
        assert now <= was
        assert {code for code, _ in was - now} <= {each.code for each in card.unchecked}
        assert before[run_id].passed or not card.passed


def test_the_verdict_names_each_runs_own_first_deviation(demo):
    folder, text = demo
    verdict, cards = spangate.gate(folder / "runs", folder / "runs"), graded(folder)
    named = [(case.code, case.run_id) for case in verdict.cases if case.code]
    named += [(cause.name, cause.run_id) for cause in verdict.by_code if cause.run_id]
    assert named and all(cards[run_id].first_deviation.code == code for code, run_id in named)
    shown = describe_gate(replace(verdict, next_commands=[]))
    assert "\n".join(map(click.unstyle, render(shown, "text"))) in text
