"""A person's verdict decides success, hides no finding, and reaches no gate."""

import pytest
from msgspec.structs import replace

import spangate
from spangate.analysis.evaluations import OUTCOME, StoredEvaluation
from spangate.analysis.reviews import build_review_span
from spangate.store import Store
from spangate.store.retention import prune
from tests.builders import call, found, run_of, suite_of, turn, verifier
from tests.production import foreign_run, id_of, store_of
from tests.support import cli, cli_json


def reviewed(run, passed, step=None, note=None):
    return replace(run, reviews=[*run.reviews, build_review_span(run, passed, step, note)])


def card_of(run, **case):
    return spangate.evaluate(run, suite=suite_of(**case)).runs[0]


def test_the_newest_review_decides_and_all_are_kept(tmp_path):
    store, run_id = store_of(tmp_path, run := foreign_run()), id_of(run)
    first = cli("review", store, run_id[:8], "--fail", "--step", 1, "--note", "Ask ann@example.com")
    assert first.stdout.startswith("FAILED"), first.stderr
    card = spangate.evaluate(store.location).runs[0]
    assert (card.passed, card.success_source, card.first_deviation.step) == (False, "review", 1)
    assert "Ask <email:" in card.first_deviation.message
    cli("review", store, run_id, "--pass")
    prune(store, summary_days=0, full_days=0)
    history = cli_json("review", store, run_id)
    assert [(each["passed"], each["step"]) for each in history["reviews"]] == [
        (False, 1),
        (True, None),
    ]
    assert (history["card"]["passed"], history["card"]["findings"]) == (True, [])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["RUN", "--pass", "--fail"], "either --pass or --fail"),
        (["RUN", "--note", "why"], "either --pass or --fail"),
        (["--pass"], "Name the run"),
        (["", "--pass"], "Name the run"),
        (["nothing", "--pass"], "no run has an id"),
        (["RUN", "--fail", "--step", "2"], "no step 2"),
        (["RUN", "--fail", "--note", "x" * 20_001], "longer than the limit"),
    ],
)
def test_a_bad_review_changes_nothing(tmp_path, words, message):
    store = store_of(tmp_path, run := foreign_run())
    done = cli("review", store, *(word.replace("RUN", id_of(run)) for word in words))
    assert (done.returncode, message in done.stderr) == (3, True), done.stderr
    assert len(list(store.spans())) == len(run)


def test_a_review_hides_no_finding():
    run = run_of(call("a", error="TIMEOUT"), call("wipe"))
    before, after = (card_of(each, forbidden=["wipe"]) for each in (run, reviewed(run, True)))
    assert (after.success, after.passed, after.findings) == (True, False, before.findings)
    assert after.without_review() == before


def test_it_outranks_the_judge_and_a_verifier_and_is_undone_for_gates():
    run = run_of(call("a"))
    run = replace(run, evaluations=[StoredEvaluation(OUTCOME, verdict="pass").to_span(run)])
    for each in (run, run_of(call("a"), verifier("v", True))):
        card = card_of(reviewed(each, False, 1, "No."))
        assert (card.passed, found(card, "acceptance.failed_review")) == (False, [1])
        assert card.without_review() == card_of(each)


def test_a_review_changes_no_other_trial():
    good, bad = run_of(call("a"), verifier("v", True)), run_of(call("b"), verifier("v", False))
    plain = spangate.evaluate(good, bad).runs
    cards = spangate.evaluate(reviewed(good, False), reviewed(bad, True)).runs
    assert found(plain[1], "planning.diverged") and [c.without_review() for c in cards] == plain


def test_a_session_fails_with_one_turn_and_passes_with_all():
    one, two = turn(call("a")), turn(call("b"))

    def join(*turns):
        return spangate.evaluate(turns, join_sessions=True).runs[0]

    assert join(reviewed(one, True), two).success is None
    assert join(reviewed(one, True), reviewed(two, True)).success is True
    failed = join(reviewed(one, True), reviewed(two, False, 1))
    assert (failed.success, failed.first_deviation.step) == (False, 2)


def test_gates_ignore_reviews(tmp_path):
    sides = {name: Store(tmp_path / name, create=True) for name in ("old", "new")}
    for name, store in sides.items():
        runs = [run_of(call("a"), reward=int(name == "old"), case=str(n % 10)) for n in range(30)]
        store.add(span for run in runs for span in [*run.spans, *reviewed(run, True).reviews])
    evaluation = spangate.evaluate(sides["new"].location)
    assert (evaluation.summary.pass_rate, evaluation.newest_pass_rate) == (1, 0)
    for candidate in (evaluation, sides["new"].location):
        assert spangate.gate(sides["old"].location, candidate).verdict == "BLOCK"
