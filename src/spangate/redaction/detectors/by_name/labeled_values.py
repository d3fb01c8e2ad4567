"""Finds the value that a sensitive name labels: in an element, a form, a record or a call."""

from __future__ import annotations

import re
from typing import Final

from spangate.redaction.detectors.base import Range
from spangate.redaction.detectors.by_name.assignments import (
    ESCAPED_QUOTE,
    iter_quoted_values,
    read_values,
)
from spangate.redaction.detectors.by_name.name_classifier import MAX_BYTES_AFTER_NAME, FoundName
from spangate.redaction.detectors.value_heuristics import COMMON_WORDS, is_passphrase
from spangate.text import lazy_regex

MAX_PSQL_RECORD_BYTES: Final = 16_384

_TAG_START: Final = lazy_regex(rb"<(?:\w+:)?\Z")
_ELEMENT_CONTENT: Final = lazy_regex(  # ` type="text">hunter2</`
    rb"(?: [^<>]{0,200}[^<>/])?>\s{0,80}(?:(?=<!\[CDATA\[)|(?P<value>[^<>\n]{1,4096})\s{0,80}</)"
)
_MULTIPART_CONTENT: Final = lazy_regex(  # after name="password in a posted form
    rb'"\r?\n(?:Content-[^\n]{1,80}\n){0,3}\r?\n(?P<value>[^\r\n]{1,4096})\r?\n--'
)
# A browser test finds a field by its label, and then types into it.
TYPING_CALL: Final = (  # `").fill(`
    rb"""[\\"'\]/][^\n()]{0,24}\)\.(?:fill|type|send_?[kK]eys|press_?[sS]equentially|setValue)\("""
)
_TYPING_CALL: Final = lazy_regex(TYPING_CALL)
_HTML_DEFINITION: Final = lazy_regex(  # `</dt><dd>hunter2</`
    rb":?</(?:dt>\s{0,80}<dd|th>\s{0,80}<td)\b[^<>]{0,200}>"
    rb"(?:<\w[^<>]{0,80}>){0,2}(?P<value>[^<>\n]{1,200})</"
)
_PSQL_FIELD: Final = lazy_regex(  # ` | hunter2`
    rb" {1,64}(?:\||\xe2\x94\x82) (?P<value>[^\r\n]{0,4096}\S)"
)
_SECOND_ARGUMENT: Final = lazy_regex(  # `", "hunter2")`
    rb"\]?%s\]?, {0,24}(?=[bu]?%s[^\n]{1,200}?%s ?[,)\]])" % ((ESCAPED_QUOTE,) * 3)
)
_NAME_VALUE_CALL: Final = lazy_regex(  # `getenv("`, `setProperty("`
    rb"(?i)(?:env|environ\.get|fetch|define|put|set\w{0,12}|fill|type|add\w{0,9}header)"
    rb"\(\s?\\*[\"'][^\"']{0,30}\Z"
)

# A record such as `name: DB_PASSWORD, value: hunter2`, in any syntax.
_LABEL_FIELD: Final = lazy_regex(  # `name="`, `selector: '#`
    rb"""(?i)(?:(?:name|key|id|type|label|selector|field|element|placeholder|for|variable|output)"""
    rb"""\\*["']?[ \t]*[:=> ]|secret set)[ \t]*\\*["']?[\w/#.\[=' -]{0,40}\Z"""
)
_VALUE_FIELD_NEXT: Final = lazy_regex(  # `", value=`, `" --value `
    rb"""(?s).{0,2}(?:(?:[\s"',;{(]-{0,2}|Parameter)value[\\"'`\s]{0,48}[:=]|.-value """
    rb"|<[\w-]{0,12}value>)"
)
_VALUE_FIELD_AFTER: Final = lazy_regex(
    rb"(?i)(?:[\s\"',;{(]|Parameter)(?:--?)?(?:value|val|default|text|content|body)"
    rb"(?:%s?[ \t]{0,40}(?:=>|[:=])|(?<=-value) |(?<=-body) )"  # ` default =`, ` --body `
    rb"|<(?:[\w-]{0,12}value|string)>" % ESCAPED_QUOTE  # `<param-value>`
)
_VALUE_FIELD_BEFORE: Final = lazy_regex(  # `value="hunter2" name="`
    rb"""(?i)\bvalue["']?[ ]?[:=][ ]?(?=["'][^<>{}\n]{1,200}\Z|[^\n]+\n +name: \Z)"""
)
_END_OF_RECORD: Final = lazy_regex(  # `}`, `/>`, a bullet, an empty line, or the next name
    rb"(?i)[}]|/>|\n\s*- |\n\n|\bname[\"']?\s?[:=>]\s*[\"']?\w+[\"']?\s*[,\n<]"
)


def find_labeled_values(found: FoundName) -> list[Range]:
    """Return the secret in the element, form field, row, call or record that the name labels."""
    text = found.text
    if _TAG_START.search(found.before) and (element := _ELEMENT_CONTENT.match(text, found.end)):
        if element["value"] is None:  # CDATA, which is read like a quoted string
            return read_values(found, element.end(), b">")
        start = element.start("value")
        return found.select_if_secret((start, start + len(element["value"].rstrip())))
    if part := _MULTIPART_CONTENT.match(text, found.end):
        return found.select_if_secret(part.span("value"))
    if call := _TYPING_CALL.match(text, found.end):
        return list(iter_quoted_values(found, call.end()))
    if cell := _match_next_cell(found):
        return found.select_if_secret(cell.span("value"))
    comma = _SECOND_ARGUMENT.match(text, found.end)
    if comma and (_NAME_VALUE_CALL.search(found.before) or found.name.startswith("--")):
        values = read_values(found, comma.end(), b",")
        return [value for value in values if not found.decode(*value).startswith("-")]
    field = _search_value_field(found)
    return read_values(found, field.end(), b":") if field else []


def _match_next_cell(found: FoundName) -> re.Match[bytes] | None:
    """Match the value in a listing with one field per row: in HTML, or psql's expanded output."""
    text = found.text
    if cell := _HTML_DEFINITION.match(text, found.end):
        value = found.decode(*cell.span("value"))  # a manual would explain the name here
        is_value = is_passphrase(value) if " " in value else value.lower() not in COMMON_WORDS
        return cell if is_value else None
    cell = None if found.before else _PSQL_FIELD.match(text, found.end)
    earliest = max(found.start - MAX_PSQL_RECORD_BYTES, 0)
    return cell if cell and text.rfind(b"[ RECORD ", earliest, found.start) >= 0 else None


def _search_value_field(found: FoundName) -> re.Match[bytes] | None:
    """Match the `value:` of the record in which the name is the value of `name:` or the like."""
    text = found.text
    if not _VALUE_FIELD_NEXT.match(text, found.end) and not _LABEL_FIELD.search(found.before):
        return None
    field = _VALUE_FIELD_AFTER.search(text, found.end, found.end + MAX_BYTES_AFTER_NAME)
    if field and not _END_OF_RECORD.search(text, found.end, field.start()):
        return field
    return _VALUE_FIELD_BEFORE.search(text, max(found.start - MAX_BYTES_AFTER_NAME, 0), found.start)
