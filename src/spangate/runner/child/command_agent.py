"""Takes a command's spans over OTLP/HTTP, on a loopback port that is one trial's alone."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
import threading
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from tempfile import TemporaryFile
from time import time_ns
from typing import Any, Final

import msgspec

from spangate.conventions import CLAIM
from spangate.dialects import normalize_and_redact
from spangate.dialects.native import NATIVE_DIALECT
from spangate.jsonutil import Json, dump
from spangate.otlp.receiver import (
    PROTOBUF,
    RequestError,
    check_body_size,
    decode_request,
    encode_failure,
    encode_success,
    parse_media_type,
)
from spangate.redaction import get_default_redactor
from spangate.runner.launch.launchers import describe_exit
from spangate.runner.project_modules import SCRIPTS
from spangate.runner.protocol import ExitReport, TrialFolder, TrialJob
from spangate.runner.task import Task
from spangate.store import journal_format as records
from spangate.tracing import state
from spangate.tracing.output.store_writer import TRIAL_FILE_VARIABLE, TrialFileWriter
from spangate.trajectory import Span


class OtlpCollector(ThreadingTCPServer):
    """It lives and dies with the trial's process, so in a sandbox it is inside too."""

    daemon_threads = True

    def __init__(self, spans: TrialFileWriter) -> None:
        super().__init__(("127.0.0.1", 0), _Export)
        self.spans = spans
        self.problem: str | None = None  # graded without the spans that were lost, it might pass
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Export(BaseHTTPRequestHandler):
    server: OtlpCollector

    def do_POST(self) -> None:
        media = parse_media_type(self.headers.get("Content-Type", "")) or PROTOBUF
        try:
            self._take(self._body())
            status, reply = HTTPStatus.OK, encode_success("traces", media)
        except RequestError as refusal:
            self.server.problem = f"the command sent OTLP that cannot be read: {refusal}"
            status, reply = refusal.status, encode_failure(refusal, media)
        self.send_response(status)
        self.send_header("Content-Type", media)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def _take(self, body: bytes) -> None:
        if self.path.endswith("/metrics"):
            return
        batch = decode_request(
            "logs" if self.path.endswith("/logs") else "traces",
            body,
            self.headers.get("Content-Type", ""),
            self.headers.get("Content-Encoding", ""),
        )
        for span in normalize_and_redact(batch.records, get_default_redactor()):
            self.server.spans.add(span)
        if batch.rejected:
            raise RequestError(HTTPStatus.BAD_REQUEST, batch.reason)

    def _body(self) -> bytes:
        body = bytearray()
        try:
            for size in self._sizes():
                check_body_size(len(body) + size)
                body += self.rfile.read(max(size, 0))
        except ValueError:
            raise RequestError(HTTPStatus.BAD_REQUEST, "its length is no number") from None
        return bytes(body)

    def _sizes(self) -> Iterator[int]:
        """Node's exporter sends chunks, which `http.server` does not decode."""
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            yield int(self.headers.get("Content-Length", 0))
            return
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            yield size
            self.rfile.readline()
        self.rfile.readline()

    def log_message(self, *_: Any) -> None:
        pass


# MERGED An agent in any language: a command that finds its task in the environment.


_LONGEST_ANSWER: Final = 64 * 2**20
_WORD: Final = re.compile(r"(?<!\S)[\w./-]+(?!\S)")


def run_command(job: TrialJob, folder: TrialFolder, task: Task) -> ExitReport:
    spans = TrialFileWriter(str(folder.spans))
    collector = OtlpCollector(spans)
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
        return ExitReport(error=f"the command {describe_exit(code)}")
    has_finished = any(
        span.kind == "finish" for span in records.read_journal(folder.spans, skip_damage=True)[0]
    )
    if not has_finished and (answer or claim is not None):
        finish = Span(job.run_id, state.new_id(8), job.root_id, "finish", "finish")
        finish.start_ns = finish.end_ns = time_ns()
        finish.dialect, finish.process, finish.sequence = NATIVE_DIALECT, "command", 0
        finish.output_json = dump(answer) if answer else None
        finish.attributes_json = None if claim is None else dump({CLAIM: claim})
        spans.add(get_default_redactor().span(finish))
    return ExitReport(error=collector.problem)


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


def _environment(job: TrialJob, task: Task, port: int, spans: TrialFileWriter) -> dict[str, str]:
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
        TRIAL_FILE_VARIABLE: spans.location,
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
