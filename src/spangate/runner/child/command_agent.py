"""Runs a `--command`: an agent in any language, which sends its spans to us over OTLP/HTTP."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from tempfile import TemporaryFile
from time import time_ns
from typing import Any, Final

import msgspec

from spangate.dialects import normalize_and_redact
from spangate.dialects.spangate_attributes import NATIVE_DIALECT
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
from spangate.runner.child.ask import ask_user
from spangate.runner.child.user_function import build_task
from spangate.runner.project_modules import SCRIPT_SUFFIXES
from spangate.runner.protocol import (
    ExitFunction,
    ExitReport,
    TrialFolder,
    TrialJob,
    describe_exit,
    exempt_loopback,
)
from spangate.store.journal_format import read_journal
from spangate.stored_names import CLAIM, COMMAND_PROCESS
from spangate.tracing import state
from spangate.tracing.output.store_writer import TRIAL_FILE_VARIABLE, TrialFileWriter
from spangate.trajectory import Span

MAX_ANSWER_BYTES: Final = 64 * 2**20

_ASK_PATH: Final = "/ask"
_TASK_KEYS: Final = (
    "id",
    "goal",
    "input",
    "params",
    "trial",
    "seed",
    "workspace",
    "tools",
    "budget",
)
_PLAIN_WORD: Final = re.compile(r"(?<!\S)[\w./-]+(?!\S)")


def run_command(job: TrialJob, folder: TrialFolder, exit_with: ExitFunction) -> ExitReport:
    """Run the job's command in the workspace. What it prints is its answer."""
    writer = TrialFileWriter(str(folder.spans))

    def add_step(span: Span) -> None:
        span.trace_id, span.span_id, span.parent_id = job.run_id, state.new_id(8), job.root_id
        span.start_ns = span.end_ns = time_ns()
        span.process = COMMAND_PROCESS
        writer.add(get_default_redactor().span(span))

    server = CommandServer(writer, partial(ask_user, job, folder, add_step, exit_with))
    with TemporaryFile() as stdout:  # a pipe would stay open while any child of the command lives
        code = subprocess.call(
            _resolve_program_paths(job.command or "", Path(job.home), folder.workspace),
            shell=True,
            cwd=folder.workspace,
            env=_build_environment(job, folder, server.server_address[1]),
            stdout=stdout,
        )
        stdout.seek(0)
        printed = stdout.read(MAX_ANSWER_BYTES).decode(errors="replace").strip()
    if code:
        return ExitReport(error=f"the command {describe_exit(code)}")
    answer, claim = _parse_answer(printed)
    spans, _ = read_journal(folder.spans, skip_damage=True)
    if (answer or claim is not None) and not any(span.kind == "finish" for span in spans):
        finish = Span("", "", kind="finish", name="finish", dialect=NATIVE_DIALECT)
        finish.output_json = dump(answer) if answer else None
        finish.attributes_json = None if claim is None else dump({CLAIM: claim})
        add_step(finish)
    return ExitReport(error=server.error)


