"""Confines a trial with bubblewrap: no network, and no lasting write outside the workspace."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from spangate.errors import InputError
from spangate.redaction.keyed_hashing import RECORDING_KEY_FILE, find_key_file
from spangate.runner.protocol import TrialFolder

_BWRAP_OPTIONS: Final = (
    *("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
    # Services keep their sockets here, and a read-only mount does not stop a connection to one.
    *("--tmpfs", "/run"),
)


class Sandbox:
    """Wraps commands in bubblewrap.

    Making one raises `InputError` where bubblewrap cannot run, so that no trial runs unconfined
    by accident.
    """

    def __init__(self) -> None:
        program = shutil.which("bwrap") if sys.platform == "linux" else None
        if program is None:
            raise InputError(
                "--sandbox needs bubblewrap, on Linux",
                remedy="Install it (apt-get install bubblewrap), or leave --sandbox out",
            )
        self._bwrap = [program, *_BWRAP_OPTIONS]
        with suppress(RuntimeError):  # there is no home
            if (key_file := find_key_file(RECORDING_KEY_FILE)).exists():
                self._bwrap += ["--ro-bind", os.devnull, str(key_file.resolve())]
        probe = subprocess.run([*self._bwrap, "true"], capture_output=True, text=True)
        if probe.returncode:
            raise InputError(
                f"--sandbox cannot run here: {probe.stderr.strip()}",
                remedy="Allow unprivileged user namespaces, or leave --sandbox out",
            )

    def wrap(
        self, command: Sequence[str], folder: TrialFolder, cwd: str, writable: Sequence[Path]
    ) -> list[str]:
        """Return the command, confined to the workspace, `writable` and a TMPDIR in memory."""
        temporary = str(folder.root / "tmp")
        mounts = ["--tmpfs", str(folder.root), "--tmpfs", temporary]
        mounts += ["--setenv", "TMPDIR", temporary]
        mounts += ["--ro-bind", str(folder.job), str(folder.job)]
        for path in map(str, (folder.workspace, *writable)):
            mounts += ["--bind", path, path]
        mounts += ["--remount-ro", str(folder.root), "--remount-ro", "/run"]
        return [*self._bwrap, *mounts, "--chdir", cwd, "--", *command]
