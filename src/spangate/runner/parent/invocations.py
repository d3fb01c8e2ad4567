"""What a store keeps of each `spangate run`, so that an interrupted one can be finished."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from spangate.errors import InputError
from spangate.file_locks import hold_lock
from spangate.files import write_atomically
from spangate.redaction import get_default_redactor
from spangate.runner.parent.plan import RunPlan, digest
from spangate.store import Store
from spangate.suite import Suite
from spangate.trajectory import Run


class _Saved(Struct, frozen=True):
    plan: RunPlan  # with a digest for its command, which may hold a secret
    suite: str
    inputs: dict[str, str]  # a digest of each module of the agents' and each snapshot
    started_ns: int
    finished: bool = False


class Invocation:
    def __init__(self, store: Store, name: str, plan: RunPlan) -> None:
        self.store, self.id, self.plan = store, name, plan
        self._file = _folder(store) / f"{name}.json"
        self.ledger = self._file.with_suffix(".spent")

    @classmethod
    def begin(cls, store: Store, plan: RunPlan) -> Invocation:
        return cls(store, f"{time.strftime('%Y%m%d')}-r{os.urandom(4).hex()}", plan)

    @classmethod
    def resume(cls, store: Store, suite: Suite, given: Mapping[str, Any]) -> Invocation:
        """The latest, unfinished if any is, that fits the options given. It supplies the rest."""
        wanted = {**given, "command": _hidden(given.get("command"))}
        wanted.pop("max_cost", None)  # a stop at the cap is resumed with a higher one
        saved = {file: _read(file) for file in _folder(store).glob("*.json")}
        differences = []
        for file in sorted(saved, key=lambda file: (saved[file].finished, -saved[file].started_ns)):
            plan = saved[file].plan
            differing = [f"--{key}" for key, value in wanted.items() if asdict(plan)[key] != value]
            differing += ["the suite"] * (saved[file].suite != suite.fingerprint)
            if not differing:
                return cls(store, file.stem, replace(plan, **given))
            differences.append(differing)
        why = f": the latest differs in {' and '.join(differences[0])}" if differences else ""
        raise InputError(
            f"there is no such invocation to resume{why}",
            file=str(store),
            remedy="Repeat its command with --resume, or leave that out to start anew",
        )

    @contextmanager
    def held(self) -> Iterator[None]:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with hold_lock(self._file.with_suffix(".lock"), wait=False) as ours:
            if not ours:
                raise InputError(f"the invocation {self.id} is still running", file=str(self.store))
            yield

    def save(self, suite: Suite, inputs: Mapping[str, str]) -> None:
        """Refuses to go on with other code or other snapshots than it began with."""
        inputs = {get_default_redactor().case_id(name): value for name, value in inputs.items()}
        earlier = _read(self._file).inputs if self._file.exists() else inputs
        if changed := [name for name in inputs | earlier if earlier.get(name) != inputs.get(name)]:
            raise InputError(
                f"{changed[0]} has changed since the invocation {self.id} began",
                remedy="Leave out --resume, so that two versions' trials are not mixed",
            )
        plan = replace(self.plan, command=_hidden(self.plan.command))
        self._write(_Saved(plan, suite.fingerprint, inputs, time.time_ns()))

    def finish(self) -> None:
        self._write(replace(_read(self._file), finished=True))

    def _write(self, saved: _Saved) -> None:
        write_atomically(self._file, msgspec.json.encode(saved))

    def run_id(self, side: str, case_id: str, trial: int) -> str:
        return digest(self.id, side, case_id, trial)

    def stored(self, run_ids: list[str]) -> dict[str, Run]:
        """Those of these runs that are stored. One that a kill tore in two is erased."""
        from spangate.sources.runs import RunLookup

        wanted = set(run_ids)
        runs = {r.run_id: r for r in RunLookup(self.store).runs(run_ids) if r.run_id in wanted}
        if torn := [name for name, run in runs.items() if run.spans[0].kind != "run"]:
            from spangate.sources.erasure import plan_erasure
            from spangate.store.retention import prune

            prune(
                self.store, summary_days=None, full_days=None, erase=plan_erasure(self.store, torn)
            )
        return {name: run for name, run in runs.items() if name not in torn}


def _read(file: Path) -> _Saved:
    return msgspec.json.decode(file.read_bytes(), type=_Saved)


def _folder(store: Store) -> Path:
    return store.folder.workspace / "invocations"


def _hidden(command: str | None) -> str | None:
    return command and get_default_redactor().digest(msgspec.json.encode(command).decode())
