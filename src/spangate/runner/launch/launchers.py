"""The two ways to start a trial's process: a new interpreter, or a fork of one that is ready."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO, Final, Protocol

import msgspec
from msgspec import Struct

from spangate.errors import InputError
from spangate.runner.protocol import TrialFolder, describe_exit
from spangate.suite import Suite

POLL_INTERVAL_S: Final = 0.1
MAX_IMPORT_S: Final = 300
MAX_SHUTDOWN_S: Final = 5


class LaunchRequest(Struct, frozen=True, array_like=True):
    """One process to run."""

    folder: str  # the `TrialFolder`, whose log gets what the process prints
    cwd: str
    timeout_s: float
    command: Sequence[str] = ()  # if empty, the folder's job is run
    environment: dict[str, str] = {}  # added to the launcher's own, for a command
    waits_for_user: bool = False  # and that time does not count towards `timeout_s`
    may_be_stopped: bool = False  # by `TrialFolder.request_stop`

    def find_remaining_s(self, started: float) -> float:
        """Return the time that is left to a process that started then, on the monotonic clock."""
        folder = TrialFolder(Path(self.folder))
        if self.may_be_stopped and folder.is_stop_requested():
            return 0
        extra_s = folder.read_extra_time() if self.waits_for_user else 0
        return started + self.timeout_s + extra_s - time.monotonic()


class LauncherClosed(Exception):
    """The runner is shutting down, so this trial has no result."""


class Launcher(Protocol):
    """Runs processes with a time limit, and leaves none of their descendants behind."""

    def run(self, request: LaunchRequest) -> int | None:
        """Run a process to its end. Return its exit code, or None if it ran out of time."""

    def close(self) -> None:
        """End whatever is running. Any thread may call this."""


class SpawnLauncher:
    """Starts a new interpreter for each job, on systems where `fork` is missing or unsafe."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._closed = threading.Event()

    def run(self, request: LaunchRequest) -> int | None:
        """Run a process to its end. Return its exit code, or None if it ran out of time."""
        import psutil

        with TrialFolder(Path(request.folder)).log.open("wb") as log:
            process = psutil.Popen(
                request.command or build_job_command(request.folder),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=request.cwd,
                env={**self._environment, **request.environment},
                start_new_session=True,
            )
        started = time.monotonic()
        tree: set[psutil.Process] = {process}
        try:
            while not self._closed.is_set():
                # An orphan cannot be traced to its parent, so record the tree as it grows.
                with suppress(psutil.Error):
                    tree.update(process.children(recursive=True))
                if (remaining_s := request.find_remaining_s(started)) <= 0:
                    return None
                with suppress(psutil.TimeoutExpired):
                    return process.wait(min(remaining_s, POLL_INTERVAL_S))
            raise LauncherClosed
        finally:
            kill_process_group(process.pid)
            for member in tree:
                with suppress(psutil.Error):
                    member.kill()
            process.wait()

    def close(self) -> None:
        """End whatever is running."""
        self._closed.set()


class ForkServerSetup(Struct, frozen=True):
    """The first message to a fork server: what to import once, so that no trial has to."""

    scratch: str  # the server removes this folder if the runner is killed
    agent: str | None = None
    modules: list[str] = []
    checks: list[tuple[str, str]] = []  # each `python` check, and the folder to import it from
    scores: Suite | None = None  # if one of its scores takes the workspace
    environment: dict[str, str] = {}  # added for the agent, and not for a check's command
    import_policy: Suite | None = None  # its defaults forbid all that any chosen case forbids


class ForkLauncher:
    """Starts a fork server and sends it requests. The other end is in `fork_server`.

    There is one socket for each trial that may run at a time. A request and its reply are each a
    line of JSON, and an empty line tells the server to stop.
    """

    def __init__(
        self, setup: ForkServerSetup, environment: Mapping[str, str], slots: int, home: Path
    ) -> None:
        pairs = [socket.socketpair() for _ in range(slots)]
        self._sockets = [ours for ours, _ in pairs]
        descriptors = [theirs.fileno() for _, theirs in pairs]
        self._server = subprocess.Popen(
            [sys.executable, "-m", "spangate.runner.launch.fork_server", *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=home,
            env=environment,
            pass_fds=descriptors,
            start_new_session=True,  # so that only the runner gets Ctrl-C
        )
        self._idle: SimpleQueue[tuple[socket.socket, BinaryIO]] = SimpleQueue()
        for ours, theirs in pairs:
            theirs.close()
            weakref.finalize(self, ours.close)  # not in `close`, as a thread may still be reading
            self._idle.put((ours, ours.makefile("rb")))
        self._sockets[0].sendall(msgspec.json.encode(setup) + b"\n")
        self._imports = setup.agent or ", ".join(check for check, _ in setup.checks)
        self._other_checkout = None if home.resolve() == Path.cwd().resolve() else home
        self._is_ready = self._is_closed = False

    def wait_until_ready(self) -> None:
        """Wait for the server's imports, and raise `InputError` if they fail."""
        first = self._sockets[0]
        first.settimeout(MAX_IMPORT_S)
        try:
            with first.makefile("rb") as replies:
                reply = replies.readline()
        except TimeoutError:
            raise InputError(f"importing `{self._imports}` took over {MAX_IMPORT_S} s") from None
        first.settimeout(None)
        if not reply:
            how = describe_exit(self._server.wait())
            raise InputError(f"cannot load `{self._imports}`: the process that imported it {how}")
        if error := msgspec.json.decode(reply):
            raise InputError(error, file=self._other_checkout)
        self._is_ready = True

    def run(self, request: LaunchRequest) -> int | None:
        """Run a process to its end. Return its exit code, or None if it ran out of time."""
        channel, replies = self._idle.get()
        reply = b""
        with suppress(OSError):
            channel.sendall(msgspec.json.encode(request) + b"\n")
            reply = replies.readline()
        self._idle.put((channel, replies))
        if reply:
            code: int | None = msgspec.json.decode(reply)
            return code
        if self._is_closed:
            raise LauncherClosed
        raise InputError(
            "the process that starts trials was killed", remedy="Add --resume to continue"
        )

    def close(self) -> None:
        """End whatever is running, and the server."""
        self._is_closed = True
        for channel in self._sockets:
            with suppress(OSError):
                channel.sendall(b"\n")  # a socket that just closes means that we were killed
                channel.shutdown(socket.SHUT_WR)
        with suppress(subprocess.TimeoutExpired):
            self._server.wait(MAX_SHUTDOWN_S if self._is_ready else 0)
        if self._server.returncode is None:
            kill_process_group(self._server.pid)
            self._server.wait()


def build_job_command(folder: str) -> list[str]:
    """Return the command that runs the job in a trial's folder with a new interpreter."""
    return [sys.executable, "-m", "spangate.runner.child.main", folder]


def kill_process_group(leader: int) -> None:
    """Kill a process group, if it still exists and the system has such groups."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)
