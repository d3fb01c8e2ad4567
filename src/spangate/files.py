"""Writes output files atomically, so that a crash or a full disk leaves the old content whole."""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Final, TypeAlias

StrPath: TypeAlias = str | os.PathLike[str]

# These may point to a regular file that the shell holds open, so a rename must not replace it.
_DESCRIPTOR: Final = r"/dev/(stdout|stderr|fd/\d+)|/proc/[^/]+/fd/\d+"


def write_atomically(
    file: StrPath,
    content: bytes,
    *,
    private: bool = False,
    validate: Callable[[Path], None] | None = None,
) -> None:
    """Replace `file` with `content` in one step, or leave it as it was.

    A link is followed, and an existing file keeps its permissions and, where allowed, its owner.
    A new one is readable only by its owner if `private`. `validate` gets the finished draft, and
    may raise to keep the old file. Pipes and devices are written to directly.
    """
    path = Path(file)
    if re.fullmatch(_DESCRIPTOR, path.as_posix()) or (path.exists() and not path.is_file()):
        with path.open("ab") as stream:
            stream.write(content)
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".spangate-{os.urandom(8).hex()}.draft")
    try:
        old = target.stat() if target.exists() else None
        if old and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        draft.touch(0o600 if private or old else 0o666, exist_ok=False)
        with draft.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if old:
            with suppress(AttributeError, OSError):  # Windows has no owners to keep
                os.chown(draft, old.st_uid, old.st_gid)
            draft.chmod(stat.S_IMODE(old.st_mode))
        if validate:
            validate(draft)
        draft.replace(target)
    except OSError as error:
        # Name the user's file, not the draft.
        raise OSError(error.errno, error.strerror, os.fspath(file)) from None
    finally:
        with suppress(OSError):
            draft.unlink()
