"""Prepares what an invocation's trials need, so that a mistake shows before the first one runs."""

from __future__ import annotations

import filecmp
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Final, NamedTuple

import msgspec
from msgspec.structs import replace

from spangate.errors import InputError
from spangate.gating.adaptive import TrialRequest
from spangate.gating.trials import build_fingerprint_labels
from spangate.jsonutil import Json, dump
from spangate.parallel.ray_cluster import RayPool
from spangate.runner import workspace
from spangate.runner.parent.initial_snapshots import Snapshot, take_snapshot
from spangate.runner.parent.invocations import Invocation
from spangate.runner.parent.ray_executor import RayExecutor, start_ray_executors
from spangate.runner.parent.trial_executor import (
    TrialExecutor,
    TrialLabels,
    TrialOutput,
    make_scratch_folder,
    start_executors,
)
from spangate.runner.project_modules import digest_command_files, digest_modules, digest_values
from spangate.runner.protocol import CostCap, Pairing, TrialJob
from spangate.runner.recordings import find_recordings
from spangate.suite import Suite
from spangate.suite.fault_schedule import MODEL_FAULTS
from spangate.tracing import state

if TYPE_CHECKING:
    from spangate.runner.parent.model_recordings import ModelRecordings
    from spangate.runner.parent.trial_proxy import ProxySetup

MAX_COMMAND_TASK_BYTES: Final = 128_000  # Linux allows a variable 131,072


class PreparedTrial(NamedTuple):
    """One attempt at a trial, ready for any thread to run."""

    executor: TrialExecutor | RayExecutor
    job: TrialJob
    snapshot: Path | None
    labels: TrialLabels

    def run(self) -> TrialOutput:
        """Run the attempt to its end."""
        return self.executor.run(self.job, self.snapshot, self.labels)


