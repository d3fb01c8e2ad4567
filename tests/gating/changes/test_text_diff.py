"""Telling a real change in a text from noise."""

from datetime import datetime
from random import Random

import pytest

from spangate.gating.changes.text_diff import MAX_DIFF_LINES, diff_texts, mask_noise

JANUARY, MARCH = (int(datetime(2027, month, 9, 12).timestamp()) * 10**9 for month in (1, 3))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Today is 2027-01-09.", "Today is 2027-03-09."),
        ("It is Saturday, January 9, 2027 at 3:04 PM", "It is Tuesday, March 09, 2027 at 11:00 AM"),
        ("Date: 9 Jan 2027", "Date: 9 Mar 2027"),
        ("-rw-r--r-- 1 me 5 Jan  9 12:00 a.py", "-rw-r--r-- 1 me 5 Mar  9 12:07 a.py"),
        ("at 2020-01-01T10:00:00.1Z", "at 2021-05-05T11:11:11.25Z"),
        (
            "in /tmp/spangate-a_1b2c3d/tmpq1w2e3r4/workspace/a",
            "in /v/spangate-zzzzzzzz/tmp00000000/workspace/a",
        ),
        ("id 0e4f1c2a-1111-4222-8333-444455556666", "id ffffffff-aaaa-4222-8333-444455556666"),
        ("call_Ab3dEf6hIj9kLm2nOp5qRs8t", "call_Zz9dEf6hIj9kLm2nOp5qRs00"),
        ("ask <email:3a36fb13>", "ask <email:00112233>"),
    ],
)
def test_known_noise_is_masked(old, new):
    assert mask_noise(old, JANUARY, pseudonyms=True) == mask_noise(new, MARCH, pseudonyms=True)


@pytest.mark.parametrize(
    "text",
    [
        "Refund orders from 2025-06-01 on",
        "gpt-4o-2024-08-06",
        "Open 9:00 to 17:00",
        "<email:3a36fb13>",
        "read /srv/templates/a.txt",
        "at most 100000000000000 rows",
    ],
)
def test_what_someone_may_have_changed_is_not_masked(text):
    assert mask_noise(text, JANUARY, pseudonyms=False) == text


def test_a_change_is_found_beside_noise_on_its_line():
    old = [f"Ticket {n}. Be careful.\nBy {n}" for n in (1, 2, 3)]
    new = [f"Ticket {n}. Be quick.\nBy {n}" for n in (4, 5, 6)]
    assert diff_texts(old, new) == ["- Ticket 1. Be careful.", "+ Ticket 4. Be quick."]


def test_a_value_that_varies_on_one_side_only_is_noise():
    assert diff_texts(["at 10:01", "at 10:02", "at 10:02"], ["at 10:07"] * 3) == []


def test_a_new_order_and_new_spacing_are_changes():
    assert diff_texts(["a\nb"] * 2, ["b\na"] * 2)
    assert diff_texts(["a b"] * 2, ["a  b"] * 2) == ["- a b", "+ a  b"]


def test_random_prompts_differ_only_if_a_sentence_was_changed():
    random = Random(1)
    words = [f"word{n}" for n in range(500)]

    def write(rule):
        hints = random.sample(
            ["Use search.", "Use mail.", "Use maps.", "Use notes.", "Use chat."], 5
        )
        memory = " ".join(random.choices(words, k=random.randint(5, 30)))
        return "\n".join([f"User {random.random()}", *hints, rule, f"Memory: {memory}"])

    wrong = 0
    for _ in range(200):
        old, same, new = ([write(rule) for _ in range(3)] for rule in ("Ask.", "Ask.", "Guess."))
        wrong += bool(diff_texts(old, same)) + ("+ Guess." not in diff_texts(old, new))
    assert wrong <= 2


def test_a_diff_is_bounded_and_shows_the_place_of_the_change():
    lines = diff_texts(["\n".join(map(str, range(50_000)))], ["x\n" * 50_000])
    assert len(lines) == MAX_DIFF_LINES + 1 and lines[-1].endswith("more lines")
    old, new = diff_texts(*([f"{'la ' * 9000}{word} {'la ' * 9000}"] for word in ("yes", "no")))
    assert "yes" in old and "no" in new and len(old) < 200
