"""The document model in each format."""

from xml.etree import ElementTree

import pytest

import spangate
from spangate.report.commands.gate import describe_gate
from spangate.report.document import Document, Facts, Heading, Paragraph, RankedTable, Remark, Table
from spangate.report.renderers import render
from tests.gating.builders import STEADY, trials, verdict


def test_a_large_verdict_fits_one_screen():
    lines = render(describe_gate(verdict([("5/5", "0/5")] * 300 + STEADY)), "text")
    assert len(lines) <= 24


def test_users_text_stays_text_in_every_format():
    name = "<b>a|b</b> [x](https://x.test) @team #1 `c` *d* \x1b[2J\n# e"
    document = describe_gate(spangate.gate(trials(name, "5/5"), trials(name, "0/5", critical=True)))
    assert "\x1b[2J" not in "".join(render(document, "text"))
    markdown = render(document, "markdown")
    row = next(line for line in markdown if line.startswith("| &lt;b"))
    assert row.replace("\\|", "").count("|") == 4
    for markup in ("<b>", "[x]", "https://", "@team", "#1", " `c", " *d", "\n# e", "\x1b"):
        assert markup not in "\n".join(markdown)
    cases = ElementTree.fromstring("\n".join(render(document, "junit"))).findall(".//testcase")
    assert cases[1].get("name") == name.replace("\x1b", "\\x1b").replace("\n", "\\n")


def test_the_same_document_as_text_and_as_markdown():
    table = Table(
        ["name", "n"], [["漢字", "1"], Paragraph("see above", 2), ["a", "100"]], right=[1]
    )
    document = Document([Heading("Title"), Facts([("runs", "2")])], []) + Document(table)
    assert render(document) == [
        "Title",
        "  runs  2",
        "",
        "  name    n",
        "  漢字    1",
        "    see above",
        "  a     100",
    ]
    assert "\n".join(render(document, "markdown")).split("\n\n") == [
        "## Title",
        "| Measure | Value |\n| --- | --- |\n| runs | 2 |",
        "| name | n |\n| --- | ---: |\n| 漢字 | 1 |\n|  | see above |\n| a | 100 |",
    ]


@pytest.mark.parametrize("output", ["text", "markdown"])
@pytest.mark.parametrize(
    "make",
    [
        Heading,
        lambda text: Heading(text, text),
        Paragraph,
        lambda text: Paragraph(text, wrap=True),
        lambda text: Remark("note", text),
        lambda text: Facts([(text, text)]),
        lambda text: Table([text], [[text], Paragraph(text)]),
        lambda text: RankedTable([text], [[text]]),
    ],
)
def test_every_element_escapes_its_text(make, output):
    shown = "".join(render(Document(make("a\x1b[2J\nb")), output))
    assert "x1b" in shown
    assert "\x1b[2J" not in shown and "\n" not in shown


@pytest.mark.parametrize("output, shown", [("text", 10), ("markdown", 25)])
def test_a_ranked_table_shows_its_first_rows_and_counts_the_rest(output, shown):
    text = "\n".join(render(Document(RankedTable(["id"], [[f"r{n}."] for n in range(40)])), output))
    assert f"r{shown - 1}." in text and f"r{shown}." not in text
    assert f"nd {40 - shown} more" in text
