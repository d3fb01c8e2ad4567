"""Finds the secrets in a column under a telling header: CSV, Markdown, HTML, SQL and printouts."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator
from itertools import islice
from typing import Final

from spangate.redaction.detectors.base import Range, SecretMatch
from spangate.redaction.detectors.by_name.sensitive_names import (
    HINT,
    Sensitivity,
    Test,
    classify_name,
)
from spangate.redaction.detectors.value_heuristics import is_identifier, stands_out
from spangate.text import lazy_regex

MAX_HEADER: Final = 1000  # bytes on either side of the telling name
MAX_ROW: Final = 32_768  # of an `INSERT`

Columns = dict[int, Sensitivity]
Table = tuple[list[SecretMatch], int]  # the secrets, and where the table ends

# What has to follow a heading: the rest of its header, and the start of a row.
_HEADINGS: Final = rb"""[\w\x80-\xff \t#()/.'"`?*%,;|-]{0,1000}"""
_ENDS_A_CELL: Final = rb"""(?: ?[A-Za-z(#][\w().#]{0,16}){0,3}["'`*]{0,2}"""
# A quick test for any of the three below, for a verbose pattern.
AFTER_HEADING: Final = rb"""
    (?: ["'`\]]? (?:,[\w\s,"'`\[\]]{0,1000}|) \s{0,40} [)\]] [\w\s,:"']{0,24} (?:[(\[;])
      | [\w\s()\#./-]{0,88}</
      | (?:\ [\w()\#.]{1,16}){0,3} ["'`*]{0,2} (?: \ *(?:[|\t,;]|\xe2) | \ \  | (?=\r?\n) )
        [^\n=:<>{}]{0,1000} \n (?<![,;(.]\n) )"""
_IN_A_LINE: Final = lazy_regex(
    rb"(?=%s(?: {0,80}(?:[,;|\t\r\n]|\xe2[\x94\x95])|  ))%s(?<![,;(.])\r?\n(?=[^\n]{3})"
    % (_ENDS_A_CELL, _HEADINGS)
)
_IN_BRACKETS: Final = lazy_regex(
    rb"""["'`\]]?(?:,[\w\s,"'`\[\]]{0,1000}?)?\s{0,40}[)\]]"""
    rb"""(?i: from stdin|\s{0,40}values|[\w\s,:"']{0,24}(?:[(\[]\s{0,40}){1,2}["'\d])"""
)
_IN_HTML: Final = lazy_regex(_ENDS_A_CELL + rb"\s{0,40}(?:</\w{1,9}>){0,2}(?i:</t[hd]>)")
_BARS: Final = rb"\||\xe2\x94[\x82\x83\x86]|\xe2\x95\x91"
_DELIMITER: Final = lazy_regex(rb"[,;\t]|" + _BARS)
_HEADING: Final = lazy_regex(rb"""[\w\x80-\xff #()/.'?*%-]{0,48}""")
_RULE: Final = lazy_regex(rb"(?:[\s|+:=~-]|\xe2[\x94\x95][\x80-\xbf])*")
_LINE: Final = lazy_regex(rb"([^\r\n]*)\r?(?:\n|\Z)")
_WIDE_CELL: Final = lazy_regex(r"\S+(?: \S+)*")
_END_OF_STRING: Final = lazy_regex(rb"""([^"']+)["'][)\]}]{0,4}""")
_WORD: Final = lazy_regex(r"\S+")
_ONLY_WORDS: Final = lazy_regex(rb"[\w\x80-\xff \t#()/.-]+")
_STRING: Final = rb"""'(?:[^'\\]|''|\\.)*'(?!')|"(?:[^"\\]|""|\\.)*"(?!")"""
_ITEM: Final = lazy_regex(
    rb"""(?: \s{0,80} [NEbu]? (%s) [^,()\[\]]{0,40}          # a string, perhaps cast
           | ( (?: [^,()\[\]'"] | \( (?:%s|[^()'"])* \) )* )  # or a number, a name or a call
         ) ([,)\]])"""
    % (_STRING, _STRING),
    re.VERBOSE,
)
_NEXT_ROW: Final = lazy_regex(
    rb"""[^()\[\]]{0,80}(?:[\])][^()\[\]]{0,40})?(?:[(\[]\s{0,40})?[(\[]"""
)
_HTML_ROW: Final = lazy_regex(rb"(?i)<tr\b")
_HTML_CELL: Final = lazy_regex(
    rb"(?i)<(?:(t[dh])\b[^<>]*>(?:\s*<(?!/?t[dhr]\b)[^<>]*>)*\s*([^<]*)|/?(tr|table)\b)"
)


def column_secrets(text: bytes, start: int, end: int, exempt: Container[str]) -> Table:
    """Return the secrets of the table whose header has a name at `start`, and where it ends."""
    window = max(start - MAX_HEADER, 0)
    if _IN_BRACKETS.match(text, end):
        is_bracketed = text[start - 1 : start] + text[end : end + 1] == b"[]"  # SQL Server
        opener = max(
            text.rfind(b"(", window, start), -1 if is_bracketed else text.rfind(b"[", window, start)
        )
        finds, table_end = _bracketed(text, opener, exempt) if opener >= 0 else ([], 0)
        return finds, max(table_end, end)
    if _IN_HTML.match(text, end):
        return _html(text, window, start, exempt)
    rest = _IN_A_LINE.match(text, end)
    if rest is None:
        return [], 0
    line_start, line_end = text.rfind(b"\n", window, start) + 1 or window, rest.end() - 1
    header = text[line_start:line_end].rstrip()
    delimiter = _delimiter(header, start - line_start)
    if delimiter:
        if all(text.find(delimiter, *row) < 0 for row in islice(_rows(text, line_end + 1), 1)):
            return [], line_end
        return _delimited(text, (line_start, line_start + len(header)), delimiter, exempt)
    if _ONLY_WORDS.fullmatch(header):
        return _aligned(text, header, line_end + 1, exempt)
    return [], line_end


def _delimiter(header: bytes, name_at: int) -> bytes | None:
    """The one nearest to the name, since a line number may have its own."""
    found = [each for each in _DELIMITER.finditer(header) if header[: each.start()].strip()]
    return min(found, key=lambda each: abs(each.start() - name_at))[0] if found else None


def is_heading(cell: str) -> bool:
    """Return whether a cell reads as a name, as `address2` does, and not as data."""
    return not stands_out(cell) or re.fullmatch(r"[A-Za-z_]+\d", cell) is not None


def telling_columns(headings: Iterable[str], exempt: Container[str]) -> Columns:
    """Return what each telling heading says of its column, by position."""
    verdicts = (None if heading in exempt else classify_name(heading) for heading in headings)
    return {place: each for place, each in enumerate(verdicts) if each and each is not HINT}


def _columns(text: bytes, cells: list[Range], exempt: Container[str]) -> Columns:
    """Empty unless the cells read as a header. The first may have a line number before it."""
    headings = [text[start:end] for start, end in cells]
    if not all(_HEADING.fullmatch(each) and not each.isdigit() for each in headings[1:]):
        return {}
    names = [heading.decode(errors="replace") for heading in headings]
    return telling_columns(names, exempt) if all(map(is_heading, names[1:])) else {}


def _row_secrets(
    text: bytes, cells: list[Range], columns: Columns, is_sure: bool
) -> Iterator[SecretMatch]:
    """A plain word counts only where it `is_sure` that this is a table of data."""
    for place, verdict in columns.items():
        start, end = cells[place]
        value = text[start:end].decode(errors="replace")
        test: Test = verdict.accepts if is_sure else verdict.linked
        if not is_sure and _is_code(value):
            continue
        if test(value) and text[start:end].strip(b"<\xff>") and not _is_sentence(value, verdict):
            yield SecretMatch(start, end, verdict.kind)


def _is_code(value: str) -> bool:
    is_name = is_identifier(value) and not (value.islower() and value[-1].isdigit())
    return is_name or re.search(r"[a-z]\d*\(|^{", value) is not None


def _is_sentence(value: str, verdict: Sensitivity) -> bool:
    return (
        verdict.certain and re.search(r"(?i)\b(?:the|an?|of|to|is|for|if|or) ", value) is not None
    )


def _inside(text: bytes, start: int, end: int) -> Range:
    """A cell without its padding and its quotes."""
    cell = text[start:end]
    start += len(cell) - len(cell.lstrip())
    end = start + len(cell.strip())
    if end - start > 4 and text.startswith(b"**", start) and text.endswith(b"**", start, end):
        return start + 2, end - 2
    if closing := _END_OF_STRING.fullmatch(text, start, end):  # the table stood in a repr
        return closing.span(1)
    is_quoted = end - start > 1 and text[start] == text[end - 1] and text[start] in b"\"'`"
    return (start + 1, end - 1) if is_quoted else (start, end)


def _split(text: bytes, line: Range, delimiter: bytes) -> list[Range]:
    separator = delimiter if delimiter in b",;\t" else _BARS
    pattern = re.compile(rb'(?:^|(?<=[,;\t])) ?"(?:[^"]|"")*"|(%s)' % separator)
    cells, start = [], line[0]
    for match in pattern.finditer(text[line[0] : line[1]]):
        if match[1]:
            cells.append(_inside(text, start, line[0] + match.start()))
            start = line[0] + match.end()
    return [*cells, _inside(text, start, line[1])]


def _rows(text: bytes, position: int) -> Iterator[Range]:
    """The lines from here to the next empty one, without those that only draw a rule."""
    while (line := _LINE.match(text, position)) and line[1].strip():
        if not _RULE.fullmatch(line[1]):
            yield line.span(1)
        position = line.end()


def _delimited(text: bytes, header: Range, delimiter: bytes, exempt: Container[str]) -> Table:
    cells = _split(text, header, delimiter)
    columns = _columns(text, cells, exempt)
    finds, end = list[SecretMatch](), header[1]
    if not columns:
        return finds, end
    filled = [place for place, (start, stop) in enumerate(cells) if start < stop]
    line = text[header[0] : header[1]]
    # A name in the first of two cells more likely labels its row.
    is_sure = len(filled) > 2 or filled[0] not in columns
    is_sure &= not re.search(
        rb"[,;] |[,;]\Z|\A\s+[A-Za-z_]\w*[,;]|\|\||/\*|\A#define", line
    ) and not _follows_a_row(text, header[0], delimiter, line)
    misfits = 0
    for row in _rows(text, text.find(b"\n", header[1]) + 1):
        row_cells = _split(text, row, delimiter)
        if len(row_cells) > max(columns) and abs(len(row_cells) - len(cells)) <= 1 < len(row_cells):
            finds += _row_secrets(
                text, row_cells, columns, is_sure and len(row_cells) == len(cells)
            )
            misfits, end = 0, row[1]
        elif (misfits := misfits + 1) > 2 or (end == header[1] and not is_sure):
            break
    return finds, end


def _follows_a_row(text: bytes, start: int, delimiter: bytes, line: bytes) -> bool:
    lines = text[max(start - 2 * MAX_HEADER, 0) : max(start - 1, 0)].rsplit(b"\n", 2)[-2:]
    above = next((each for each in reversed(lines) if not _RULE.fullmatch(each)), b"")
    return bool(lines[-1].strip()) and above.count(delimiter) == line.count(delimiter)


def _aligned(text: bytes, header: bytes, position: int, exempt: Container[str]) -> Table:
    """Columns that spaces set apart, as pandas, `kubectl` and `column -t` print them."""
    line = header.decode(errors="replace")
    is_padded = "  " in line.strip()
    if not is_padded and not (2 <= len(line.split()) <= 5 and "." not in line):
        return [], position - 1  # a sentence
    headings = list((_WIDE_CELL if is_padded else _WORD).finditer(line))
    if is_padded and len(headings) < len(line.split()) and line.islower():
        headings = list(_WORD.finditer(line))
    columns = telling_columns((heading[0] for heading in headings), exempt)
    finds, end = list[SecretMatch](), position - 1
    if not columns or len(headings) < 2 or any(stands_out(each[0]) for each in headings):
        return finds, end
    below = _LINE.match(text, position)
    is_sure = is_padded and 0 not in columns
    is_sure &= line.isupper() or bool(
        below and (_RULE.fullmatch(below[1]) or below[1][:2] == b"0 ")
    )
    for start, stop in _rows(text, position):
        row = text[start:stop].decode("latin-1")
        cells = _cells_under(row, headings, is_padded)
        if cells is None:
            break
        ranges = [(start + first, start + last) for first, last in cells]
        finds += _row_secrets(text, ranges, columns, is_sure)
        end = stop
    return finds, end


def _cells_under(row: str, headings: list[re.Match[str]], is_padded: bool) -> list[Range] | None:
    for pattern in (_WIDE_CELL, _WORD):
        cells = [cell.span() for cell in pattern.finditer(row)]
        if len(cells) == len(headings):
            return cells
        if len(cells) == len(headings) + 1 and row[: cells[0][1]].isdigit():  # pandas' index
            return cells[1:]
    if not is_padded or "  " not in row or len(cells) > 4 * len(headings):
        return None
    return [
        next((cell for cell in cells if cell[0] < each.end() and cell[1] > each.start()), (0, 0))
        for each in headings
    ]


def _items(text: bytes, position: int, limit: int) -> tuple[list[Range], list[bool], int]:
    """The items of the list that opens before `position`, whether each is a string, and its end."""
    cells, quoted = [], []
    while item := _ITEM.match(text, position, limit):
        cells.append(_inside(text, *item.span(1 if item[1] else 2)))
        quoted.append(bool(item[1]))
        position = item.end()
        if item[3] != b",":
            return cells, quoted, position
    return [], [], position


def _bracketed(text: bytes, opener: int, exempt: Container[str]) -> Table:
    """A list of names, and then lists as long: an `INSERT`, a `COPY` or printed rows."""
    names = re.sub(
        rb"\[(\w+)\]", rb'"\1"', text[opener + 1 : opener + 1 + 2 * MAX_HEADER], count=64
    )
    header, _, length = _items(names, 0, len(names))
    columns = _columns(names, [(0, 0), *header], exempt)
    columns = {place - 1: verdict for place, verdict in columns.items()}
    finds, end = list[SecretMatch](), opener + 1 + length
    if not columns:
        return finds, end if header else 0
    if copy := re.compile(rb"(?i) from stdin[^\n]{0,40}\n").match(text, end):
        for row in _rows(text, copy.end()):
            if len(cells := _split(text, row, b"\t")) != len(header):
                break
            finds += _row_secrets(text, cells, columns, is_sure=True)
            end = row[1]
        return finds, end
    is_insert = re.compile(rb"(?i)\s{0,40}values").match(text, end) is not None
    while row_start := _NEXT_ROW.match(text, end):
        cells, quoted, row_end = _items(text, row_start.end(), row_start.end() + MAX_ROW)
        if len(cells) != len(header) or (len(header) < 2 and not is_insert):
            break
        literals = {
            place: verdict
            for place, verdict in columns.items()
            if quoted[place] or text[slice(*cells[place])].isdigit()
        }
        finds += _row_secrets(text, cells, literals, is_insert)
        end = row_end
    return finds, end


def _html(text: bytes, window: int, start: int, exempt: Container[str]) -> Table:
    rows = [row.start() for row in _HTML_ROW.finditer(text, window, start)]
    if not rows:
        return [], 0
    finds, cells, columns, width, end = list[SecretMatch](), list[Range](), None, 0, start
    for tag in _HTML_CELL.finditer(text, rows[-1]):
        end = tag.end()
        if tag[1]:
            cells.append(_inside(text, *tag.span(2)))
            continue
        if cells and columns is None:
            columns, width = _columns(text, cells, exempt), len(cells)
        elif columns and len(cells) == width:
            finds += _row_secrets(text, cells, columns, width > 2 or 0 not in columns)
        if columns == {} or tag[3].lower() == b"table":
            break
        cells = []
    return finds, end
