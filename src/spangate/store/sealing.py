"""Turn journals that no one writes to any more into segments."""

from __future__ import annotations

import os
import sys
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Final

from spangate.errors import InputError
from spangate.file_locks import hold_lock, try_lock
from spangate.store import journal_format as records
from spangate.store.checksums import DamagedFileError
from spangate.store.filesystem import Folder, S3Folder, open_folder
from spangate.store.segment import Segment, list_segments

_RESENDS: Final = "resends"
_RECENT_SEGMENTS: Final = 16
_STORE_VARIABLE: Final = "SPANGATE_SEAL"


def sealing_lock(folder: Folder, *, shared: bool) -> AbstractContextManager[bool]:
    """Sealers share it; whoever edits journals or sweeps up after sealers holds it alone."""
    return hold_lock(folder.workspace / "sealing.lock", shared=shared)


def upkeep_lock(folder: Folder, *, wait: bool) -> AbstractContextManager[bool]:
    """The lock of whoever imports, merges or prunes. Readers and journals never wait for it."""
    folder.workspace.mkdir(parents=True, exist_ok=True)
    return hold_lock(folder.workspace / "upkeep.lock", wait=wait)


def expect_resends(folder: Folder) -> None:
    """Have sealers look for repeats: a client whose acknowledgement is lost soon sends again."""
    (folder.workspace / _RESENDS).touch()


def seal_elsewhere(folder: Folder, *, after_s: float = 0, wait_s: float | None = None) -> bool:
    """Seal from a process of its own, which may outlive this one. Say whether it has finished."""
    import subprocess

    if not records.list_journals(folder.workspace):
        return True
    if getattr(sys, "frozen", False):
        return False  # `sys.executable` is the program itself
    code = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as s; s._main({after_s})"
    location = folder.url if isinstance(folder, S3Folder) else str(folder)
    try:
        return not subprocess.Popen(
            [sys.executable, "-c", code, *sys.path],
            env={**os.environ, _STORE_VARIABLE: location},  # a URL may hold a secret
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ).wait(wait_s)
    except (OSError, subprocess.TimeoutExpired):
        return False


def _main(after_s: float) -> None:
    time.sleep(after_s)
    seal_finished(open_folder(os.environ[_STORE_VARIABLE]))


def seal_finished(folder: Folder, deadline: float = float("inf")) -> bool:
    """Seal the journals whose writers closed them or died. Say whether the time was enough."""
    damage, goes_on = None, False
    for journal in reversed(records.list_journals(folder.workspace)):
        if time.monotonic() > deadline:
            return False
        try:
            descriptor = os.open(journal, os.O_RDWR)
        except (FileNotFoundError, PermissionError):
            continue  # sealed meanwhile, or another user's
        try:
            # Whoever held the lock before us may have sealed it.
            if not try_lock(descriptor) or not journal.exists():
                continue
            with sealing_lock(folder, shared=True):
                goes_on |= _seal(journal, folder)
                if sys.platform != "win32":  # which deletes no open file
                    journal.unlink()
        except DamagedFileError as error:  # it stays as it is, and must not hold up the others
            damage = error
            continue
        finally:
            os.close(descriptor)
        journal.unlink(missing_ok=True)
    if damage:
        raise damage
    # In a bucket, a merge could bring back what a prune on another machine is erasing.
    if goes_on and not isinstance(folder, S3Folder):
        from spangate.store.compaction import merge_conversations

        with upkeep_lock(folder, wait=False) as ours, suppress(PermissionError, InputError):
            if ours:
                merge_conversations(folder, quickly=deadline < float("inf"))
    return True


def _seal(journal: Path, folder: Folder) -> bool:
    """Says whether the new segment goes on with a conversation."""
    # The segment takes the journal's name, so that sealing twice stores nothing twice.
    segment = Segment(folder, journal.stem)
    spans, length = records.read_journal(journal)
    if not spans or segment.exists():
        return False
    from spangate.redaction import get_default_redactor
    from spangate.store import duplicates as identities
    from spangate.store import tiers
    from spangate.store.parquet import writer as writing

    recent = (
        list_segments(folder)[-_RECENT_SEGMENTS:] if (journal.parent / _RESENDS).exists() else []
    )
    if spans := identities.identities_in(recent, like=spans).unseen(spans):
        # A span was redacted knowing only the secrets that its run had shown until then.
        if b"<secret:" in journal.read_bytes():
            with suppress(InputError):
                get_default_redactor().redact_repeats(spans)
        writer = writing.SegmentWriter(segment)
        writer.index.journal_bytes = length
        histories = [span.history for span in spans if span.history is not None]
        writer.index.resent_bytes = sum(history.resent() for history in histories)
        rows = map(tiers.split_tiers, spans)
        writer.add(writing.by_conversation(rows) if histories else rows)
        writer.publish()
        return writer.index.resent_bytes > 0
    return False
