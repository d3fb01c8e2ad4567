"""Starts a trial's processes, and leaves none of them behind."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO, Final, Protocol

import msgspec
from msgspec import Struct

from spangate.errors import InputError
from spangate.suite import Suite

POLL_S: Final = 0.1


class LaunchRequest(Struct, frozen=True, array_like=True):
    folder: str  # the trial's; its log takes what the process prints
    cwd: str
    timeout_s: float
    command: Sequence[str] = ()  # without one, the job in the folder
    environment: dict[str, str] = {}  # what the command gets besides the launcher's own


class LauncherClosed(Exception):
    """The runner is shutting down, so this trial has no outcome."""


class Launcher(Protocol):
    def run(self, launch: LaunchRequest) -> int | None:
        """The exit code, or None if the time limit ended it. Its whole tree is gone by then."""

    def close(self) -> None:
        """End whatever is running. Safe from any thread."""


def job_command(folder: str) -> list[str]:
    return [sys.executable, "-m", "spangate.runner.child.main", folder]


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


class SpawnLauncher:
    """A fresh interpreter for each trial, for systems on which a fork is missing or unsafe."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._closed = threading.Event()

    def run(self, launch: LaunchRequest) -> int | None:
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
            raise LauncherClosed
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


# MERGED The runner's end of the fork server, which imports an agent once for all of its trials.


MAX_IMPORT_S: Final = 300
_LAST_WAIT_S: Final = 5


class Preload(Struct, frozen=True):
    """What the server imports, so that no trial has to."""

    agent: str | None
    modules: list[str]
    scratch: str  # it removes this folder if the runner is killed
    checks: list[tuple[str, str]] = []  # each with the folder in which it is looked for
    policy: Suite | None = None  # its defaults forbid all that any chosen case does


class ForkLauncher:
    """It has a warden process for each trial that may run at one time."""

    def __init__(
        self, preload: Preload, environment: Mapping[str, str], slots: int, home: Path
    ) -> None:
        pairs = [socket.socketpair() for _ in range(slots)]
        self._sockets = [ours for ours, _ in pairs]
        theirs = [each.fileno() for _, each in pairs]
        self._process = subprocess.Popen(
            [sys.executable, "-m", "spangate.runner.launch.fork_server", *map(str, theirs)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=home,
            env=environment,
            pass_fds=theirs,
            start_new_session=True,  # Ctrl-C is for the runner alone
        )
        self._free: SimpleQueue[tuple[socket.socket, BinaryIO]] = SimpleQueue()
        for ours, each in pairs:
            each.close()
            self._free.put((ours, ours.makefile("rb")))
        self._sockets[0].sendall(msgspec.json.encode(preload) + b"\n")
        self._agent = preload.agent or ", ".join(check for check, _ in preload.checks)
        self._ready = self._closed = False

    def wait_until_ready(self) -> None:
        first = self._sockets[0]
        first.settimeout(MAX_IMPORT_S)
        try:
            with first.makefile("rb") as replies:
                reply = replies.readline()
        except TimeoutError:
            raise InputError(f"importing `{self._agent}` took over {MAX_IMPORT_S} s") from None
        first.settimeout(None)
        if not reply:
            ended = describe_exit(self._process.wait())
            raise InputError(f"cannot load `{self._agent}`: the process that imported it {ended}")
        if refusal := msgspec.json.decode(reply):
            raise InputError(refusal)
        self._ready = True

    def run(self, launch: LaunchRequest) -> int | None:
        channel, replies = self._free.get()
        reply = b""
        with suppress(OSError):
            channel.sendall(msgspec.json.encode(launch) + b"\n")
            reply = replies.readline()
        self._free.put((channel, replies))
        if reply:
            code: int | None = msgspec.json.decode(reply)
            return code
        if self._closed:
            raise LauncherClosed
        raise InputError("the process that starts trials was killed", remedy="Go on with --resume")

    def close(self) -> None:
        self._closed = True
        for channel in self._sockets:
            with suppress(OSError):
                channel.sendall(b"\n")  # as opposed to the silence of a runner that was killed
                channel.shutdown(socket.SHUT_WR)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_LAST_WAIT_S if self._ready else 0)
        if self._process.returncode is None:
            kill_group(self._process.pid)
            self._process.wait()
