"""The fork server, on Linux: it imports the agent, and its wardens fork a process for each trial.

A warden watches one trial at a time and adopts its orphans, so every process under it is that
trial's, however it tried to detach itself.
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
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Final, NoReturn

import msgspec

from spangate.errors import InputError
from spangate.redaction import get_default_redactor
from spangate.runner.child import main as trial
from spangate.runner.child.interceptor import refusing_forbidden_calls
from spangate.runner.launch.launchers import POLL_S, LaunchRequest, Preload, job_command, kill_group
from spangate.runner.workspace import remove
from spangate.tracing import decorators as steps
from spangate.tracing import run as runs
from spangate.tracing import state
from spangate.tracing.guard import load_user_rules
from spangate.tracing.interop import global_provider as providers
from spangate.tracing.output.store_writer import TRIAL_FILE_VARIABLE

_PR_SET_CHILD_SUBREAPER: Final = 36
_NOT_STARTED: Final = 127
_WARM_UPS: Final = 20
_decode_launch: Final = msgspec.json.Decoder(LaunchRequest).decode


def main(channels: list[socket.socket]) -> NoReturn:
    for channel in channels:
        channel.set_inheritable(False)
    preload = msgspec.json.decode(channels[0].makefile("rb").readline(), type=Preload)
    environment, refusal = dict(os.environ), None
    try:
        _import(preload)
    except InputError as error:
        refusal = get_default_redactor().text(str(error))
    channels[0].sendall(msgspec.json.encode(refusal) + b"\n")
    # Threads do not survive a fork. OpenTelemetry's start again by themselves.
    forkable = all(each.name.startswith(("Main", "Otel")) for each in threading.enumerate())
    gc.freeze()  # or each trial's collector would copy the pages that it shares with us
    start = trial.main if forkable else None
    wardens = []
    for channel in [] if refusal else channels:
        if not (pid := os.fork()):
            for other in channels:
                if other is not channel:
                    other.close()
            os._exit(_Warden(channel, environment, start).serve())
        wardens.append(pid)
    for channel in channels:
        channel.close()
    if any([os.waitpid(pid, 0)[1] for pid in wardens]):  # noqa: C419
        remove(Path(preload.scratch))
    _end_descendants()
    os._exit(0)


def _import(preload: Preload) -> None:
    for module in preload.modules:
        import_module(module)
    for check in preload.checks:
        trial.load_check(*check)
    if preload.agent is None:
        return
    os.environ[TRIAL_FILE_VARIABLE] = os.devnull
    with refusing_forbidden_calls(preload.policy):
        trial.load_agent(preload.agent)
    load_user_rules((), ".")  # looks for installed rules, which each trial would do again
    if providers.application is not None:
        return  # its exporters must not get the spans below
    # What the first spans compile and cache is then done once, and not in each trial.
    declared = set(state.tool_accesses)
    os.environ["TRACEPARENT"] = ""  # a new variable would make each trial look for secrets again
    for _ in range(_WARM_UPS):
        parent = f"00-{state.new_id(16)}-{state.new_id(8)}-01"
        with runs.run("warm-up", goal="Warm up.", traceparent=parent, always_sample=True) as run:
            steps.tool(lambda path: path)("a.txt")
            run.finish("Done.", success=True)
    state.tool_accesses &= declared


class _Warden:
    def __init__(
        self,
        channel: socket.socket,
        environment: dict[str, str],
        start: Callable[[str], NoReturn] | None,
    ) -> None:
        self._channel, self._environment, self._start = channel, environment, start

    def serve(self) -> int:
        """Returns 0 when dismissed, and 1 if the runner is gone."""
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        with suppress(OSError):
            for line in self._channel.makefile("rb"):
                if line == b"\n":
                    return 0
                with suppress(InterruptedError):
                    code = self._watch(_decode_launch(line))
                    self._channel.sendall(msgspec.json.encode(code) + b"\n")
        return 1

    def _watch(self, launch: LaunchRequest) -> int | None:
        deadline = time.monotonic() + launch.timeout_s
        if state.pipeline is not None:
            state.pipeline.redactor.text("")  # if a look at the environment is due, take it here
        if not (pid := os.fork()):
            self._become(launch)
        try:
            while (left := deadline - time.monotonic()) > 0:
                signal.sigtimedwait([signal.SIGCHLD], min(left, POLL_S))
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    return os.waitstatus_to_exitcode(status)
                if select.select([self._channel], [], [], 0)[0]:
                    raise InterruptedError
            return None
        finally:
            kill_group(pid)
            _end_descendants()

    def _become(self, launch: LaunchRequest) -> NoReturn:
        try:
            os.setsid()
            os.close(self._channel.detach())
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
            log = os.open(f"{launch.folder}/log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            os.dup2(log, 1)
            os.dup2(log, 2)
            os.chdir(launch.cwd)
            if self._start and not launch.command:
                self._start(launch.folder)
            command = list(launch.command or job_command(launch.folder))
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec keeps that
            os.execvpe(command[0], command, self._environment | launch.environment)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(_NOT_STARTED)


def _end_descendants() -> None:
    with suppress(ChildProcessError):  # there is none left
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                import psutil

                for process in psutil.Process().children(recursive=True):
                    with suppress(psutil.Error):
                        process.kill()
                os.waitpid(-1, 0)


if __name__ == "__main__":
    main([socket.socket(fileno=int(number)) for number in sys.argv[1:]])
