"""The `Dialect` base class, and the dialects that are installed: ours and users'."""

from __future__ import annotations

from functools import cache
from typing import Final

from spangate.dialects.attributes import Attributes
from spangate.dialects.raw_span import RawSpan
from spangate.plugins import (
    blame_plugin,
    check_attributes,
    describe_crash,
    is_plugin,
    load_extensions,
)
from spangate.redaction import to_jsonable

ENTRY_POINT_GROUP: Final = "spangate.dialects"


class Dialect:
    """Translates one instrumentation's span attributes into the GenAI conventions."""

    name: str = ""
    """What a span's `dialect` column says."""

    markers: tuple[str, ...] = ()
    """Attribute keys. A span that has any of them is in this dialect."""

    precedence: int = 100
    """Where several dialects match a span, all translate it, the highest last, which names it."""

    def translate(self, raw: RawSpan, attributes: Attributes) -> None:
        """Rewrite `attributes`, a copy of the span's, in place.

        Whatever is left under a key that spangate does not read is kept as an attribute.
        """
        raise NotImplementedError


class DialectSet:
    """Dialects in the order in which they translate."""

    def __init__(self, dialects: list[Dialect]) -> None:
        self.dialects = sorted(dialects, key=lambda dialect: dialect.precedence)
        self.markers = frozenset(marker for dialect in dialects for marker in dialect.markers)

    def translate(self, raw: RawSpan, attributes: Attributes) -> str:
        """Apply every dialect that matches a span, and return the name of the last one."""
        name = ""
        for dialect in self.dialects:
            if not attributes.keys().isdisjoint(dialect.markers):
                name = dialect.name
                if is_plugin(dialect):
                    _translate_with_plugin(dialect, raw, attributes)
                else:
                    dialect.translate(raw, attributes)
        return name


@cache
def load_dialects() -> DialectSet:
    """Return the dialects in `vendors/` and those of installed plugins."""
    dialects = load_extensions(Dialect, "spangate.dialects.vendors", ENTRY_POINT_GROUP)
    for dialect in dialects:
        check_attributes(dialect, name=str, markers=tuple, precedence=int)
        if not dialect.markers:
            raise blame_plugin(dialect, "has no `markers`, so it would match no span")
    return DialectSet(dialects)


def _translate_with_plugin(dialect: Dialect, raw: RawSpan, attributes: Attributes) -> None:
    try:
        dialect.translate(raw, attributes)
    except Exception as error:
        raise blame_plugin(dialect, describe_crash(dialect, error)) from None
    plain = to_jsonable(attributes)  # it may have put in anything
    attributes.clear()
    attributes.update(plain)