class TrialFactory:
    """Holds the snapshots, recordings and executors of an invocation, and makes its trials."""

    def __init__(self, suite: Suite, invocation: Invocation, cleanup: ExitStack) -> None:
        self._suite, self._invocation, self._cleanup = suite, invocation, cleanup
        self._plan = plan = invocation.plan
        cases = plan.select_cases(suite)
        self.cases = {case.id: case for case in cases}
        self._case_indexes = {case.id: index for index, case in enumerate(cases)}
        self._fingerprints = build_fingerprint_labels(suite, cases)
        self._validate_cases()
        self._project_folders = {side: plan.find_home(side) for side in plan.agents}
        self._has_two_checkouts = plan.has_two_checkouts
        self._scratch = make_scratch_folder(cleanup)
        self._snapshots = snapshots = self._take_snapshots()
        checked = {case.initial_snapshot for case in cases if case.acceptance or suite.scores}
        self._snapshot_origins = {
            n: each.find_origin() for n, each in snapshots.items() if n in checked
        }
        scoped = {case.initial_snapshot for case in cases if case.scope is not None}
        self._linked_files = {n: s.stat_linked_files() for n, s in snapshots.items() if n in scoped}
        self._recordings = self._write_recordings()
        self._proxy_setup, self._model_recordings = self._prepare_proxy()
        self.has_equal_checkouts = self._are_checkouts_equal()
        self._check_digests = self._digest_checks()
        self._executors: Mapping[str, TrialExecutor | RayExecutor] = {}

    def start(self, slots: int, keeps_output: bool, cluster: RayPool | None) -> None:
        """Start the executors, and save the invocation now that its agents have loaded."""
        suite, plan, scratch = self._suite, self._plan, self._scratch
        if cluster:
            self._executors = start_ray_executors(
                cluster, suite, plan, scratch, keeps_output, self._proxy_setup
            )
        else:
            self._executors = start_executors(
                suite, plan, scratch, slots, keeps_output, self._cleanup, self._proxy_setup
            )
        self._invocation.save(suite, self._digest_inputs())

    def stop(self) -> None:
        """End the trials that are running."""
        for executor in self._executors.values():
            executor.close()

    def prepare(
        self, request: TrialRequest, errored_attempts: int, pairing: Pairing | None = None
    ) -> PreparedTrial:
        """Return the next attempt at a trial, after so many that errored."""
        plan, invocation = self._plan, self._invocation
        case, side, number = self.cases[request.case_id], request.side, request.trial
        variant = plan.variants[request.variant]
        cap = None if plan.max_cost is None else CostCap(plan.max_cost, str(invocation.ledger_file))
        job = TrialJob(
            agent=plan.agents[side],
            command=plan.command if side == "candidate" else None,
            home=str(self._project_folders[side]),
            suite=replace(self._suite, cases=(), checks={}, defaults=case),
            trial=number,
            seed=plan.derive_seed(case, number),
            run_id=invocation.derive_run_id(request),
            params=variant.params,
            root_id=state.new_id(8),
            enforce=plan.enforce is not False,
            has_import_hook=self._has_two_checkouts,
            tool_feature=plan.find_tool_feature(case),
            fault=plan.choose_fault(self._case_indexes[case.id], number),
            recording=self._recordings.get(case.id),
            origin=self._snapshot_origins.get(case.initial_snapshot or ""),
            clock=plan.parse_clock(case),
            cost_cap=cap,
            pairing=pairing,
        )
        snapshot = self._snapshots.get(case.initial_snapshot or "")
        faults = dict.fromkeys([job.fault, *(fault.kind for fault in case.faults)])
        labels = {
            "invocation": invocation.id,
            "side": side,
            "varied": variant.label,
            "snapshot": snapshot and f"files-{snapshot.digest}",
            "faults": ",".join(filter(None, faults)),
            "fingerprints": self._fingerprints[case.id],
            "retried": str(errored_attempts) if errored_attempts else None,
            "task_type": case.task_type,
            "difficulty": case.difficulty,
        }
        if self._model_recordings:
            job = replace(job, model_recordings=self._model_recordings.choose(case, number, labels))
        return PreparedTrial(self._executors[side], job, snapshot and snapshot.folder, labels)

    def verify_snapshots(self) -> None:
        """Raise `InputError` if a trial has written to a snapshot, or through its links."""
        for name, snapshot in self._snapshots.items():
            if not snapshot.is_intact():
                raise InputError(
                    f"a trial changed the runner's copy of the snapshot `{name}`, so the runs of "
                    f"the invocation {self._invocation.id} prove nothing",
                    remedy="Keep the agent to its workspace, or run with --sandbox",
                )
        for name, before in self._linked_files.items():
            if changed := before.items() ^ self._snapshots[name].stat_linked_files().items():
                raise InputError(
                    f"{min(changed)[0]} changed outside the workspace, through a link in the "
                    f"snapshot `{name}`. The `scope` cannot see which trial did that, so the runs "
                    f"of the invocation {self._invocation.id} prove nothing",
                    remedy="Check that file. Put a copy in the link's place, or run with --sandbox",
                )

    def find_changed_checks(self) -> list[str]:
        """Return the modules of `python` checks that have changed since the start."""
        now = self._digest_checks()
        return [name for name, digest in self._check_digests.items() if now.get(name) != digest]

    def describe_checks(self) -> Json:
        """Return digests of the files that bear on a verdict, and that the suite only names."""
        folder = Path(self._suite.folder).resolve()
        commands = [check.run for check in self._suite.checks.values() if check.run]
        scripts = [digest_command_files(command, folder) for command in commands]
        replayed = {c: digest_values(Path(f).read_bytes()) for c, f in self._recordings.items()}
        return [self._check_digests, scripts, replayed]

    def _validate_cases(self) -> None:
        plan = self._plan
        for case in self.cases.values():
            plan.parse_clock(case)
            if (
                plan.command
                and len(dump([case.goal, case.input]).encode()) > MAX_COMMAND_TASK_BYTES
            ):
                raise InputError(
                    f"the `goal` and `input` of the case `{case.id}` are over "
                    f"{MAX_COMMAND_TASK_BYTES:,} bytes, too long for a command's environment",
                    remedy="Put the long text in a file of its `initial_snapshot`",
                )
            kinds = (*plan.faults, *(fault.kind for fault in case.faults))
            if not plan.uses_proxy and (needing := set(kinds).intersection(MODEL_FAULTS)):
                raise InputError(f"the fault {min(needing)} needs the proxy", remedy="Add --proxy")
            if plan.command and (feature := plan.find_tool_feature(case)):
                raise InputError(
                    f"{feature} needs tools wrapped in @spangate.tool, and --command has none",
                    remedy="Run the agent with --agent"
                    + ("" if feature == "replay" else ", or add --proxy"),
                )

    def _prepare_proxy(self) -> tuple[ProxySetup | None, ModelRecordings | None]:
        if not self._plan.uses_proxy:
            return None, None
        # Imported here, since they load an HTTP server and a client.
        from spangate.runner.parent.model_recordings import ModelRecordings
        from spangate.runner.parent.trial_proxy import ProxySetup

        setup, source = ProxySetup.read(self._plan), self._plan.replay_model
        cases = list(self.cases.values())
        return setup, ModelRecordings(source, cases, setup.key, self._scratch) if source else None

    def _take_snapshots(self) -> dict[str, Snapshot]:
        names = dict.fromkeys(case.initial_snapshot for case in self.cases.values())
        suite = self._suite
        has_secrets = suite.judge or any(case.data or case.user for case in suite.cases)
        folder, hidden = Path(suite.folder), suite.files if has_secrets else ()
        return {
            name: take_snapshot(name, folder, self._scratch / f"snapshot-{index}", hidden)
            for index, name in enumerate(names)
            if name
        }

    def _write_recordings(self) -> dict[str, str]:
        """Write the calls that each case replays to a file, and return the files by case id."""
        recordings = find_recordings(list(self.cases.values()), self._suite, self._plan.replay)
        files = {}
        for case_id, calls in recordings.items():
            file = self._scratch / f"recording-{self._case_indexes[case_id]}"
            file.write_bytes(msgspec.json.encode(calls))
            files[case_id] = str(file)
        return files

    def _are_checkouts_equal(self) -> bool:
        """Return whether --against-in has the same agent, and no file that differs from ours."""
        plan, agent = self._plan, self._plan.agent or ""
        if not plan.against_in or agent != plan.against:
            return False
        ours, theirs = self._project_folders["candidate"], self._project_folders["baseline"]
        try:
            return all(
                filecmp.cmp(entry.path, ours / name, shallow=False)
                for name, entry in workspace.walk(theirs)
                if entry.is_file() and not workspace.is_cache(name)
            ) and digest_modules(agent, ours) == digest_modules(agent, theirs)
        except OSError:  # the candidate lacks a file
            return False

    def _digest_checks(self) -> dict[str, str]:
        folder, digests = Path(self._suite.folder).resolve(), dict[str, str]()
        for reference in self._plan.list_python_checks(self._suite):
            digests |= digest_modules(reference, folder)
        return digests

    def _digest_inputs(self) -> dict[str, str]:
        """Return digests of what must not change before a `--resume`. Stores keep the keys too."""
        inputs = {f"the snapshot `{name}`": each.digest for name, each in self._snapshots.items()}
        for side, agent in self._plan.agents.items():
            for file, digest in (
                digest_modules(agent, self._project_folders[side]).items() if agent else ()
            ):
                inputs[f"the {side}'s {file}"] = digest
        for file, digest in digest_command_files(self._plan.command or "", Path.cwd()).items():
            inputs[f"the command's {file}"] = digest
        return inputs
