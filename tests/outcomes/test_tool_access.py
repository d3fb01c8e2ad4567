"""Guessing from a tool's name whether it writes."""

from spangate.outcomes import (
    guess_access,
)


def test_a_name_is_guessed_by_its_verb():
    reads = ["get_refund", "searchFlights", "mcp__crm__list_posts", "refund_status", "ls"]
    writes = ["refund", "TodoWrite", "get_or_create_user", "set_status", "git.commit"]
    assert {guess_access(name) for name in reads} == {"reads"}
    assert {guess_access(name) for name in writes} == {"writes"}
    assert guess_access("bash") is None
