"""Starts a trial's processes, and leaves none of them behind."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final, Protocol

from msgspec import Struct

POLL_S: Final = 0.1


class Launch(Struct, frozen=True, array_like=True):
    folder: str  # the trial's; its log takes what the process prints
    cwd: str
    timeout_s: float
    command: Sequence[str] = ()  # without one, the job in the folder
    environment: dict[str, str] = {}  # what the command gets besides the launcher's own


class Stopped(Exception):
    """The runner is shutting down, so this trial has no outcome."""


class Launcher(Protocol):
    def run(self, launch: Launch) -> int | None:
        """The exit code, or None if the time limit ended it. Its whole tree is gone by then."""

    def close(self) -> None:
        """End whatever is running. Safe from any thread."""


def job_command(folder: str) -> list[str]:
    return [sys.executable, "-m", "spangate.runner.trial", folder]


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


class Spawner:
    """A fresh interpreter for each trial, for systems on which a fork is missing or unsafe."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._closed = threading.Event()

    def run(self, launch: Launch) -> int | None:
        import psutil

        with Path(launch.folder, "log").open("wb") as log:
            process = psutil.Popen(
                launch.command or job_command(launch.folder),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=launch.cwd,
                env={**self._environment, **launch.environment},
                start_new_session=True,
            )
        deadline = time.monotonic() + launch.timeout_s
        tree: set[psutil.Process] = {process}
        try:
            while not self._closed.is_set():
                # An orphan cannot be traced to its parent, so the tree is noted as it grows.
                with suppress(psutil.Error):
                    tree.update(process.children(recursive=True))
                if (left := deadline - time.monotonic()) <= 0:
                    return None
                with suppress(psutil.TimeoutExpired):
                    return process.wait(min(left, POLL_S))
            raise Stopped
        finally:
            kill_group(process.pid)
            for member in tree:
                with suppress(psutil.Error):
                    member.kill()
            process.wait()

    def close(self) -> None:
        self._closed.set()


def kill_group(leader: int) -> None:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)
