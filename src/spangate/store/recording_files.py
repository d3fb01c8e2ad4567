"""The files in which a store keeps the model proxy's recordings, one for each run.

They are encrypted, so the store knows only what their names say: the run's time and its id.
"""

from __future__ import annotations

from collections.abc import Container

from spangate.store import layout
from spangate.store.filesystem import Folder


def write_recording_file(folder: Folder, run_id: str, time_ns: int | None, content: bytes) -> None:
    """Keep a run's recording, readable only by its owner."""
    stamp = layout.make_name(time_ns).partition("-")[0]
    name = f"{layout.RECORDINGS_FOLDER}/{stamp}-{run_id}{layout.RECORDING_SUFFIX}"
    with folder.lock_sealing(shared=True):  # so that a prune does not take it for a leftover
        folder.write(name, content, private=True)


def list_recording_files(folder: Folder) -> dict[str, str]:
    """Return the name of each run's latest recording, by run id."""
    names = sorted(folder.list_names(layout.RECORDINGS_FOLDER))
    return {
        _parse_run_id(name): f"{layout.RECORDINGS_FOLDER}/{name}"
        for name in names
        if name.endswith(layout.RECORDING_SUFFIX)
    }


def prune_recording_files(
    folder: Folder, keep_from_ns: int, erased_runs: Container[str], *, dry_run: bool
) -> int:
    """Delete the recordings that are older, or are of these runs. Return how many there were."""
    names = folder.list_names(layout.RECORDINGS_FOLDER)
    leftovers = [name for name in names if name.endswith(layout.PARTIAL_SUFFIX)]
    due = [
        name
        for name in names
        if name.endswith(layout.RECORDING_SUFFIX)
        and (layout.parse_time_ns(name) < keep_from_ns or _parse_run_id(name) in erased_runs)
    ]
    if (due or leftovers) and not dry_run:
        with folder.lock_sealing(shared=False):
            for name in (*due, *leftovers):
                folder.delete(f"{layout.RECORDINGS_FOLDER}/{name}")
    return len(due)


def _parse_run_id(name: str) -> str:
    return name.partition("-")[2].removesuffix(layout.RECORDING_SUFFIX)
