"""An agent in any language: a command that finds its task in the environment."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryFile
from time import time_ns
from typing import Any, Final

import msgspec

from spangate.conventions import CLAIM
from spangate.dialects.native import DIALECT
from spangate.redaction import default_redactor
from spangate.runner.collector import Collector
from spangate.runner.jobs import Ending, Job, TrialFolder
from spangate.runner.modules import SCRIPTS
from spangate.runner.processes import describe_exit
from spangate.runner.task import Task
from spangate.store import records
from spangate.tracing import state
from spangate.tracing.trial_file import VARIABLE, TrialFile
from spangate.trajectory import Span
from spangate.values import Json, dump

_LONGEST_ANSWER: Final = 64 * 2**20
_WORD: Final = re.compile(r"(?<!\S)[\w./-]+(?!\S)")


def run_command(job: Job, folder: TrialFolder, task: Task) -> Ending:
    spans = TrialFile(str(folder.spans))
    collector = Collector(spans)
    with TemporaryFile() as printed:
        code = subprocess.call(
            _anchored(job.command or "", Path(job.home), folder.workspace),
            shell=True,
            cwd=folder.workspace,
            env=_environment(job, task, collector.server_address[1], spans),
            stdout=printed,  # a file, as a pipe stays open while any child of the command lives
        )
        printed.seek(0)
        answer, claim = _answer(printed.read(_LONGEST_ANSWER).decode(errors="replace").strip())
    if code:
        return Ending(error=f"the command {describe_exit(code)}")
    has_finished = any(
        span.kind == "finish" for span in records.read(folder.spans, skip_damage=True)[0]
    )
    if not has_finished and (answer or claim is not None):
        finish = Span(job.run_id, state.new_id(8), job.root_id, "finish", "finish")
        finish.start_ns = finish.end_ns = time_ns()
        finish.dialect, finish.process, finish.sequence = DIALECT, "command", 0
        finish.output_json = dump(answer) if answer else None
        finish.attributes_json = None if claim is None else dump({CLAIM: claim})
        spans.add(default_redactor().span(finish))
    return Ending(error=collector.problem)


def _answer(printed: str) -> tuple[Json, bool | None]:
    """All that it printed, unless the last line is `{"answer": ..., "success": ...}`."""
    try:
        last = msgspec.json.decode(printed.rpartition("\n")[2], type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return printed, None
    if not last or not last.keys() <= {"answer", "success"}:
        return printed, None
    return last.get("answer"), last["success"] if isinstance(last.get("success"), bool) else None


def _anchored(command: str, home: Path, workspace: Path) -> str:
    """It runs in the workspace, but was typed where its program and its script lie."""

    def anchor(word: re.Match[str]) -> str:
        name = word[0]
        is_code = "/" in name if word.start() == 0 else name.endswith(SCRIPTS)
        if not is_code or (workspace / name).exists() or not (home / name).is_file():
            return name
        return f'"{home / name}"' if sys.platform == "win32" else shlex.quote(str(home / name))

    # Only its first words, so that a file that it is told to write is never one of the user's.
    words = list(_WORD.finditer(re.split(r"[<>|;&'\"]", command)[0]))
    script = next((word for word in words if word[0].endswith(SCRIPTS)), None)
    for word in reversed([w for w in words if w.start() == 0 or w is script]):
        command = command[: word.start()] + anchor(word) + command[word.end() :]
    return command


def _environment(job: Job, task: Task, port: int, spans: TrialFile) -> dict[str, str]:
    facts = {
        "id": task.id,
        "goal": task.goal,
        "trial": task.trial,
        "seed": task.seed,
        "workspace": str(task.workspace),
        "tools": task.tools,
        "budget": task.budget,
    }
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("OTEL_EXPORTER_OTLP_")}
    direct = ",".join(
        filter(None, ["127.0.0.1", inherited.get("no_proxy") or inherited.get("NO_PROXY")])
    )
    return {
        **inherited,
        **({} if job.clock is None else {"SPANGATE_CLOCK": f"{job.clock:.0f}"}),
        "SPANGATE_TASK": dump(facts),
        "SPANGATE_CASE_ID": task.id,
        "SPANGATE_GOAL": task.goal,
        "SPANGATE_TRIAL": str(task.trial),
        "SPANGATE_SEED": str(task.seed),
        "SPANGATE_WORKSPACE": str(task.workspace),
        "SPANGATE_HOME": job.home,
        VARIABLE: spans.location,
        "PWD": str(task.workspace),
        "TRACEPARENT": job.traceparent,
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_TRACES_EXPORTER": "otlp",
        "OTEL_TRACES_SAMPLER": "always_on",  # a call that is sampled out cannot be graded
        "OTEL_SDK_DISABLED": "false",
        "no_proxy": direct,
        "NO_PROXY": direct,
    }
