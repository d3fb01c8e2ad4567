"""Project defaults, completion and the version."""

import os
from importlib.metadata import version
from itertools import count
from types import SimpleNamespace

import pytest

from spangate.cli import options
from tests.support import CAPTURES, cli, cli_json

TRACE = CAPTURES / "pydantic-ai" / "trace.otlp.jsonl"


def test_defaults_apply_from_a_subfolder_and_flags_win(tmp_path):
    (tmp_path / "suite.yaml").write_text("defaults: {says: [refund]}")
    (tmp_path / "other.yaml").write_text("defaults: {expected: [{tool: absent}]}")
    (tmp_path / "pyproject.toml").write_text(
        '[tool.spangate]\nsuite = "suite.yaml"\ntolerance = 0.1\n'
        '[tool.spangate.eval]\nby = "model"\nmin_pass_rate = 1\n'
    )
    (below := tmp_path / "below").mkdir()
    result = cli_json("eval", TRACE, cwd=below)
    assert (result["summary"]["passed"], list(result["by"])) == (1, ["model"])
    assert cli("eval", TRACE, "--suite", "../other.yaml", cwd=below).returncode == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('[tool.spangate]\nsiute = "a"', "pyproject.toml: unknown key `siute`"),
        ("[tool.spangate.evl]\nby = 1", "Did you mean `eval`"),
        ("[tool.spangate.eval]\ntolerance = 1", "in [tool.spangate.eval]"),
        ('[tool.spangate]\nmin-pass-rate = "high"', "--min-pass-rate"),
    ],
)
def test_a_wrong_default_is_bad_input(tmp_path, settings, message):
    (tmp_path / "pyproject.toml").write_text(settings)
    done = cli("eval", TRACE, cwd=tmp_path)
    assert done.returncode == 3
    assert message in done.stderr


def test_completion():
    asking = {"_SPANGATE_COMPLETE": "bash_complete", "COMP_CWORD": "2"}
    done = cli(env={**os.environ, **asking, "COMP_WORDS": "spangate eval --su"})
    assert done.stdout == "plain,--suite\n"


def test_version():
    assert cli("--version").stdout == f"spangate {version('spangate')}\n"


@pytest.mark.parametrize(
    "noun, total, line",
    [("runs graded", None, "1 run graded"), ("trials", 3, "1 of 3 trials")],
)
def test_progress_counts_one_in_the_singular(monkeypatch, capsys, noun, total, line):
    monkeypatch.setattr(options, "time", SimpleNamespace(monotonic=count(step=60).__next__))
    with options.progress(noun, total) as advance:
        advance(1)
    assert capsys.readouterr().err == line + " so far\n"
