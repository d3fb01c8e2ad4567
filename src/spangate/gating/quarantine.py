"""Quarantine: flaky cases that someone has promised to mend by a day, and that wait ungated."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from datetime import date
from pathlib import Path

import msgspec
from msgspec import Struct

from spangate.errors import InputError
from spangate.files import write_atomically
from spangate.jsonutil import Json
from spangate.readers.input_file import File, read_json

YEAR_FIRST = re.compile(r"\s*(\d{4})([-/.]?)(\d\d?)\2(\d\d?)(?:[T ]\d\d:.*)?\s*")


class QuarantineEntry(Struct, frozen=True):
    """As the file has it. A bad owner or date blocks; it does not stop the gate."""

    case_id: str
    owner: object = None
    expires: object = None


class QuarantineStatus(Struct, frozen=True):
    held: set[str]
    expired: list[str]
    problems: list[str]


def review(
    entries: Sequence[QuarantineEntry], critical: Container[str], today: date
) -> QuarantineStatus:
    result = QuarantineStatus(set(), [], [])
    for entry in entries:
        last_day = parse_day(entry.expires)
        if entry.case_id in critical:
            result.problems.append(f"{entry.case_id} is critical, so it must be mended instead")
        elif not (isinstance(entry.owner, str) and entry.owner.strip()):
            result.problems.append(f"{entry.case_id} needs an owner")
        elif last_day is None:
            result.problems.append(f"{entry.case_id} needs an expiry date, as YYYY-MM-DD")
        elif last_day < today:
            result.expired.append(entry.case_id)
        else:
            result.held.add(entry.case_id)
    return result


def parse_day(text: object) -> date | None:
    """A date with its year first. Any other order is ambiguous, and gives None."""
    match = YEAR_FIRST.fullmatch(str(text))
    if not match or not (match[2] or len(match[3] + match[4]) == 4):
        return None
    try:
        return date(int(match[1]), int(match[3]), int(match[4]))
    except ValueError:
        return None


def read_quarantine(file: File) -> list[QuarantineEntry]:
    rows = _rows(read_json(file), file)
    return [
        QuarantineEntry(str(row["case_id"]), row.get("owner"), row.get("expires")) for row in rows
    ]


def write_stubs(file: File, stubs: Sequence[dict[str, Json]]) -> None:
    """Entries that someone has begun to fill in stay as they are."""
    path = Path(file)
    content = read_json(path) if path.is_file() and path.stat().st_size else {}
    signed = [
        row for row in _rows(content, path) if any(map(row.get, ("owner", "expires", "reason")))
    ]
    taken = {str(row["case_id"]) for row in signed}
    entries = signed + [stub for stub in stubs if stub["case_id"] not in taken]
    content = (content if isinstance(content, dict) else {}) | {"quarantine": entries}
    write_atomically(path, msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def _rows(content: Json, file: File) -> list[dict[str, Json]]:
    rows = (content.get("quarantine") if content else []) if isinstance(content, dict) else content
    remedy = 'Write {"quarantine": [{"case_id": ..., "owner": ..., "expires": "YYYY-MM-DD"}]}'
    if not isinstance(rows, list):
        raise InputError("there is no `quarantine` list", file=file, remedy=remedy)
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict) or type(row.get("case_id")) not in (str, int):
            raise InputError(f"entry {number} has no `case_id`", file=file, remedy=remedy)
    return rows
