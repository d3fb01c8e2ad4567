"""The process that imports an agent once and forks it for each trial. Linux only.

    runner (`ForkLauncher`) -> fork server -> a supervisor for each slot -> one trial at a time

A supervisor adopts its trial's orphans, so every process under it belongs to that trial, however
it tried to detach itself.
"""

from __future__ import annotations

import ctypes
import gc
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Final, NoReturn

import msgspec

from spangate.errors import InputError
from spangate.redaction import get_default_redactor
from spangate.rules.enforcement import load_guarding_rules
from spangate.runner import workspace
from spangate.runner.child.interceptor import forbid_calls_on_import
from spangate.runner.child.main import run_job
from spangate.runner.child.python_agent import load_agent
from spangate.runner.launch.launchers import (
    POLL_INTERVAL_S,
    ForkServerSetup,
    LaunchRequest,
    build_job_command,
    kill_process_group,
)
from spangate.runner.protocol import TrialFolder
from spangate.tracing import state
from spangate.tracing.decorators import tool
from spangate.tracing.output.pipeline import Pipeline
from spangate.tracing.output.store_writer import TRIAL_FILE_VARIABLE
from spangate.tracing.run import run

_PR_SET_CHILD_SUBREAPER: Final = 36
_EXIT_NOT_STARTED: Final = 127
_WARM_UP_RUNS: Final = 20
_decode_request: Final = msgspec.json.Decoder(LaunchRequest).decode


def serve(channels: list[socket.socket]) -> NoReturn:
    """Do the imports that the runner asks for, then run a supervisor on each channel."""
    for channel in channels:
        channel.set_inheritable(False)
    setup = msgspec.json.decode(channels[0].makefile("rb").readline(), type=ForkServerSetup)
    environment, import_error = dict(os.environ), None
    try:
        _preload(setup)
    except InputError as error:
        import_error = get_default_redactor().text(str(error))
    channels[0].sendall(msgspec.json.encode(import_error) + b"\n")
    # Threads do not survive a fork. OpenTelemetry's restart by themselves.
    is_fork_safe = all(each.name.startswith(("Main", "Otel")) for each in threading.enumerate())
    gc.freeze()  # or garbage collection in a trial would copy the pages that it shares with us
    supervisor_pids = []
    for channel in [] if import_error else channels:
        if not (pid := os.fork()):
            for other in channels:
                if other is not channel:
                    other.close()
            os._exit(_Supervisor(channel, environment, is_fork_safe).serve())
        supervisor_pids.append(pid)
    for channel in channels:
        channel.close()
    statuses = [os.waitpid(pid, 0)[1] for pid in supervisor_pids]
    if any(statuses):  # the runner is gone, and cannot clean up
        workspace.remove(Path(setup.scratch))
    _kill_descendants()
    os._exit(0)


def _preload(setup: ForkServerSetup) -> None:
    for module in setup.modules:
        import_module(module)
    if setup.checks or setup.scores:
        from spangate.runner.child.python_check import load_check, load_scores

        for reference, folder in setup.checks:
            load_check(reference, folder)
        if setup.scores:
            load_scores(setup.scores)
    if setup.agent is None:
        return
    os.environ.update({**setup.environment, TRIAL_FILE_VARIABLE: os.devnull})
    before = set(sys.modules)
    with forbid_calls_on_import(setup.import_policy):
        load_agent(setup.agent)
    files = (getattr(sys.modules[name], "__file__", "") for name in sys.modules.keys() - before)
    if any("-packages" in str(file) for file in files):  # a library may make spans of its own
        import_module("opentelemetry.sdk.trace")
    load_guarding_rules((), ".")  # caches the search for installed rules
    if Pipeline.application is None:  # its exporters must not get made-up spans
        _warm_up()


def _warm_up() -> None:
    """Trace a few made-up runs, so that each fork inherits what tracing compiles and caches."""
    declared_accesses = set(state.tool_accesses)
    for _ in range(_WARM_UP_RUNS):
        parent = f"00-{state.new_id(16)}-{state.new_id(8)}-01"
        with run("warm-up", goal="Warm up.", traceparent=parent, always_sample=True) as handle:
            tool(lambda path: path)("a.txt")
            handle.finish("Done.", success=True)
    state.tool_accesses &= declared_accesses


class _Supervisor:
    """Runs the requests of one channel in turn, and kills all that each of them leaves behind."""

    def __init__(
        self, channel: socket.socket, environment: dict[str, str], is_fork_safe: bool
    ) -> None:
        self._channel, self._environment, self._is_fork_safe = channel, environment, is_fork_safe

    def serve(self) -> int:
        """Answer requests. Return 0 when told to stop, and 1 if the runner is gone."""
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        with suppress(OSError):
            for line in self._channel.makefile("rb"):
                if line == b"\n":
                    return 0
                with suppress(InterruptedError):
                    code = self._run(_decode_request(line))
                    self._channel.sendall(msgspec.json.encode(code) + b"\n")
        return 1

    def _run(self, request: LaunchRequest) -> int | None:
        started = time.monotonic()
        if not (pid := os.fork()):
            self._start_child(request)
        try:
            while (remaining_s := request.find_remaining_s(started)) > 0:
                signal.sigtimedwait([signal.SIGCHLD], min(remaining_s, POLL_INTERVAL_S))
                has_ended, status = os.waitpid(pid, os.WNOHANG)
                if has_ended:
                    return os.waitstatus_to_exitcode(status)
                if select.select([self._channel], [], [], 0)[0]:  # told to stop, or left alone
                    raise InterruptedError
            return None
        finally:
            kill_process_group(pid)
            _kill_descendants()

    def _start_child(self, request: LaunchRequest) -> NoReturn:
        """In the new process: run the job with what is imported, or else execute a program."""
        try:
            os.setsid()
            os.close(self._channel.detach())
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
            folder = TrialFolder(Path(request.folder))
            log = os.open(folder.log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            os.dup2(log, 1)
            os.dup2(log, 2)
            os.chdir(request.cwd)
            if self._is_fork_safe and not request.command:
                run_job(folder)
            command = list(request.command or build_job_command(request.folder))
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec keeps that
            os.execvpe(command[0], command, self._environment | request.environment)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(_EXIT_NOT_STARTED)


def _kill_descendants() -> None:
    with suppress(ChildProcessError):  # none is left
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                import psutil

                for process in psutil.Process().children(recursive=True):
                    with suppress(psutil.Error):
                        process.kill()
                os.waitpid(-1, 0)


if __name__ == "__main__":
    serve([socket.socket(fileno=int(number)) for number in sys.argv[1:]])
