"""Made-up secrets in what coding, browser, ops and support agents read and write.

Each line of `plants.txt` is a text with `@@` for its secret, and perhaps `⇒` and the secret to use.
Each line of `ordinary.txt` only resembles one. In both, `⏎`, `⇥` and `␛` stand for newline, tab
and escape.
"""

import json
from pathlib import Path

import pytest

from spangate.jsonutil import dump
from spangate.redaction import Redactor
from spangate.trajectory import Span

VALUES = ["Fake9xQ2mPw7LkZz81aB", "N0tReal7Xq!9z"]
CONTROLS = str.maketrans("⏎⇥␛", "\n\t\x1b")

redactor = Redactor(key="one")
other = Redactor(key="two")


def read_lines(name):
    text = Path(__file__).with_name(name).read_text(encoding="utf-8")
    return [line.translate(CONTROLS) for line in text.splitlines()]


def stored(around, secret):
    """A tool's result as it is stored. Each is a run of its own, so that none helps another."""
    text = around.replace("@@", secret)
    try:
        output = dump(json.loads(text))
    except ValueError:
        output = dump(text)
    trace = redactor.digest(dump(text)) * 2
    return redactor.span(Span(trace, "b" * 16, kind="tool", output_json=output)).output_json


@pytest.mark.parametrize("line", read_lines("plants.txt"))
def test_a_planted_secret_gets_the_pseudonym_of_its_whole_value(line):
    around, _, own = line.partition("⇒")
    for secret in [own] if own else VALUES:
        output = stored(around, secret)
        assert secret not in output
        assert redactor.value({"password": secret})["password"][-9:] in output
        assert other.json(output) == output


def test_a_long_text_is_redacted_as_a_short_one_is():
    """The prefilter treats the two differently."""
    filler = "\n\n" + "Nothing to see.\n" * 40
    for line in read_lines("plants.txt"):
        around, _, own = line.partition("⇒")
        text = "Read on.\n\n" + around.replace("@@", own or VALUES[0]) + "\n\nThe end."
        assert other.text(text + filler) == other.text(text) + filler


@pytest.mark.parametrize("text", read_lines("ordinary.txt"))
def test_ordinary_values_stay_whole(text):
    assert redactor.text(text) == text
