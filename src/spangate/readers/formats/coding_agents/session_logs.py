"""What the session logs of coding agents share: linked files, and the ways in which things end."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Final, TypeVar

from spangate.errors import InputError
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json
from spangate.outcomes import record_failure
from spangate.readers.coding_tools import ToolMeaning, declare_tools
from spangate.readers.conversation import Conversation
from spangate.readers.input_file import InputFile, is_regular_file, open_input
from spangate.readers.run_builder import RunBuilder
from spangate.text import lazy_regex
from spangate.trajectory import Span

T = TypeVar("T")

MAX_INDEXED_FOLDERS: Final = 64
LOG_SUFFIXES: Final = (".jsonl", ".jsonl.gz", ".jsonl.zst")

_PLAIN_NAME: Final = lazy_regex(r"[\w-]{1,100}", re.ASCII)

MISSING_SUBAGENT: Final = "the log of one of its sub-agents is not beside it"


def find_path(file: InputFile) -> Path | None:
    """Return where a file is, or None if it is a pipe and so has no files beside it."""
    return Path(file.name).absolute() if is_regular_file(file.name) else None


def find_subfolder(log: Path, session_id: str | None) -> Path | None:
    """Return the folder beside a log that is named after its session, and never one elsewhere."""
    return log.parent / session_id if session_id and _PLAIN_NAME.fullmatch(session_id) else None


def list_logs(folder: Path) -> list[Path]:
    """Return the logs directly in a folder, by name. There are none if it cannot be read."""
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(Path(e) for e in entries if e.name.endswith(LOG_SUFFIXES) and e.is_file())
    return []


def group_logs(
    folder: Path, read_keys: Callable[[InputFile], Iterable[T]]
) -> Mapping[T, list[Path]]:
    """Return a folder's logs by the keys that each has, reading them once for all callers."""
    try:
        return _group_logs(folder, folder.stat().st_mtime_ns, read_keys)
    except OSError:
        return {}


@lru_cache(MAX_INDEXED_FOLDERS)
def _group_logs(
    folder: Path, _changed_ns: int, read_keys: Callable[[InputFile], Iterable[T]]
) -> Mapping[T, list[Path]]:
    groups: dict[T, list[Path]] = {}
    for path in list_logs(folder):
        # A broken file is reported if it is read for its own sake.
        with suppress(InputError), open_input(path) as file:
            for key in read_keys(file):
                groups.setdefault(key, []).append(path)
    return groups


def decode_line(
    record: JsonRecord, model: type[T], what: str, is_needed: Callable[[Json], bool]
) -> T | None:
    """Return a line as a `model`, or None if it does not fit and is not one that a run needs.

    New versions keep adding kinds of bookkeeping, whose keys may be named like those that we read.
    """
    try:
        return record.decode(model, what)
    except InputError:
        value = record.value()
        if isinstance(value, dict) and isinstance(value.get("type"), str) and not is_needed(value):
            return None
        raise


def record_success(call: Span) -> None:
    """Record that the agent says a call of its own worked, so that any error in it is data."""
    call.ok, call.error_code, call.error_message = True, None, None


def record_unknown_outcome(call: Span) -> None:
    """Record that a command has not ended yet, or that the log does not say how it did."""
    call.ok = call.error_code = call.error_message = None


def record_refusal(call: Span, message: str, *, was_interrupted: bool = False) -> None:
    """Record that a call was not allowed to run, or to run to its end."""
    call.error_code = "CANCELLED" if was_interrupted else "PERMISSION_DENIED"
    record_failure(call, message)


def add_api_error(conversation: Conversation, message: str, time_ns: int | None) -> None:
    """Add a model call that the provider answered with an error."""
    record_failure(conversation.add_response(time_ns), message)


def finish_session(
    run: RunBuilder, tools: Mapping[str, ToolMeaning], folder: str | None, file: InputFile
) -> None:
    """Declare a run's tools, and record whether it ended in an error or in a cut-off line."""
    declare_tools(run.spans, tools, folder)
    for span in reversed(run.spans):
        if span.kind == "model" and span.parent_id == run.root.span_id:
            if span.ok is False:
                run.set_crashed(span.error_message)
            break
    else:
        if any(span.kind == "user" for span in run.spans):
            run.mark_incomplete("it has no response from a model")
    check_for_cut(run, file)


def check_for_cut(run: RunBuilder, file: InputFile) -> None:
    """Mark a run as incomplete if a file of it has been read up to a line that is cut off."""
    if file.was_cut:
        run.mark_incomplete("its last line is cut off")