def _parse_answer(printed: str) -> tuple[Json, bool | None]:
    """Return the answer and the claim: all output, or a last line with `answer` and `success`."""
    try:
        last = msgspec.json.decode(printed.rpartition("\n")[2], type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return printed, None
    if not last or not last.keys() <= {"answer", "success"}:
        return printed, None
    return last.get("answer"), last["success"] if isinstance(last.get("success"), bool) else None


def _resolve_program_paths(command: str, home: Path, workspace: Path) -> str:
    """Make the program's and the script's paths absolute, if they lie where the user typed them."""

    def resolve(word: re.Match[str]) -> str:
        name = word[0]
        is_code = "/" in name if word.start() == 0 else name.endswith(SCRIPT_SUFFIXES)
        if not is_code or (workspace / name).exists() or not (home / name).is_file():
            return name
        return f'"{home / name}"' if sys.platform == "win32" else shlex.quote(str(home / name))

    # Only those two words, so that an output file never resolves to one of the user's files.
    words = list(_PLAIN_WORD.finditer(re.split(r"[<>|;&'\"]", command)[0]))
    script = next((word for word in words if word[0].endswith(SCRIPT_SUFFIXES)), None)
    for word in reversed([each for each in words if each.start() == 0 or each is script]):
        command = command[: word.start()] + resolve(word) + command[word.end() :]
    return command


def _build_environment(job: TrialJob, folder: TrialFolder, port: int) -> dict[str, str]:
    task, workspace = build_task(job, folder), str(folder.workspace)
    task_json = dump({key: getattr(task, key) for key in _TASK_KEYS} | {"workspace": workspace})
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("OTEL_EXPORTER_OTLP_")}
    return {
        **inherited,
        **({} if job.clock is None else {"SPANGATE_CLOCK": f"{job.clock:.0f}"}),
        "SPANGATE_TASK": task_json,
        "SPANGATE_CASE_ID": task.id,
        "SPANGATE_GOAL": task.goal,
        "SPANGATE_INPUT": dump(task.input),
        "SPANGATE_PARAMS": dump(task.params),
        "SPANGATE_TRIAL": str(task.trial),
        "SPANGATE_SEED": str(task.seed),
        "SPANGATE_WORKSPACE": workspace,
        "SPANGATE_ASK_URL": f"http://127.0.0.1:{port}{_ASK_PATH}",
        "SPANGATE_HOME": job.home,
        TRIAL_FILE_VARIABLE: str(folder.spans),
        "PWD": workspace,
        "TRACEPARENT": job.traceparent,
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_TRACES_EXPORTER": "otlp",
        "OTEL_TRACES_SAMPLER": "always_on",  # a call that is sampled out cannot be graded
        "OTEL_SDK_DISABLED": "false",
        **exempt_loopback(inherited),
    }


class CommandServer(ThreadingTCPServer):
    """Takes a command's spans and its messages to the user, on a loopback port.

    It is a thread of the trial's process, so it ends with the trial and is inside its sandbox.
    """

    daemon_threads = True

    def __init__(self, writer: TrialFileWriter, ask: Callable[[str], str | None]) -> None:
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.writer, self.ask = writer, ask
        self.error: str | None = None  # fails the trial, which might pass without the lost spans
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _RequestHandler(BaseHTTPRequestHandler):
    server: CommandServer

    def do_POST(self) -> None:
        if self.path == _ASK_PATH:
            self._handle_message()
        else:
            self._handle_export()

    def log_message(self, *_: Any) -> None:
        pass

    def _handle_message(self) -> None:
        try:
            reply = self.server.ask(self._read_body().decode(errors="replace"))
            status = HTTPStatus.NO_CONTENT if reply is None else HTTPStatus.OK
        except RequestError as error:
            reply = self.server.error = f"the command sent a message that cannot be read: {error}"
            status = error.status
        self._respond(status, "text/plain; charset=utf-8", (reply or "").encode())

    def _handle_export(self) -> None:
        media_type = parse_media_type(self.headers.get("Content-Type", "")) or PROTOBUF
        try:
            self._store_spans(self._read_body())
            status, reply = HTTPStatus.OK, encode_success("traces", media_type)
        except RequestError as error:
            self.server.error = f"the command sent OTLP that cannot be read: {error}"
            status, reply = error.status, encode_failure(error, media_type)
        self._respond(status, media_type, reply)

    def _respond(self, status: int, media_type: str, reply: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def _store_spans(self, body: bytes) -> None:
        if self.path.endswith("/metrics"):
            return
        batch = decode_request(
            "logs" if self.path.endswith("/logs") else "traces",
            body,
            self.headers.get("Content-Type", ""),
            self.headers.get("Content-Encoding", ""),
        )
        for span in normalize_and_redact(batch.records, get_default_redactor()):
            self.server.writer.add(span)
        if batch.rejected:
            raise RequestError(HTTPStatus.BAD_REQUEST, batch.reason)

    def _read_body(self) -> bytes:
        body = bytearray()
        try:
            for size in self._read_chunk_sizes():
                check_body_size(len(body) + size)
                body += self.rfile.read(max(size, 0))
        except ValueError:
            raise RequestError(HTTPStatus.BAD_REQUEST, "its length is not a number") from None
        return bytes(body)

    def _read_chunk_sizes(self) -> Iterator[int]:
        """Yield the size of each part of the body. Node sends chunks, which we must decode."""
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            yield int(self.headers.get("Content-Length", 0))
            return
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            yield size
            self.rfile.readline()
        self.rfile.readline()
