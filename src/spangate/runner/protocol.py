"""What the runner and a trial's process tell each other, through files in the trial's folder."""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Final

import msgspec
from msgspec import Struct

from spangate.suite import Suite
from spangate.suite.sections import Fault, FaultKind

_LOG_BYTES: Final = 2**20


class CostCap(Struct, frozen=True):
    dollars: float
    ledger: str  # the file in which all trials note what they spend


class SnapshotOrigin(Struct, frozen=True):
    """Where a snapshot was taken, and those of its folders from which Python imports there."""

    folder: str
    on_path: list[str]  # through PYTHONPATH; relative, as are the next
    installed: list[str]

    def import_paths(self, workspace: Path) -> list[str]:
        """The workspace's copies of those folders."""
        return [str(workspace / root) for root in (*self.on_path, *self.installed)]

    def environment(self, workspace: Path) -> dict[str, str]:
        """What to set so that a check imports the workspace's code, and not the original."""
        originals = {Path(self.folder, root) for root in self.on_path}
        paths = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        others = [path for path in paths if Path(path).resolve() not in originals]
        own = self.import_paths(workspace)
        return {"PYTHONPATH": os.pathsep.join([*own, *others])} if own else {}


class TrialJob(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One trial. It runs an `agent`, a `command` or, afterwards, a `check`."""

    agent: str | None = None
    command: str | None = None
    check: str | None = None
    answer: str | None = None  # the agent's, for a check
    load_only: bool = False  # see that the check can be called, and tell its source
    check_digests: dict[str, str] = {}  # of the check's modules, before any agent ran
    changed: list[bytes] = []  # the files that the agent changed, for a check

    home: str  # where the command was started, and modules are found
    suite: Suite  # with this trial's case as its `defaults`
    trial: int
    seed: int
    run_id: str
    root_id: str
    enforce: bool = True
    has_import_hook: bool = False  # with --against-in
    needs_tools: str | None = None  # the feature that was asked for and takes wrapped tools
    fault: FaultKind | None = None
    recording: str | None = None
    origin: SnapshotOrigin | None = None  # of the snapshot, if the case has checks
    clock: float | None = None
    cap: CostCap | None = None

    @property
    def traceparent(self) -> str:
        return f"00-{self.run_id}-{self.root_id}-01"

    @property
    def listed_faults(self) -> tuple[Fault, ...]:
        return self.suite.defaults.faults


class ExitReport(Struct, frozen=True, omit_defaults=True):
    """Written last, so that a process that leaves none has not come to its end."""

    refusal: str | None = None  # the user's mistake, with which no trial can run
    error: str | None = None  # why the trial failed, where no exception of the agent's says so
    unreplayable: bool = False
    capped: bool = False  # --max-cost cut it short, so it says nothing about the agent
    cause: str | None = None  # the exception from which the agent's own was raised
    passed: bool | None = None  # a check's verdict
    source: str = ""  # a check's, if it was only loaded


class TrialFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.workspace = root / "workspace"
        self.job = root / "job"
        self.spans = root / "spans"
        self.ending = root / "ending"
        self.log = root / "log"

    def assign(self, job: TrialJob) -> None:
        self.job.write_bytes(msgspec.json.encode(job))
        self.ending.write_bytes(b"")

    def read_job(self) -> TrialJob:
        return _decode_job(self.job.read_bytes())

    def read_ending(self) -> ExitReport | None:
        with suppress(OSError, msgspec.DecodeError):
            return _decode_ending(self.ending.read_bytes())
        return None

    def read_log(self) -> str:
        """The end of what the last process printed, not yet redacted."""
        with suppress(OSError), self.log.open("rb") as file:
            if file.seek(max(file.seek(0, 2) - _LOG_BYTES, 0)):
                file.readline()  # half a line may hold half a secret, which nothing would know
            return file.read().decode(errors="replace").strip()
        return ""


_decode_job: Final = msgspec.json.Decoder(TrialJob).decode
_decode_ending: Final = msgspec.json.Decoder(ExitReport).decode


# MERGED What all trials have spent so far, in a file that their processes share.


class CostLedger:
    """Each line is an attempt's id and its total so far, so the last line for an id counts."""

    def __init__(self, file: str | Path) -> None:
        self._file = Path(file)
        self._totals: dict[bytes, float] = {}
        self._offset = 0
        self._lock = threading.Lock()

    def note(self, attempt: str, dollars: float) -> None:
        with self._file.open("ab", buffering=0) as file:
            file.write(f"{attempt} {dollars!r}\n".encode())

    def total(self) -> float:
        with self._lock, self._file.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                attempt, dollars = line.split()
                self._totals[attempt] = float(dollars)
                self._offset += len(line)
            return round(sum(self._totals.values()), 9)
