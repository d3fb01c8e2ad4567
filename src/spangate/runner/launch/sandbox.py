"""Bubblewrap around a trial: no network, and no lasting write outside the workspace."""

from __future__ import annotations

import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from spangate.errors import InputError
from spangate.runner.protocol import TrialFolder

_WALLS: Final = (
    *("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
    # A read-only mount does not stop a connection to the sockets of services, which lie here.
    *("--tmpfs", "/run"),
)


class Sandbox:
    def __init__(self) -> None:
        """Refuses where it cannot run, since a trial must never run unconfined by accident."""
        program = shutil.which("bwrap") if sys.platform == "linux" else None
        if program is None:
            raise InputError(
                "--sandbox needs bubblewrap, on Linux",
                remedy="Install it (apt-get install bubblewrap), or leave --sandbox out",
            )
        self._walls = [program, *_WALLS]
        tried = subprocess.run([*self._walls, "true"], capture_output=True, text=True)
        if tried.returncode:
            raise InputError(
                f"--sandbox cannot run here: {tried.stderr.strip()}",
                remedy="Allow unprivileged user namespaces, or leave --sandbox out",
            )

    def around(
        self, command: Sequence[str], folder: TrialFolder, cwd: str, outlets: Sequence[Path]
    ) -> list[str]:
        """Beside the workspace it may write to the `outlets`, and to a TMPDIR in memory."""
        temporary = str(folder.root / "tmp")
        mounts = ["--tmpfs", str(folder.root), "--tmpfs", temporary]
        mounts += ["--setenv", "TMPDIR", temporary]
        mounts += ["--ro-bind", str(folder.job), str(folder.job)]
        for path in map(str, (folder.workspace, *outlets)):
            mounts += ["--bind", path, path]
        mounts += ["--remount-ro", str(folder.root), "--remount-ro", "/run"]
        return [*self._walls, *mounts, "--chdir", cwd, "--", *command]
