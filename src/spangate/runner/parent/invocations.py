"""What a store keeps about each `spangate run`, so that `--resume` can finish it."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from spangate.errors import InputError
from spangate.file_locks import hold_lock
from spangate.files import write_atomically
from spangate.gating.adaptive import TrialRequest
from spangate.jsonutil import dump
from spangate.redaction import get_default_redactor
from spangate.runner.parent.plan import RunPlan
from spangate.runner.project_modules import digest_values
from spangate.sources.lookup import RunLookup
from spangate.store import Store
from spangate.suite import Suite
from spangate.trajectory import Run

_HIDDEN: Final = "_digest"  # the only name in a stored `vary` that held a secret


class InvocationFile(Struct, frozen=True):
    """The content of `invocations/ID.json`. Later releases must be able to read it."""

    plan: RunPlan  # with a digest in place of its command, which may hold a secret
    suite: str  # its fingerprint
    inputs: dict[str, str]  # a digest of each snapshot, and of each module of the agents
    started_ns: int
    finished: bool = False
    drifted: bool = False  # its fresh round differed from the stored baseline
    suite_file: str | None = None  # from the folder in which it ran

    @property
    def hides_vary(self) -> bool:
        """Whether a digest stands in for the values of `--vary`, as one of them was a secret."""
        return _HIDDEN in self.plan.vary


class Invocation:
    """One `spangate run`, with all of its resumptions."""

    def __init__(self, store: Store, name: str, plan: RunPlan, *, is_resumed: bool = False) -> None:
        self.store, self.id, self.plan, self.is_resumed = store, name, plan, is_resumed
        self._file = _get_folder(store) / f"{name}.json"
        self.ledger_file = self._file.with_suffix(".spent")
        self.started_ns = _read(self._file).started_ns if is_resumed else time.time_ns()

    @classmethod
    def begin(cls, store: Store, plan: RunPlan) -> Invocation:
        """Return a new invocation. Nothing is written until `save`."""
        return cls(store, f"{time.strftime('%Y%m%d')}-r{os.urandom(4).hex()}", plan)

    @classmethod
    def resume(cls, store: Store, suite: Suite, options: Mapping[str, Any]) -> Invocation:
        """Return the latest invocation that had these options, preferring an unfinished one.

        Its plan supplies the options that are not given.
        """
        wanted = {**options, "command": _digest_command(options.get("command"))}
        wanted.pop("max_cost", None)  # one that stopped at the cap is resumed with a higher one
        wanted.pop("import_path", None)
        if "vary" in options:
            wanted["vary"] = _hide_secrets(options["vary"])
        saved = {file: _read(file) for file in _get_folder(store).glob("*.json")}
        differences = []
        for file in sorted(saved, key=lambda file: (saved[file].finished, -saved[file].started_ns)):
            plan = saved[file].plan
            differing = [f"--{key}" for key, value in wanted.items() if asdict(plan)[key] != value]
            if "vary" not in options and saved[file].hides_vary:
                differing.append("--vary")
            if saved[file].suite != suite.fingerprint:
                differing.append("the suite")
            if not differing:
                # The stored order of the names decides the labels, however they are given now.
                if not saved[file].hides_vary:
                    options = {**options, "vary": plan.vary}
                return cls(
                    store, file.stem, RunPlan(**{**asdict(plan), **options}), is_resumed=True
                )
            differences.append(differing)
        why = f": the latest differs in {' and '.join(differences[0])}" if differences else ""
        raise InputError(
            f"there is no such invocation to resume{why}",
            file=str(store),
            remedy="Repeat its command with --resume, or leave that out to start a new one",
        )

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other processes from resuming this invocation while it runs."""
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with hold_lock(self._file.with_suffix(".lock"), wait=False) as is_ours:
            if not is_ours:
                raise InputError(f"the invocation {self.id} is still running", file=str(self.store))
            yield

    def save(self, suite: Suite, inputs: Mapping[str, str]) -> None:
        """Write the plan and the digests of its inputs. Raise if those differ from last time."""
        inputs = {get_default_redactor().case_id(name): value for name, value in inputs.items()}
        earlier = _read(self._file).inputs if self._file.exists() else inputs
        if changed := [name for name in inputs | earlier if earlier.get(name) != inputs.get(name)]:
            raise InputError(
                f"{changed[0]} has changed since the invocation {self.id} began",
                remedy="Leave out --resume, so that two versions' trials are not mixed",
            )
        command, vary = _digest_command(self.plan.command), _hide_secrets(self.plan.vary)
        plan = replace(self.plan, command=command, vary=vary, import_path=())
        file = get_default_redactor().text(os.path.relpath(suite.files[0])) if suite.files else None
        self._write(
            InvocationFile(plan, suite.fingerprint, inputs, self.started_ns, suite_file=file)
        )

    def mark_finished(self) -> None:
        """Record that no trial is left to run."""
        self._write(replace(_read(self._file), finished=True))

    def mark_drifted(self) -> None:
        """Record that the trials from before this invocation no longer show how an agent does."""
        self._write(replace(_read(self._file), drifted=True))

    def find_last_drift(self) -> int:
        """Return when the latest earlier invocation began that was marked as drifted, or 0."""
        saved = map(_read, _get_folder(self.store).glob("*.json"))
        times = (each.started_ns for each in saved if each.drifted)
        return max((each for each in times if each < self.started_ns), default=0)

    def derive_run_id(self, request: TrialRequest) -> str:
        """Return a trial's run id, by which a resumption finds it in the store."""
        variant = [request.variant] if request.variant else []  # older stores' ids have none
        return digest_values(self.id, request.side, request.case_id, request.trial, *variant)

    def load_finished_runs(self, run_ids: list[str]) -> dict[str, Run]:
        """Return those of these runs that are stored, by id, and erase any that is half written."""
        if not self.is_resumed:
            return {}
        wanted, found = set(run_ids), RunLookup(self.store).find_runs(run_ids)
        runs = {run.run_id: run for run in found if run.run_id in wanted}
        if rootless := [run_id for run_id, run in runs.items() if run.spans[0].kind != "run"]:
            # These import pyarrow, which a mistyped command should not have to wait for.
            from spangate.sources.erasure_plan import plan_erasure
            from spangate.store.retention import prune

            erasure = plan_erasure(self.store, rootless)
            prune(self.store, summary_days=None, full_days=None, erase=erasure)
        return {run_id: run for run_id, run in runs.items() if run_id not in rootless}

    def _write(self, content: InvocationFile) -> None:
        write_atomically(self._file, msgspec.json.encode(content))


def count_invocations(store: Store) -> int:
    """Return how many invocations have begun in a store."""
    return len(list(_get_folder(store).glob("*.json")))


def find_invocation_file(store: Store, invocation_id: str | None) -> InvocationFile | None:
    """Return what a store keeps about an invocation, if it knows one with this id."""
    files = (file for file in _get_folder(store).glob("*.json") if file.stem == invocation_id)
    return next(map(_read, files), None)


def _read(file: Path) -> InvocationFile:
    return msgspec.json.decode(file.read_bytes(), type=InvocationFile)


def _get_folder(store: Store) -> Path:
    return store.folder.work_dir / "invocations"


def _hide_secrets(vary: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Return the values of `--vary` or, if there is a secret among them, only their digest."""
    redactor, text = get_default_redactor(), dump(vary)
    return vary if redactor.text(text) == text else {_HIDDEN: [redactor.digest(text)]}


def _digest_command(command: str | None) -> str | None:
    return command and get_default_redactor().digest(msgspec.json.encode(command).decode())
