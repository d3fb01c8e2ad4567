"""The names of a store's files, and the version of its format."""

from __future__ import annotations

import os
import time
from typing import Final

from spangate.errors import InputError
from spangate.files import StrPath
from spangate.trajectory import Span

FORMAT: Final = 2
FORMAT_KEY: Final = "spangate.format"  # in each Parquet file's metadata
UPGRADE_REMEDY: Final = "Upgrade spangate to read it"
# A span's history is kept only in the full tier.
COLUMNS: Final = tuple(field for field in Span.__struct_fields__ if field != "history")

DAY_NS: Final = 86_400 * 10**9
# How long `prune` keeps each tier by default.
SUMMARY_DAYS: Final = 30
FULL_DAYS: Final = 7

# pandas and pyarrow skip names that start with `_`, and DuckDB's `**/*.parquet` skips other
# suffixes, so all of them see each span once.
MARKER: Final = "_format"
SPANS_SUFFIX: Final = ".parquet"
FULL_FOLDER: Final = "_full"
FULL_SUFFIX: Final = ".parq"
INDEX_FOLDER: Final = "_index"
INDEX_SUFFIX: Final = ".index"
RECORDINGS_FOLDER: Final = "_recordings"
RECORDING_SUFFIX: Final = ".recording"
CACHE_FOLDER: Final = "_cache"
WORK_FOLDER: Final = "_journal"
JOURNAL_SUFFIX: Final = ".journal"
PARTIAL_SUFFIX: Final = ".partial"

_TIME_FORMAT: Final = "%Y%m%dT%H%M%S"


def make_name(time_ns: int | None = None) -> str:
    """Return a name for a journal or segment that no other writer picks, and that sorts by time."""
    seconds, nanoseconds = divmod(time_ns or time.time_ns(), 10**9)
    stamp = time.strftime(_TIME_FORMAT, time.gmtime(seconds))
    return f"{stamp}.{nanoseconds // 1000:06d}-{os.urandom(6).hex()}"


def parse_time_ns(name: str) -> int:
    """Return when a segment's spans were stored, or the present if someone has renamed it."""
    from datetime import datetime

    try:
        moment = datetime.strptime(name.partition("-")[0] + "Z", f"{_TIME_FORMAT}.%f%z")
    except ValueError:
        return time.time_ns()
    return round(moment.timestamp() * 10**6) * 1000


def check_format(version: object, file: StrPath) -> None:
    """Refuse a file that another tool or a later release wrote, rather than misread it."""
    if not str(version).isdecimal():
        raise InputError(
            "is not part of a spangate store", file=file, remedy="Move it somewhere else"
        )
    if int(str(version)) > FORMAT:
        raise InputError(
            f"has store format {version}, which is newer than this release reads ({FORMAT})",
            file=file,
            remedy=UPGRADE_REMEDY,
        )
