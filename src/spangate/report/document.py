"""The document model: what a command has to say, before it has a format.

Every string in it is plain, unescaped text. `renderers` turns it into text, Markdown or JUnit.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from spangate.errors import ExitCode


class Heading(Struct, frozen=True):
    """A title. Its `verdict`, a part of the text, stands out in the colour of `exit_code`."""

    text: str
    verdict: str = ""
    exit_code: ExitCode | None = None


class Paragraph(Struct, frozen=True):
    """A line of text. In a terminal it is indented by `indent` levels, and wrapped if `wrap`."""

    text: str
    indent: int = 0
    wrap: bool = False


class Remark(Struct, frozen=True):
    """A reason for a verdict, or a note on it. Its `code` follows it, line by line as it is."""

    label: str  # such as "block", "warn" or "note"
    text: str
    code: Sequence[str] = ()
    language: Literal["diff", "sh"] = "diff"


class Facts(Struct, frozen=True):
    """Names with their values."""

    rows: Sequence[tuple[str, str]]


class Table(Struct, frozen=True):
    """Rows in columns. A `Paragraph` among the rows comments on its neighbours."""

    header: Sequence[str] | None
    rows: Sequence[Sequence[str] | Paragraph]
    right: Sequence[int] = ()  # the columns that align right
    max_width: int | None = None  # of a row in a terminal


class RankedTable(Struct, frozen=True):
    """A table with its most important rows first, of which a format shows as many as fit."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    right: Sequence[int] = ()


Element: TypeAlias = Heading | Paragraph | Remark | Facts | Table | RankedTable


class JUnitCase(Struct, frozen=True):
    """An entry in a CI system's list of tests."""

    name: str
    detail: str = ""
    failed: bool = False
    skipped: bool = False


class JUnitSuite(Struct, frozen=True):
    """A command's result as tests: one for the verdict, and one for each case or trial."""

    command: str
    verdict: JUnitCase
    cases: Sequence[JUnitCase]


class Document:
    """A list of sections, each an element or a list of them. Empty sections are dropped."""

    def __init__(self, *sections: Element | Sequence[Element], tests: JUnitSuite | None = None):
        lists = (each if isinstance(each, Sequence) else [each] for each in sections)
        self.sections = [section for section in lists if section]
        self.tests = tests

    def __add__(self, other: Document) -> Document:
        return Document(*self.sections, *other.sections, tests=self.tests or other.tests)


def describe_verdict(
    *,
    command: str,
    title: str,
    verdict: str,
    exit_code: ExitCode,
    blocks: Sequence[str],
    warnings: Sequence[str],
    facts: Sequence[tuple[str, str]],
    tables: Sequence[RankedTable],
    notes: Sequence[str],
    cases: Sequence[JUnitCase],
    summary: Sequence[Remark] = (),
) -> Document:
    """Return the layout that `gate`, `check` and `flakes` share, with the answer first."""
    remarks = [" ".join([f"{each.label}:", each.text, *each.code]) for each in summary]
    detail = "; ".join([verdict, *blocks, *warnings, *remarks, *notes])
    overall = JUnitCase("verdict", detail, failed=exit_code == ExitCode.BLOCK)
    return Document(
        [
            Heading(f"{title}: {verdict}", verdict, exit_code),
            *(Remark("block", reason) for reason in blocks),
            *(Remark("warn", reason) for reason in warnings),
        ],
        summary,
        [Facts(facts)] if facts else [],
        *(table for table in tables if table.rows),
        [Remark("note", note) for note in notes],
        tests=JUnitSuite(command, overall, cases),
    )
