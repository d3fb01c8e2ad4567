"""Finds the values in the lines under a sensitive name: YAML, INI sections, here-documents."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Final

from spangate.redaction.detectors.base import Range
from spangate.redaction.detectors.by_name.assignments import is_code
from spangate.redaction.detectors.by_name.name_classifier import FoundName, is_descriptive_name
from spangate.redaction.detectors.by_name.sensitivity import BACKUP_CODES, SEED_PHRASE
from spangate.redaction.detectors.value_heuristics import COMMON_WORDS
from spangate.text import lazy_regex

MAX_DOCUMENT_BYTES: Final = 16_384  # of a here-document, and on either side of `kind: Secret`

_BLOCK_OPENING: Final = lazy_regex(
    rb"""(?:[ \w()'-]{0,60}(?=:)|["'\]*]{0,3})"""  # the rest of a heading, or what closes the name
    rb"[ \t]{0,40}(?:[:=]|\xef\xbc\x9a)?\*{0,2}[ \t]{0,9}"
    rb"""(?:(?P<scalar>[|>][+-]?|<<[-~]?["']?[A-Z]{2,12}["']?)"""  # YAML's | or >, or <<EOF
    rb"|[\[{\\]|(?<=[ =])\()?"  # a bracket or a line continuation
    rb"[ \t]{0,9}\r?\n"
)
_BLOCK_LINE: Final = lazy_regex(  # `  - stripe: "hunter2",`
    rb"""(?P<indent>[ \t+]*)"""
    rb"""(?P<bullet>(?:[-*>]|\xe2\x80\xa2|\d\d?[.)]) +)?"""
    rb"""(?:["']?(?P<key>[\w.-]{1,64})["']?[ \t]*(?::[ \t]+|=>?[ \t]*(?=[^\s=])))?"""
    rb"""(?P<quote>["'`]?)(?P<value>[^\n]*?)(?P=quote),?[ \t\r]{0,9}(?:\n|\Z)"""
)
_SECTION_INDENT: Final = -1  # every line is under a `[section]`, up to the next one
_MANIFEST_BOUNDARIES: Final = (b"\n---", b"apiVersion:", b"\nkind: ")
_MANIFEST_DATA: Final = lazy_regex(rb"(?m)^ *(?:stringData|data):\r?\n")


def find_block_values(found: FoundName) -> tuple[list[Range], int]:
    """Return the secrets in the block that the name opens, and where it ends; 0 if it is none."""
    text, sensitivity, before = found.text, found.sensitivity, found.before
    if found.name == "Secret" and before.endswith(b"kind: "):
        return _find_kubernetes_values(found)
    opening = _BLOCK_OPENING.match(text, found.end)
    if opening is None or sensitivity in (SEED_PHRASE, BACKUP_CODES):
        return [], 0
    scalar = opening["scalar"]  # the lines are one value
    if scalar and scalar.startswith(b"<<"):
        terminator = b"\n" + scalar.lstrip(b"<-~").strip(b"\"'")
        end = text.find(terminator, opening.end(), opening.end() + MAX_DOCUMENT_BYTES)
        if end > 0 and (values := found.select_if_secret((opening.end(), end))):
            return values, end

    is_section = before.lstrip().startswith(b"[") and opening[0].startswith(b"]")
    indent = _SECTION_INDENT if is_section else len(before) - len(before.lstrip(b" \t+-"))
    lines = list(_iter_lines_under(text, opening.end(), indent))
    if not lines:
        return [], 0
    if scalar and sensitivity.is_certain:
        return [(lines[0].end("indent"), lines[-1].end("value"))], lines[-1].end()

    has_fields = is_section or found.starts_line or b"{" in opening[0]
    values = []
    for line in lines:
        if line["key"] and (not has_fields or is_descriptive_name(line["key"].decode())):
            continue
        value = found.decode(*line.span("value"))
        is_alone = len(lines) == 1 and found.starts_line and not (line["key"] or line["bullet"])
        is_word = is_alone and value.isalpha() and value.islower() and value not in COMMON_WORDS
        accepts = sensitivity.accepts_assigned if is_word or scalar else sensitivity.accepts_linked
        if accepts(value) and (line["quote"] or not is_code(value)):
            values.append(line.span("value"))
    return values, lines[-1].end()


def _find_kubernetes_values(found: FoundName) -> tuple[list[Range], int]:
    """Return every value of a Kubernetes Secret, whose `data` may be above or below its `kind`."""
    text, indent = found.text, len(found.before) - len(b"kind: ")
    earliest, latest = max(found.start - MAX_DOCUMENT_BYTES, 0), found.end + MAX_DOCUMENT_BYTES
    line_start = max(found.start - len(found.before) - 1, 0)
    start = max(
        earliest, *(text.rfind(each, earliest, line_start) for each in _MANIFEST_BOUNDARIES)
    )
    ends = (text.find(each, found.end, latest) for each in _MANIFEST_BOUNDARIES)
    end = min((each for each in ends if each >= 0), default=latest)
    values = []
    for data in _MANIFEST_DATA.finditer(text, start, end + 1):
        for line in _iter_lines_under(text, data.end(), indent):
            if len(line["value"]) > 2:
                values += found.select_if_secret(line.span("value"))
    return values, max(values[-1][1], end) if values else end


def _iter_lines_under(text: bytes, position: int, indent: int) -> Iterator[re.Match[bytes]]:
    """Yield the lines from `position` on that belong under a heading with this indentation."""
    while position < len(text) and (line := _BLOCK_LINE.match(text, position)):
        own_indent = len(line["indent"])
        is_inside = own_indent > indent or (line["bullet"] and own_indent == indent)
        is_next_section = indent < 0 and line["value"].startswith(b"[") and not line["key"]
        if not is_inside or is_next_section or not line[0].strip():
            return
        yield line
        position = line.end()
