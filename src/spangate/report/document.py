"""What a verdict says, before it has a format. Every string is plain, unescaped text."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct


class Table(Struct, frozen=True):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]  # most important first, since a format may show only some
    right: Sequence[int] = ()


class JUnitCase(Struct, frozen=True):
    """A line in a CI system's list of tests."""

    name: str
    detail: str = ""
    failed: bool = False
    skipped: bool = False


class Document(Struct, frozen=True, kw_only=True):
    command: str
    title: str
    verdict: str
    exit_code: int
    blocks: Sequence[str] = ()
    warnings: Sequence[str] = ()
    facts: Sequence[tuple[str, str]] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()
    outcomes: Sequence[JUnitCase] = ()

    @property
    def reasons(self) -> list[tuple[str, str]]:
        blocks = [("block", reason) for reason in self.blocks]
        return blocks + [("warn", reason) for reason in self.warnings]
