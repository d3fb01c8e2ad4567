"""The `has_*` flags of a card."""

import pytest

from tests.builders import call, card_of, node, step


@pytest.mark.parametrize(
    ("sign", "flag"),
    [
        (step("mark", "reflection"), "reflection"),
        (call("recallMemory"), "memory_recall"),
        (node("researcher", "记忆命中 2 条"), "memory_recall"),
        (node("reviewer", "Sources conflict; corrected it"), "conflict_correction"),
        (node("reviewer", "发现冲突，已修正"), "conflict_correction"),
        (node("code_interpreter", "42"), "code_execution"),
        (node("reviewer", "no conflict found"), None),
        (node("resolve_conflict", "no conflict found"), None),
        (node("reviewer", "发现冲突，修正不成功"), None),
        (node("researcher", "The maker recalled a million cars"), None),
        (node("writer", "Skipped reflection; code execution disabled"), None),
        (node("reviewer", "未发现冲突，无需修正"), None),
        (node("writer", "I did not execute any code; no reflection was needed"), None),
    ],
)  # fmt: skip
def test_mechanisms(sign, flag):
    card = card_of(sign)
    flags = [name for name in card.__struct_fields__ if name.startswith("has_")]
    assert [name for name in flags if getattr(card, name)] == ([f"has_{flag}"] if flag else [])


def test_a_mechanism_in_pruned_text_is_unknown():
    assert card_of(step("node", "writer", output_digest="kept")).has_reflection is None
