"""Loops by meaning, with the real model."""

import json
import os
import pickle

import pytest

from spangate.analysis.detectors.embedding_similarity import DEFAULT_MODEL, EmbeddingSimilarity
from spangate.errors import InputError
from spangate.results.evaluation import evaluate
from tests.analysis.detectors.similarity_pairs import PROGRESS, REWORDED
from tests.builders import call, node, run_of
from tests.support import cli

STUCK = [
    [
        "The market is growing quickly thanks to strong demand.",
        "High demand is driving rapid growth of the market.",
        "Because buyers want so much, the market expands fast.",
    ],
    ["由于需求旺盛，市场增长迅速。", "强劲的需求推动市场快速扩张。", "市场因需求大增而高速发展。"],
]


@pytest.fixture(scope="module")
def embedder():
    embedder = EmbeddingSimilarity()
    try:
        embedder("a", "a")
    except InputError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    return embedder


def loops(*steps, semantic=True):
    return evaluate(run_of(*steps), semantic=semantic).runs[0].loops_detected


def caught(pairs):
    return sum(loops(node("n", one), node("n", other), node("n", one)) for one, other in pairs)


def test_most_rewordings_count_and_progress_never_does(embedder):
    assert caught(REWORDED) >= 16
    assert caught(PROGRESS) == 0


@pytest.mark.parametrize("texts", STUCK, ids=["English", "Chinese"])
def test_a_reworded_loop_is_found_only_when_asked_for(embedder, texts):
    steps = [node("writer", text) for text in texts]
    assert (loops(*steps), loops(*steps[:2]), loops(*steps, semantic=False)) == (1, 0, 0)


def test_a_cycle_whose_inputs_are_reworded_too(embedder):
    drafts = STUCK[1]
    reviews = [
        "报告需要补充更多成本方面的细节。",
        "应当在报告里把费用写得更详细。",
        "请在报告中详细说明成本。",
    ]
    asked = ["报告里的成本不够详细。", *reviews]
    rounds = [
        (node("writer", drafts[n], asked[n]), node("editor", reviews[n], drafts[n]))
        for n in range(3)
    ]
    assert loops(*(step for pair in rounds for step in pair)) == 2


def test_new_content_at_the_end_of_a_long_text_is_seen(embedder):
    opening = " ".join(text for text, _ in REWORDED[:12])
    ends = ("Whales migrate south to breed in warm seas. ", "Knead the dough and bake it hot. ")
    assert embedder(opening + ends[0] * 8, opening + ends[1] * 8) < 0.8


def test_reworded_queries_count_only_if_they_bring_nothing_new(embedder):
    queries = ["how to reset my password", "how can I reset the password", "password reset steps"]
    hit = "Our shop is open on weekdays, and parcels ship from the central warehouse."
    same = [call("search", {"query": q, "hits": [hit]}, query=q) for q in queries]
    assert (loops(*same), loops(*same, semantic=False)) == (1, 0)
    hits = [hit, "Print the label and hand the parcel in at a post office.", "Refunds take a week."]
    assert not loops(*(call("search", h, query=q) for q, h in zip(queries, hits, strict=True)))
    topics = ["opening hours", "warehouse fire safety", "gift cards"]
    assert not loops(*(call("search", {"query": q, "hits": [hit]}, query=q) for q in topics))
    names = ["Alice", "Anna", "Emma"]
    assert not loops(*(call("profile", {"user": n, "notes": hit}, user=n) for n in names))


def test_the_model_loads_only_for_a_candidate_pair_and_a_failure_is_an_error(tmp_path):
    assert loops(*[node("writer", "the same")] * 3, semantic=tmp_path) == 1
    with pytest.raises(InputError, match=r"cannot load the embedding model.*config\.json"):
        loops(*(node("writer", text) for text in STUCK[0]), semantic=tmp_path)


def test_pickling_does_not_copy_the_model(embedder):
    assert len(pickle.dumps(embedder)) < 500


def test_the_result_says_how_it_was_graded(embedder, tmp_path):
    log = tmp_path / "steps.jsonl"
    lines = ({"step": n, "node": "writer", "output": text} for n, text in enumerate(STUCK[1], 1))
    log.write_text("\n".join(map(json.dumps, lines)))
    text = cli("eval", log, "--semantic").stdout
    assert "1 with a loop" in text
    assert f"also by meaning, with {DEFAULT_MODEL}" in text
    assert evaluate(log).document()["embedder"] is None
