"""What the runner and a trial's process tell each other. Nearly all of it passes through files."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, Literal, NoReturn, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from spangate.analysis.evaluations import ScoreResult
from spangate.store import journal_format
from spangate.stored_names import ErrorCode
from spangate.suite import Case, FaultKind, Suite
from spangate.trajectory import Span

MAX_LOG_BYTES: Final = 2**20
REPLAYED_KINDS: Final = ("tool", "approval", "retrieval")
IMPORT_PATH_VARIABLE: Final = "SPANGATE_IMPORT_PATH"  # the `sys.path` for an agent, if not empty


class CostCap(Struct, frozen=True):
    """The limit that `--max-cost` sets for all trials together."""

    dollars: float
    ledger: str  # the file of the `CostLedger`


class ProxyAccess(Struct, frozen=True):
    """How a trial's process reaches its session of the model proxy."""

    environment: dict[str, str]  # the providers' URL variables, and NO_PROXY
    port: int
    settings_path: str  # where it posts its `AgentSettings`
    source: str  # the loopback address that tells its connections from those of other forks
    unix_socket: str | None = None  # in the sandbox, where the port is out of reach


class AgentSettings(Struct, frozen=True):
    """What the proxy has to know from the agent's process: mostly, how that redacts."""

    patterns: tuple[tuple[str, str], ...] = ()
    exempt: frozenset[str] = frozenset()
    secrets: frozenset[str] = frozenset()  # of its environment, which a `.env` file may add to
    tier: Literal["meta", "summary", "full"] = "full"
    asks_approval: bool = False


class Pairing(Struct, frozen=True):
    """What a trial gets from another: a candidate's from the baseline's, a re-run from its run."""

    is_baseline: bool = False
    recording: bytes | None = None  # the other's, encrypted
    folder: str | None = None  # the name of the baseline's, if its replies suit no other
    keeps_pace: bool = False  # each reply takes as long as it did
    kept_replies: int | None = None  # in a re-run: it gets so many, whatever it asks


class SnapshotOrigin(Struct, frozen=True):
    """The folder that a snapshot was copied from, and the subfolders that Python imports from."""

    folder: str
    on_path: list[str]  # subfolders that are on PYTHONPATH, relative to `folder`
    installed: list[str]  # subfolders that an installed package points to, relative too

    def import_paths(self, workspace: Path) -> list[str]:
        """Return the workspace's copies of those subfolders."""
        return [str(workspace / root) for root in (*self.on_path, *self.installed)]

    def environment(self, workspace: Path) -> dict[str, str]:
        """Return the variables that make a check import the workspace's code, not the original."""
        originals = {Path(self.folder, root) for root in self.on_path}
        paths = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        others = [path for path in paths if Path(path).resolve() not in originals]
        own = self.import_paths(workspace)
        return {"PYTHONPATH": os.pathsep.join([*own, *others])} if own else {}


class CheckJob(Struct, frozen=True, omit_defaults=True):
    """A call of one `python` check, or of a score that takes the workspace."""

    reference: str  # MODULE:FUNCTION
    score: str | None = None  # its name, if it is a score
    load_only: bool = False  # only see that it can be called, and report its source
    answer: str | None = None  # the agent's
    takes_run: bool = False  # so the folder has the trace so far
    digests: dict[str, str] = {}  # of the check's modules, before any agent ran
    changed_files: list[bytes] = []  # by the agent; bytes, as a name may not be valid UTF-8


