"""How results show in a notebook and at the prompt."""

from xml.etree import ElementTree

import pytest

import spangate
from spangate.gating.variant_comparison import compare_variants
from tests.builders import scored

NAME = "<img src=x>*$\x1b[31m"


def build_cards(passed, value):
    labels = {"model": value, "varied": f"model={value}"}
    return [
        scored({NAME: float(passed)}, f"{NAME}{n}", trial=trial, passed=passed, labels=labels)
        for n in range(30)
        for trial in (1, 2, 3)
    ]


@pytest.fixture(scope="module")
def results():
    old, new = (spangate.Evaluation(build_cards(*each)) for each in ((True, "a"), (False, NAME)))
    return {
        "evaluation": new,
        "comparison": spangate.compare(old, new, by="model"),
        "verdict": spangate.gate(old, new),
        "variants": compare_variants([*old.runs, *new.runs]),
    }


@pytest.mark.parametrize("kind", ["evaluation", "comparison", "verdict", "variants"])
def test_a_users_text_stays_text(results, kind):
    result = results[kind]
    page = ElementTree.fromstring(result._repr_html_())
    assert page.find(".//table") is not None and page.find(".//img") is None
    assert r"<img src=x>*$\x1b[31m" in "".join(page.itertext())
    assert r"&lt;img src=x&gt;\*\$" in result._repr_markdown_()
    assert "<img src=x>" in str(result) and "\x1b" not in str(result)


def test_an_evaluation_is_short_at_the_prompt(results):
    assert repr(results["evaluation"]) == "<Evaluation 0 of 90 runs passed>"
