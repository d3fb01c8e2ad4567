"""The prompts are a part of the cache's key, so a change to them makes users pay again."""

import pytest

from spangate.scoring.judge.prompts import JudgeReply, build_cause_prompt, build_outcome_prompt
from spangate.scoring.judge.reply_cache import ReplyCache

RECORD = '{"step":1}'


@pytest.mark.parametrize(
    "prompt, key",
    [
        (
            build_outcome_prompt(RECORD),
            "6e6aa809f91dfe1b5e7268e87a65e38c67b0c2bccb5f6a504b03e38d7ef410eb",
        ),
        (
            build_cause_prompt(RECORD, '{"finding":"x"}', [1]),
            "bd73701fb7ded3f4d6e169864c13a052a7e77fc689c828600bd422da4e42f51a",
        ),
    ],
)
def test_cache_keys_are_stable(tmp_path, monkeypatch, prompt, key):
    """The cause prompt quotes the first line of each judged rule's docstring."""
    for name in ("XDG_CACHE_HOME", "HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    ReplyCache("m", "http://127.0.0.1/v1").put(prompt, JudgeReply("pass"))
    assert [file.stem for file in tmp_path.rglob("*.json")] == [key]
