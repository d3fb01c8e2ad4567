"""Quarantine files: flaky cases that are not gated until the day by which someone will fix them."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from datetime import date
from pathlib import Path
from typing import Final

from msgspec import Struct

from spangate.errors import InputError
from spangate.files import StrPath, write_atomically
from spangate.jsonutil import Json, encode_indented
from spangate.readers.input_file import read_json

STUB_BLANKS: Final = ("owner", "expires", "reason")  # the keys that a person has to fill in

_YEAR_FIRST_DATE: Final = r"\s*(\d{4})([-/.]?)(\d\d?)\2(\d\d?)(?:[T ]\d\d:.*)?\s*"


class QuarantineEntry(Struct, frozen=True):
    """An entry as the file has it. A bad owner or date is a reason to block, not an error."""

    case_id: str
    owner: object = None
    expires: object = None


class QuarantineStatus(Struct, frozen=True):
    """Which cases are in quarantine today, which no longer are, and why entries are invalid."""

    active: set[str]
    expired: list[str]
    problems: list[str]


def check_quarantine(
    entries: Sequence[QuarantineEntry], critical: Container[str], today: date
) -> QuarantineStatus:
    """Sort the entries into active, expired and invalid ones."""
    status = QuarantineStatus(set(), [], [])
    for entry in entries:
        last_day = parse_date(entry.expires)
        if entry.case_id in critical:
            status.problems.append(f"{entry.case_id} is critical, so it must be fixed instead")
        elif not (isinstance(entry.owner, str) and entry.owner.strip()):
            status.problems.append(f"{entry.case_id} needs an owner")
        elif last_day is None:
            status.problems.append(f"{entry.case_id} needs an expiry date, as YYYY-MM-DD")
        elif last_day < today:
            status.expired.append(entry.case_id)
        else:
            status.active.add(entry.case_id)
    return status


def parse_date(text: object) -> date | None:
    """Parse a date that starts with its year. Any other order is ambiguous, and gives None."""
    if not (match := re.fullmatch(_YEAR_FIRST_DATE, str(text))):
        return None
    year, separator, month, day = match.groups()
    if not separator and len(month + day) < 4:  # 2027111 could be in January or in November
        return None
    try:
        return date(int(year), int(month), int(day))
    except ValueError:
        return None


def read_quarantine(file: StrPath) -> list[QuarantineEntry]:
    """Return the entries of a quarantine file."""
    return [
        QuarantineEntry(str(entry["case_id"]), entry.get("owner"), entry.get("expires"))
        for entry in _extract_entries(read_json(file), file)
    ]


def write_stubs(file: StrPath, stubs: Sequence[dict[str, Json]]) -> None:
    """Write stubs to a quarantine file, keeping the entries that someone has begun to fill in."""
    path = Path(file)
    content = read_json(path) if path.is_file() and path.stat().st_size else {}
    kept = [entry for entry in _extract_entries(content, path) if any(map(entry.get, STUB_BLANKS))]
    kept_ids = {str(entry["case_id"]) for entry in kept}
    entries = kept + [stub for stub in stubs if stub["case_id"] not in kept_ids]
    content = (content if isinstance(content, dict) else {}) | {"quarantine": entries}
    write_atomically(path, encode_indented(content))


def _extract_entries(content: Json, file: StrPath) -> list[dict[str, Json]]:
    """Return the entries from `{"quarantine": [...]}`, from a bare list or from `{}`."""
    entries = content
    if isinstance(content, dict):
        entries = content.get("quarantine") if content else []
    remedy = 'Write {"quarantine": [{"case_id": ..., "owner": ..., "expires": "YYYY-MM-DD"}]}'
    if not isinstance(entries, list):
        raise InputError("there is no `quarantine` list", file=file, remedy=remedy)
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict) or type(entry.get("case_id")) not in (str, int):
            raise InputError(f"entry {number} has no `case_id`", file=file, remedy=remedy)
    return entries
