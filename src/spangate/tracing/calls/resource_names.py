"""Normalizes the name of what a tool reads or writes, however the call spelled it."""

from __future__ import annotations

import os
import re
import stat
from pathlib import Path
from typing import Final

from spangate.jsonutil import Json, as_text, dump
from spangate.tracing.state import FileVersion

_URL: Final = re.compile(r"[A-Za-z][\w+.-]+:")  # a drive has one letter
_PATH_ARGUMENT: Final = re.compile(r"path|file|dir|folder", re.IGNORECASE)
_MAX_PATH_CHARS: Final = 4096


def read_file_version(path: Path) -> FileVersion:
    """Return a file's modification time and size, or None if it does not exist."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    # A folder's time changes with every file added to it, which does not make it stale.
    return (0, 0) if stat.S_ISDIR(status.st_mode) else (status.st_mtime_ns, status.st_size)


def locate_resource(
    argument: str, value: Json, folder: str | None, cwd: str = ""
) -> tuple[str, Path | None]:
    """Return a resource's name, and its path if it may be a local file.

    A path has `..` and links resolved, and is relative to `folder` if it is inside that.
    Several resources are named by a JSON list. `cwd` is the tool's, if that is not ours.
    """
    if isinstance(value, list) and value:
        return dump([locate_resource(argument, item, folder, cwd)[0] for item in value]), None
    if not isinstance(value, str) or not 0 < len(value) <= _MAX_PATH_CHARS or _URL.match(value):
        return as_text(value), None
    try:
        path = Path(os.path.realpath(os.path.join(cwd, os.path.expanduser(value))))  # noqa: PTH111, PTH118
        base = folder or os.path.realpath(".")
    except (OSError, ValueError):
        return value, None
    bare = os.path.basename(value) == value and value.strip(".~")  # noqa: PTH119
    if bare and not _PATH_ARGUMENT.search(argument) and not os.path.lexists(Path(cwd, value)):
        return value, path  # an id, as far as anyone can tell
    return (path.relative_to(base) if path.is_relative_to(base) else path).as_posix(), path