class TrialJob(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The work of one process: an `agent`, a `command` or, after either of them, a `check`."""

    agent: str | None = None
    command: str | None = None
    check: CheckJob | None = None

    home: str  # the folder in which the agent's module or script is found
    suite: Suite  # with this trial's case as its `defaults`
    params: dict[str, Any] = {}  # from --vary
    trial: int = 0
    seed: int = 0
    run_id: str = ""
    root_id: str = ""  # of the root span; unlike the run id, it is new for each attempt
    enforce: bool = True
    has_user: bool = False  # someone answers `task.ask`
    has_import_hook: bool = False  # with --against-in
    tool_feature: str | None = None  # a requested feature that needs tools in `@spangate.tool`
    fault: FaultKind | None = None  # from --faults; the case may list more
    recording: str | None = None  # a file with the `RecordedCall`s to replay
    origin: SnapshotOrigin | None = None  # if the case has a snapshot and checks
    clock: float | None = None  # the frozen time, in Unix seconds
    cost_cap: CostCap | None = None
    proxy: ProxyAccess | None = None
    model_recordings: tuple[str, ...] = ()  # files in the scratch folder, the best match first
    pairing: Pairing | None = None

    @property
    def case(self) -> Case:
        """The case that this trial attempts."""
        return self.suite.defaults

    def hide_from_agent(self) -> TrialJob:
        """Return the job without what only checks, scores and the user may know."""
        suite = narrow_for_agent(self.suite, self.case)
        return replace(self, suite=suite, has_user=bool(self.case.user), pairing=None)

    @property
    def traceparent(self) -> str:
        """The W3C header that puts the agent's spans under this trial's root span."""
        return f"00-{self.run_id}-{self.root_id}-01"


class ExitReport(Struct, frozen=True, omit_defaults=True):
    """How a job ended. It is written last, so a process that leaves none has died."""

    input_error: str | None = None  # a mistake of the user's, which stops the whole command
    error: str | None = None  # why the job failed, unless an exception on its run says so
    replay_failed: bool = False
    hit_cost_cap: bool = False  # --max-cost stopped it, so it says nothing about the agent
    cause: str | None = None  # the exception from which the agent's own was raised
    read_params: list[str] | None = None  # the names of `--vary` that a Python agent looked at
    wraps_tools: bool = False  # so a Python agent's calls would have been seen
    passed: bool | None = None  # a check's verdict
    source: str = ""  # a check's source code, if it was only loaded
    takes_run: bool = False  # and whether it asks for the run
    score: ScoreResult | None = None


# Ends a trial's process with a report. Unlike an exception, the agent cannot catch that.
ExitFunction: TypeAlias = Callable[[ExitReport], NoReturn]


class RecordedError(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The exception that a recorded call raised."""

    message: str = ""
    code: ErrorCode | None = None
    type: str | None = None


class RecordedCall(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One redacted call. A recording is a JSON list of these, which users keep and may edit."""

    tool: str
    args: Any = {}
    result: Any = None
    raises: RecordedError | None = None
    kind: str = "tool"
    lost: bool = False  # its payload was pruned, cut or never captured
    any_args: bool = False  # it also answers the calls of its tool that were not recorded


class TrialFolder:
    """A trial's temporary folder: the workspace, and the files that pass to and from the runner."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.workspace = root / "workspace"
        self.job = root / "job"
        self.spans = root / "spans"
        self.exit_report = root / "exit-report"
        self.log = root / "log"

    @property
    def messages(self) -> Path:
        """The file of what the agent says to the user."""
        return self.root / "messages"

    @property
    def replies(self) -> Path:
        """The file of what the user says to the agent."""
        return self.root / "replies"

    @property
    def trace(self) -> Path:
        """The file of the trial's spans so far, for a check or a score that takes the run."""
        return self.root / "trace"

    @property
    def data(self) -> Path:
        """The file of the case's `data`, for a check's command."""
        return self.root / "data.json"

    def write_trace(self, spans: Iterable[Span]) -> None:
        """Give the next process the trial's spans so far."""
        self.trace.write_bytes(journal_format.HEADER + journal_format.encode_spans(spans))

    def write_job(self, job: TrialJob) -> None:
        """Give the next process its job, and clear the last one's report."""
        self.job.write_bytes(msgspec.json.encode(job))
        self.exit_report.write_bytes(b"")

    def read_job(self) -> TrialJob:
        """Return the job that the runner wrote."""
        return _decode_job(self.job.read_bytes())

    def write_exit_report(self, report: ExitReport) -> None:
        """Tell the runner how the job ended."""
        self.exit_report.write_bytes(msgspec.json.encode(report))

    def read_exit_report(self) -> ExitReport | None:
        """Return the last process's report, or None if it died without one."""
        with suppress(OSError, msgspec.DecodeError):
            return _decode_exit_report(self.exit_report.read_bytes())
        return None

    def write_extra_time(self, seconds: float) -> None:
        """Extend the running process's time limit, by the time that it waits for the user."""
        draft = self.root / "extra-time.new"
        draft.write_text(repr(seconds))
        draft.replace(self.root / "extra-time")

    def read_extra_time(self) -> float:
        """Return the seconds by which the time limit is extended."""
        with suppress(OSError, ValueError):
            return float((self.root / "extra-time").read_text())
        return 0

    def request_stop(self) -> None:
        """Have the launcher end the running process, as if its time were up."""
        (self.root / "stop").touch()

    def is_stop_requested(self) -> bool:
        """Return whether `request_stop` has been called."""
        return (self.root / "stop").exists()

    def read_log(self) -> str:
        """Return the end of what the last process printed. It is not redacted."""
        with suppress(OSError), self.log.open("rb") as file:
            if file.seek(max(file.seek(0, os.SEEK_END) - MAX_LOG_BYTES, 0)):
                file.readline()  # half a line may hold half a secret, which no detector would find
            return file.read().decode(errors="replace").strip()
        return ""


class CostLedger:
    """What all trials have spent so far, in a file that their processes append to.

    Each line has an attempt's id and its total so far, so the last line with an id counts.
    """

    def __init__(self, file: str | Path) -> None:
        self._file = Path(file)
        self._totals: dict[bytes, float] = {}
        self._offset = 0
        self._lock = threading.Lock()

    def record(self, attempt_id: str, dollars: float) -> None:
        """Set an attempt's total."""
        with self._file.open("ab", buffering=0) as file:
            file.write(f"{attempt_id} {dollars!r}\n".encode())

    def read_total(self) -> float:
        """Return the dollars that all attempts have spent."""
        with self._lock, self._file.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):  # it is still being written
                    break
                attempt_id, dollars = line.split()
                self._totals[attempt_id] = float(dollars)
                self._offset += len(line)
            return round(sum(self._totals.values()), 9)


def narrow_for_agent(suite: Suite, case: Case) -> Suite:
    """Return what an agent's process may know of the suite, with this case as its `defaults`."""
    case = replace(case, data={}, user=None)
    return replace(suite, cases=(), defaults=case, checks={}, scores={}, judge=None, files=())


def exempt_loopback(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that keep requests to 127.0.0.1 away from the user's HTTP proxy."""
    hosts = environment.get("no_proxy") or environment.get("NO_PROXY") or ""
    if hosts.strip() != "*" and "127.0.0.1" not in hosts.split(","):
        hosts = f"127.0.0.1,{hosts}".rstrip(",")
    return {"no_proxy": hosts, "NO_PROXY": hosts}


def describe_exit(code: int) -> str:
    """Say how a process ended, as the rest of a sentence: "exited with code 1"."""
    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


_decode_job: Final = msgspec.json.Decoder(TrialJob).decode
_decode_exit_report: Final = msgspec.json.Decoder(ExitReport).decode
