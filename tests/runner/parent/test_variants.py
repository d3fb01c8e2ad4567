"""`--vary`, and what later commands make of its runs."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import spangate
from spangate.assembly.run_fields import read_labels
from spangate.errors import InputError
from spangate.runner.parent.variants import list_variants, parse_vary
from spangate.store import Store
from spangate.store.retention import prune
from tests.runner.conftest import Project

AGENT = """
@spangate.model
def think(style):
    spangate.current_step().set_usage(cost_usd=0.5 if style == "very careful" else 0.1)

@spangate.tool
def look(): pass

@spangate.tool
def guess(): pass

def solve(task):
    style = task.params["style"]
    think(style)
    look() if style == "very careful" else guess()
    return "done" if style == "very careful" else "lost"

def echo(task):
    think("")
    print(task.params)
    return " ".join(["done", str(task.seed), *task.params.values()])
"""
STYLES = ("--vary", "style=very careful,hasty")


def prepare(project, cases=2):
    project.agent(AGENT)
    project.suite(*(f"case-{n}" for n in range(cases)), defaults={"says": ["done"]})
    return project


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    project = prepare(Project(tmp_path_factory.mktemp("varied")), cases=10)
    project.document = project.run(*STYLES, trials=3)
    return project


def test_it_ends_in_a_table_and_the_real_differences(varied):
    rows = [
        (row["params"], row["runs"], row["pass_rate"]["mean"], round(row["cost_usd"]["mean"], 9))
        for row in varied.document["variants"]
    ]
    assert rows == [({"style": "very careful"}, 30, 1, 0.5), ({"style": "hasty"}, 30, 0, 0.1)]
    text = varied.attempt("--resume", agent=None, trials=None).stdout
    assert "style=very careful passes more often than style=hasty, by 100.0 points" in text
    assert "style=hasty is cheaper than style=very careful, by $0.4000" in text
    markdown = varied.attempt("--resume", *STYLES, "--output", "markdown", trials=3).stdout
    assert "| hasty | 30 | 0.0% (0.0% to 27.8%) |" in markdown
    assert len(varied.stored()) == 60


def test_another_variant_is_no_passing_twin(varied):
    stored = spangate.evaluate(varied.folder / "runs").runs
    assert {finding.code for card in stored for finding in card.findings} == {
        "intent.missing_statement"
    }


def test_the_minimum_pass_rate_holds_for_each_variant(varied):
    done = varied.attempt("--resume", "--min-pass-rate", 0.4, trials=None)
    assert done.returncode == 4
    assert done.stdout.startswith("BLOCK: 0.0% passed with style=hasty, under 40.0%")
    assert varied.cli("eval", "runs", "--min-pass-rate", 0.4).returncode == 4


def test_later_commands_keep_the_variants_apart(varied):
    assert "Choose one with --where style=VALUE" in varied.cli("flakes", "runs").stderr
    varied.cli("eval", "runs", "--results", "results.jsonl")
    for source in (varied.folder / "runs", varied.folder / "results.jsonl"):
        with pytest.raises(InputError, match="several values of style: hasty, very careful"):
            spangate.gate(source, source)
        careful, hasty = {"style": "very careful"}, {"style": "hasty"}
        verdict = spangate.gate(source, source, baseline_where=careful, candidate_where=hasty)
        assert (verdict.verdict, verdict.mean_delta) == ("BLOCK", -1)
        (change,) = spangate.compare(source, by="style", reference="hasty").values
        assert (change.value, change.paired_cases, change.passed.delta) == ("very careful", 10, 1)


def test_a_product_is_interleaved_on_equal_seeds_and_survives_pruning(project):
    prepare(project).run(
        "--vary",
        'tone="a, b",été 5%',
        "--vary",
        "seed=1,2",
        "--jobs",
        1,
        agent="agent:echo",
        trials=2,
    )
    runs = sorted(project.stored(), key=lambda run: run.start_ns)
    rounds = [runs[start : start + 4] for start in range(0, 16, 4)]
    for own in rounds:
        assert len({(run.case_id, run.trial, run.answer.split()[1]) for run in own}) == 1
        assert {run.answer.split(" ", 2)[2] for run in own} == {
            "a, b 1",
            "a, b 2",
            "été 5% 1",
            "été 5% 2",
        }
    firsts = [own[0].labels["varied"] for own in rounds]  # by trial, and then by case
    assert firsts[0] != firsts[1] and firsts[0] != firsts[2]
    prune(Store(project.folder / "runs"), summary_days=0, full_days=0)
    pruned = project.stored()
    assert not any(run.answer for run in pruned)
    labels = Counter((run.labels["tone"], run.labels["seed"]) for run in pruned)
    assert labels == {(tone, seed): 4 for tone in ("a, b", "été 5%") for seed in "12"}


def test_a_capped_invocation_resumes_and_stores_no_secret(project):
    vary = ("--vary", "password=hunter2x,swordfish9")
    done = prepare(project).attempt(*vary, "--max-cost", 0.35, "--verbose", agent="agent:echo")
    assert done.returncode == 2 and "hunter2x" not in done.stdout + done.stderr
    assert "differs in --vary" in project.refusal("--resume", agent="agent:echo")
    document = project.run(*vary, "--resume", "--max-cost", 9, agent="agent:echo")
    assert [row["runs"] for row in document["variants"]] == [2, 2]
    (file,) = project.folder.glob("runs/**/invocations/*.json")
    assert "hunter2x" not in file.read_text() + json.dumps(document["variants"])


def test_with_a_baseline_both_sides_get_the_one_value(project):
    against = ("--against", "agent:solve")
    assert "only one value" in prepare(project).refusal(*against, *STYLES)
    document = project.run(*against, "--vary", "style=very careful", trials=None, code=2)
    assert "too few to call a pass" in document["warnings"][0]
    cards = document["runs"] + document["baseline_runs"]
    assert {(card["labels"]["style"], card["passed"]) for card in cards} == {("very careful", True)}


def test_values_are_read_as_they_are_typed():
    options = [" model = a, b ", 'style="brief, polite" , say "hi"', "model=c", "url=http://h/?a=b"]
    assert parse_vary(options) == {
        "model": ["a", "b", "c"],
        "style": ["brief, polite", 'say "hi"'],
        "url": ["http://h/?a=b"],
    }


@pytest.mark.parametrize(
    ("option", "problem"),
    [
        ("model", "cannot read the values"),
        ("model=a,,b", "cannot read the values"),
        ("=a", "cannot be a name"),
        ("my model=a", "cannot be a name"),
        ("side=a,b", "sets the label `side` itself"),
        ("model=a,b,a", "repeats model=a"),
        ("n=" + ",".join(map(str, range(51))), "51 variants"),
    ],
)
def test_bad_values_are_refused(option, problem):
    with pytest.raises(InputError, match=problem):
        list_variants(parse_vary([option]))


@given(st.lists(st.text("ab ,=%2C\né", min_size=1, max_size=20), min_size=2, max_size=2))
def test_any_short_value_is_read_back_from_the_label(values):
    (variant,) = list_variants({"x": values[:1], "y": values[1:]})
    labels = read_labels({"spangate.varied": variant.label}, spangate.Span("", ""), [])
    assert [labels["x"], labels["y"]] == values


def test_long_values_get_short_distinct_labels():
    prompts = ["Be helpful. " * 50 + end for end in "ab"]
    first, second = list_variants({"prompt": prompts})
    assert first.params == {"prompt": prompts[0]}
    assert first.label != second.label and len(first.label) < 64
