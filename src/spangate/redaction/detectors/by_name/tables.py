"""Finds the secrets in a column with a sensitive heading: CSV, Markdown, HTML, SQL, printouts."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator
from typing import Final, TypeAlias

from spangate.redaction.detectors.base import Range, SecretMatch, decode_range
from spangate.redaction.detectors.by_name.name_classifier import classify_value_name
from spangate.redaction.detectors.by_name.sensitivity import Sensitivity
from spangate.redaction.detectors.value_heuristics import is_identifier, is_non_word
from spangate.redaction.replacement_markers import has_unmasked_text
from spangate.text import lazy_regex

MAX_HEADER_BYTES: Final = 1000  # on either side of the sensitive heading
MAX_ROW_BYTES: Final = 32_768  # of a row in brackets

SensitiveColumns: TypeAlias = dict[int, Sensitivity]  # by position
_Table: TypeAlias = tuple[list[SecretMatch], int]  # the secrets, and where the table ends

# What follows a sensitive name if it is a heading: in brackets, in HTML, or in a line of text.
_REST_OF_HEADING: Final = rb"""(?: ?[A-Za-z(#][\w().#]{0,16}){0,3}["'`*]{0,2}"""
_IN_BRACKETS: Final = lazy_regex(  # `, email) VALUES`, `'], ['bob'`
    rb"""["'`\]]?(?:,[\w\s,"'`\[\]]{0,1000}?)?\s{0,40}[)\]]"""
    rb"""(?i: from stdin|\s{0,40}values|[\w\s,:"']{0,24}(?:[(\[]\s{0,40}){1,2}["'\d])"""
)
_IN_HTML: Final = lazy_regex(
    rb"(?=[^<]{0,100}</)"  # without a tag in reach, the next part would backtrack for long
    + _REST_OF_HEADING
    + rb"\s{0,40}(?:</\w{1,9}>){0,2}(?i:</t[hd]>)"
)
_IN_LINE: Final = lazy_regex(
    rb"(?=%s(?: {0,80}(?:[,;|\t\r\n]|\xe2[\x94\x95])|  ))"
    % _REST_OF_HEADING  # the cell ends
    + rb"""[\w\x80-\xff \t#()/.'"`?*%,;|-]{0,1000}"""  # more headings
    rb"(?<![,;(.])\r?\n(?=[^\n]{3})"  # a line break that is not one of code or prose, and a row
)
# A quick test that passes whatever one of those three matches.
MAY_FOLLOW_HEADING: Final = (
    rb"""["'`\]]?(?:,[\w\s,"'`\[\]]{0,1000}|)\s{0,40}[)\]][\w\s,:"']{0,24}[(\[;]"""
    rb"|[\w\s()#./-]{0,88}</"
    rb"""|(?: [\w()#.]{1,16}){0,3}["'`*]{0,2}(?: *(?:[|\t,;]|\xe2)|  |(?=\r?\n))"""
    rb"[^\n=:<>{}]{0,1000}\n(?<![,;(.]\n)"
)


def find_column_secrets(text: bytes, start: int, end: int, exempt: Container[str]) -> _Table:
    """Return the secrets of the table with a heading from `start` to `end`, and the table's end."""
    earliest = max(start - MAX_HEADER_BYTES, 0)
    if _IN_BRACKETS.match(text, end):
        opener = text.rfind(b"(", earliest, start)
        if text[start - 1 : start] + text[end : end + 1] != b"[]":  # as SQL Server quotes a name
            opener = max(opener, text.rfind(b"[", earliest, start))
        secrets, table_end = _read_bracketed(text, opener, exempt) if opener >= 0 else ([], 0)
        return secrets, max(table_end, end)
    if _IN_HTML.match(text, end):
        return _read_html(text, earliest, start, exempt)
    rest = _IN_LINE.match(text, end)
    if rest is None:
        return [], 0
    line_start, line_end = text.rfind(b"\n", earliest, start) + 1 or earliest, rest.end() - 1
    header = text[line_start:line_end].rstrip()
    if delimiter := _find_delimiter(header, start - line_start):
        first_row = next(_iter_rows(text, line_end + 1), None)
        if first_row is None or text.find(delimiter, *first_row) < 0:
            return [], line_end
        return _read_delimited(text, (line_start, line_start + len(header)), delimiter, exempt)
    if _ONLY_WORDS.fullmatch(header):
        return _read_aligned(text, header, line_end + 1, exempt)
    return [], line_end


# ---- Headers, rows and cells, in any format

_HEADING: Final = lazy_regex(rb"""[\w\x80-\xff #()/.'?*%-]{0,48}""")
_LINE: Final = lazy_regex(rb"(?P<content>[^\r\n]*)\r?(?:\n|\Z)")
_HORIZONTAL_RULE: Final = lazy_regex(rb"(?:[\s|+:=~-]|\xe2[\x94\x95][\x80-\xbf])*")  # `|---|---|`
_CELL_AT_END_OF_REPR: Final = lazy_regex(rb"""([^"']+)["'][)\]}]{0,4}""")  # `hunter2')`
_CALL_OR_TEMPLATE: Final = lazy_regex(r"[a-z]\d*\(|^{")
_SENTENCE_WORD: Final = lazy_regex(r"(?i)\b(?:the|an?|of|to|is|for|if|or) ")


def is_heading(cell: str) -> bool:
    """Return whether a cell reads as a name, like `address2`, and not as data."""
    return not is_non_word(cell) or re.fullmatch(r"[A-Za-z_]+\d", cell) is not None


def classify_headings(headings: Iterable[str], exempt: Container[str]) -> SensitiveColumns:
    """Return the sensitivity of each column whose heading is sensitive and not exempt."""
    return {
        column: sensitivity
        for column, heading in enumerate(headings)
        if heading not in exempt and (sensitivity := classify_value_name(heading))
    }


def _classify_header(text: bytes, cells: list[Range], exempt: Container[str]) -> SensitiveColumns:
    """Return the sensitive columns, if the cells read as a header."""
    headings = [decode_range(text, *cell) for cell in cells]
    # The first cell is not tested, as it may have a line number before it.
    for (start, end), heading in zip(cells[1:], headings[1:], strict=True):
        if not _HEADING.fullmatch(text, start, end) or text[start:end].isdigit():
            return {}
        if not is_heading(heading):
            return {}
    return classify_headings(headings, exempt)


def _iter_rows(text: bytes, position: int) -> Iterator[Range]:
    """Yield the lines up to the next empty one, except those that only draw a rule."""
    while (line := _LINE.match(text, position)) and line["content"].strip():
        if not _HORIZONTAL_RULE.fullmatch(line["content"]):
            yield line.span("content")
        position = line.end()


def _strip_cell(text: bytes, start: int, end: int) -> Range:
    """Return a cell without its padding, its quotes or Markdown's bold."""
    cell = text[start:end]
    start += len(cell) - len(cell.lstrip())
    end = start + len(cell.strip())
    if end - start > 4 and text.startswith(b"**", start) and text.endswith(b"**", start, end):
        return start + 2, end - 2
    if last_cell := _CELL_AT_END_OF_REPR.fullmatch(text, start, end):
        return last_cell.span(1)
    is_quoted = end - start > 1 and text[start] == text[end - 1] and text[start] in b"\"'`"
    return (start + 1, end - 1) if is_quoted else (start, end)


def _iter_row_secrets(
    text: bytes, cells: list[Range], columns: SensitiveColumns, is_data: bool
) -> Iterator[SecretMatch]:
    """Yield a row's secrets. A plain word counts only if the table surely `is_data`."""
    for column, sensitivity in columns.items():
        start, end = cells[column]
        value = decode_range(text, start, end)
        if is_data:
            is_secret = sensitivity.accepts_assigned(value)
        else:
            is_secret = not _is_code_cell(value) and sensitivity.accepts_linked(value)
        if not is_secret or (sensitivity.is_certain and _SENTENCE_WORD.search(value)):
            continue
        if has_unmasked_text(text[start:end]):
            yield SecretMatch(start, end, sensitivity.kind)


def _is_code_cell(value: str) -> bool:
    is_name = is_identifier(value) and not (value.islower() and value[-1].isdigit())
    return is_name or _CALL_OR_TEMPLATE.search(value) is not None


# ---- Delimited: CSV, TSV, Markdown and tables drawn with lines

_VERTICAL_BARS: Final = rb"\||\xe2\x94[\x82\x83\x86]|\xe2\x95\x91"  # also those of box drawing
_DELIMITER: Final = lazy_regex(rb"[,;\t]|" + _VERTICAL_BARS)
_CODE_OR_PROSE_LINE: Final = lazy_regex(  # `user, password`, `user || password`
    rb"[,;] |[,;]\Z|\A\s+[A-Za-z_]\w*[,;]|\|\||/\*|\A#define"
)
_MAX_ODD_ROWS: Final = 2  # in a row, with another number of cells than the header


def _find_delimiter(header: bytes, name_position: int) -> bytes | None:
    """Return the delimiter nearest to the name, since a line number may have one of its own."""
    found = [each for each in _DELIMITER.finditer(header) if header[: each.start()].strip()]
    return min(found, key=lambda each: abs(each.start() - name_position))[0] if found else None


def _split_row(text: bytes, row: Range, delimiter: bytes) -> list[Range]:
    separator = delimiter if delimiter in b",;\t" else _VERTICAL_BARS
    quoted_cell_or_separator = rb'(?:^|(?<=[,;\t])) ?"(?:[^"]|"")*"|(%s)' % separator
    cells, (start, end) = [], row
    for match in re.finditer(quoted_cell_or_separator, text[start:end]):
        if match[1]:
            cells.append(_strip_cell(text, start, row[0] + match.start()))
            start = row[0] + match.end()
    return [*cells, _strip_cell(text, start, end)]


def _read_delimited(text: bytes, header: Range, delimiter: bytes, exempt: Container[str]) -> _Table:
    headings = _split_row(text, header, delimiter)
    columns = _classify_header(text, headings, exempt)
    secrets: list[SecretMatch] = []
    end = header[1]
    if not columns:
        return secrets, end
    filled = [column for column, (start, stop) in enumerate(headings) if start < stop]
    is_data = (
        (len(filled) > 2 or filled[0] not in columns)  # the first of two cells may label its row
        and not _CODE_OR_PROSE_LINE.search(text[header[0] : header[1]])
        and not _follows_row(text, header, delimiter)
    )
    odd_rows = 0
    for row in _iter_rows(text, text.find(b"\n", header[1]) + 1):
        cells = _split_row(text, row, delimiter)
        if len(cells) > max(1, *columns) and abs(len(cells) - len(headings)) <= 1:
            is_exact = len(cells) == len(headings)
            secrets += _iter_row_secrets(text, cells, columns, is_data and is_exact)
            odd_rows, end = 0, row[1]
            continue
        odd_rows += 1
        if odd_rows > _MAX_ODD_ROWS or (end == header[1] and not is_data):
            break
    return secrets, end


def _follows_row(text: bytes, header: Range, delimiter: bytes) -> bool:
    """Return whether the line above has as many cells, so that this may be no header at all."""
    start = header[0]
    lines = text[max(start - 2 * MAX_HEADER_BYTES, 0) : max(start - 1, 0)].rsplit(b"\n", 2)[-2:]
    above = next((line for line in reversed(lines) if not _HORIZONTAL_RULE.fullmatch(line)), b"")
    return bool(lines[-1].strip()) and above.count(delimiter) == text.count(delimiter, *header)


# ---- Aligned with spaces, as pandas, `kubectl` and `column -t` print them

_ONLY_WORDS: Final = lazy_regex(rb"[\w\x80-\xff \t#()/.-]+")
_WORD: Final = lazy_regex(r"\S+")
_SPACED_WORDS: Final = lazy_regex(r"\S+(?: \S+)*")  # up to the next double space


def _read_aligned(text: bytes, header: bytes, position: int, exempt: Container[str]) -> _Table:
    line = header.decode(errors="replace")
    secrets: list[SecretMatch] = []
    end = position - 1
    is_padded = "  " in line.strip()
    if not is_padded and ("." in line or not 2 <= len(line.split()) <= 5):
        return secrets, end  # a sentence
    headings = list((_SPACED_WORDS if is_padded and not line.islower() else _WORD).finditer(line))
    columns = classify_headings((heading[0] for heading in headings), exempt)
    if not columns or len(headings) < 2 or any(is_non_word(heading[0]) for heading in headings):
        return secrets, end
    below = _LINE.match(text, position)
    has_rule_or_index = below is not None and bool(
        _HORIZONTAL_RULE.fullmatch(below["content"]) or below["content"].startswith(b"0 ")
    )
    is_data = is_padded and 0 not in columns and (line.isupper() or has_rule_or_index)
    for start, stop in _iter_rows(text, position):
        # Latin-1 has one character per byte, so that positions carry over.
        cells = _split_aligned_row(text[start:stop].decode("latin-1"), headings, is_padded)
        if cells is None:
            break
        cells = [(start + first, start + last) for first, last in cells]
        secrets += _iter_row_secrets(text, cells, columns, is_data)
        end = stop
    return secrets, end


def _split_aligned_row(
    row: str, headings: list[re.Match[str]], is_padded: bool
) -> list[Range] | None:
    """Return the cell under each heading, or None if the line is not a row of this table."""
    for pattern in (_SPACED_WORDS, _WORD):
        cells = [cell.span() for cell in pattern.finditer(row)]
        if len(cells) == len(headings):
            return cells
        if len(cells) == len(headings) + 1 and row[: cells[0][1]].isdigit():  # pandas' index
            return cells[1:]
    if not is_padded or "  " not in row or len(cells) > 4 * len(headings):
        return None
    return [  # some cells are empty, so go by position
        next((cell for cell in cells if cell[0] < each.end() and cell[1] > each.start()), (0, 0))
        for each in headings
    ]


# ---- In brackets: a list of names and then lists as long, as in an `INSERT` or printed rows

_STRING: Final = rb"""'(?:[^'\\]|''|\\.)*'(?!')|"(?:[^"\\]|""|\\.)*"(?!")"""
_LIST_ITEM: Final = lazy_regex(
    rb"(?:\s{0,80}[NEbu]?(?P<string>%s)[^,()\[\]]{0,40}"  # a string, perhaps with a cast
    rb"""|(?P<other>(?:[^,()\[\]'"]|\((?:%s|[^()'"])*\))*))"""  # a number, a name or a call
    rb"(?P<end>[,)\]])" % (_STRING, _STRING)
)
_NEXT_LIST: Final = lazy_regex(  # ` VALUES (`, `], rows=[(`
    rb"""[^()\[\]]{0,80}(?:[\])][^()\[\]]{0,40})?(?:[(\[]\s{0,40})?[(\[]"""
)
_FROM_STDIN: Final = lazy_regex(rb"(?i) from stdin[^\n]{0,40}\n")
_VALUES: Final = lazy_regex(rb"(?i)\s{0,40}values")


def _read_list(text: bytes, position: int, limit: int) -> tuple[list[Range], list[bool], int]:
    """Return the items of the list that opens before `position`, which are quoted, and its end."""
    cells, are_quoted = [], []
    while item := _LIST_ITEM.match(text, position, limit):
        cells.append(_strip_cell(text, *item.span("string" if item["string"] else "other")))
        are_quoted.append(bool(item["string"]))
        position = item.end()
        if item["end"] != b",":
            return cells, are_quoted, position
    return [], [], position


def _read_bracketed(text: bytes, opener: int, exempt: Container[str]) -> _Table:
    header = text[opener + 1 : opener + 1 + 2 * MAX_HEADER_BYTES]
    header = re.sub(rb"\[(\w+)\]", rb'"\1"', header, count=64)  # SQL Server's quotes
    headings, _, length = _read_list(header, 0, len(header))
    # With an empty cell in front, so that the first heading is tested too.
    shifted = _classify_header(header, [(0, 0), *headings], exempt)
    columns = {column - 1: sensitivity for column, sensitivity in shifted.items()}
    secrets: list[SecretMatch] = []
    end = opener + 1 + length
    if not columns:
        return secrets, end if headings else 0
    if copy := _FROM_STDIN.match(text, end):
        for row in _iter_rows(text, copy.end()):
            if len(cells := _split_row(text, row, b"\t")) != len(headings):
                break
            secrets += _iter_row_secrets(text, cells, columns, is_data=True)
            end = row[1]
        return secrets, end
    is_insert = _VALUES.match(text, end) is not None
    while opening := _NEXT_LIST.match(text, end):
        cells, are_quoted, row_end = _read_list(text, opening.end(), opening.end() + MAX_ROW_BYTES)
        if len(cells) != len(headings) or (len(headings) < 2 and not is_insert):
            break
        literals = {
            column: sensitivity
            for column, sensitivity in columns.items()
            if are_quoted[column] or text[slice(*cells[column])].isdigit()
        }
        secrets += _iter_row_secrets(text, cells, literals, is_data=is_insert)
        end = row_end
    return secrets, end


# ---- HTML

_HTML_ROW: Final = lazy_regex(rb"(?i)<tr\b")
_HTML_TAG: Final = lazy_regex(
    rb"(?i)<(?:(?P<cell>t[dh])\b[^<>]*>(?:\s*<(?!/?t[dhr]\b)[^<>]*>)*\s*(?P<text>[^<]*)"
    rb"|/?(?P<boundary>tr|table)\b)"
)


def _read_html(text: bytes, earliest: int, start: int, exempt: Container[str]) -> _Table:
    row_starts = [row.start() for row in _HTML_ROW.finditer(text, earliest, start)]
    if not row_starts:
        return [], 0
    secrets: list[SecretMatch] = []
    cells: list[Range] = []
    columns, width, end = None, 0, start
    for tag in _HTML_TAG.finditer(text, row_starts[-1]):
        end = tag.end()
        if tag["cell"]:
            cells.append(_strip_cell(text, *tag.span("text")))
            continue
        if cells and columns is None:
            columns, width = _classify_header(text, cells, exempt), len(cells)
        elif columns and len(cells) == width:
            secrets += _iter_row_secrets(text, cells, columns, width > 2 or 0 not in columns)
        if columns == {} or tag["boundary"].lower() == b"table":
            break
        cells = []
    return secrets, end
