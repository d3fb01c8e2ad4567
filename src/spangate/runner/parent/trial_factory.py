"""Gets ready all that an invocation's trials need, so that a mistake shows before the first."""

from __future__ import annotations

import filecmp
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from spangate.errors import InputError
from spangate.gating.trials import build_fingerprint_labels
from spangate.runner import workspace
from spangate.runner.checks.acceptance import SCOPE_CHECK
from spangate.runner.parent.invocations import Invocation
from spangate.runner.parent.snapshots import Snapshot, take_snapshot
from spangate.runner.parent.trial_executor import (
    TrialExecutor,
    TrialOutput,
    agents_of,
    make_scratch,
    start_executors,
)
from spangate.runner.project_modules import command_digests, source_digests
from spangate.runner.protocol import CostCap, TrialJob
from spangate.suite import Case, Suite
from spangate.tracing import state

if TYPE_CHECKING:
    from spangate.parallel.ray_cluster import RayPool
    from spangate.runner.parent.ray_executor import RayExecutor


class TrialFactory:
    def __init__(self, suite: Suite, invocation: Invocation, cleanup: ExitStack) -> None:
        self._suite, self._invocation, self._cleanup = suite, invocation, cleanup
        self._plan = plan = invocation.plan
        self.cases = plan.cases(suite)
        self.needs_tools = any(map(plan.needs_tools, self.cases))
        self._fingerprints = build_fingerprint_labels(suite, self.cases)
        self._places = {case.id: place for place, case in enumerate(self.cases)}
        self._refuse_what_cannot_work()
        self._scratch = make_scratch(cleanup)
        self._snapshots = self._take_snapshots()
        checked = {case.initial_snapshot for case in self.cases if case.acceptance}
        self._origins = {n: each.origin() for n, each in self._snapshots.items() if n in checked}
        scoped = {case.initial_snapshot for case in self.cases if case.scope is not None}
        self._linked = {n: s.linked_files() for n, s in self._snapshots.items() if n in scoped}
        self._recordings = self._copy_recordings()
        self._agents = agents_of(plan)
        self._homes = {side: plan.home(side) for side in self._agents}
        self.has_equal_checkouts = self._compare_checkouts()
        self._checks_at_start = self._check_digests()
        self._benches: Mapping[str, TrialExecutor | RayExecutor] = {}

    def start(self, slots: int, keeps_output: bool, cluster: RayPool | None) -> None:
        suite, plan, scratch = self._suite, self._plan, self._scratch
        if cluster:
            from spangate.runner.parent.ray_executor import start_ray_executors

            self._benches = start_ray_executors(cluster, suite, plan, scratch, keeps_output)
        else:
            self._benches = start_executors(
                suite, plan, scratch, slots, keeps_output, self._cleanup
            )
        self._invocation.save(
            self._suite,
            {f"the snapshot `{name}`": each.digest for name, each in self._snapshots.items()}
            | {
                f"the {side}'s {file}": digest
                for side, agent in self._agents.items()
                if agent
                for file, digest in source_digests(agent, self._homes[side]).items()
            }
            | {
                f"the command's {file}": digest
                for file, digest in command_digests(plan.command or "", Path.cwd()).items()
            },
        )

    def stop(self) -> None:
        for bench in self._benches.values():
            bench.close()

    def trial(
        self, case: Case, side: str, number: int, lost: int
    ) -> tuple[TrialJob, Callable[[], TrialOutput]]:
        """An attempt at a trial, of which the infrastructure has `lost` so many before."""
        plan, invocation = self._plan, self._invocation
        job = TrialJob(
            agent=self._agents[side],
            command=plan.command if side == "candidate" else None,
            home=str(self._homes[side]),
            suite=replace(self._suite, cases=(), checks={}, defaults=case),
            trial=number,
            seed=plan.seed_of(case, number),
            run_id=invocation.run_id(side, case.id, number),
            root_id=state.new_id(8),
            enforce=plan.enforce is not False,
            has_import_hook=plan.home("baseline") != plan.home("candidate"),
            needs_tools=plan.needs_tools(case),
            fault=plan.fault_of(self._places[case.id], number),
            recording=self._recordings.get(case.id),
            origin=self._origins.get(case.initial_snapshot or ""),
            clock=plan.clock_of(case),
            cap=None if plan.max_cost is None else CostCap(plan.max_cost, str(invocation.ledger)),
        )
        snapshot = self._snapshots.get(case.initial_snapshot or "")
        faults = dict.fromkeys([job.fault, *(fault.kind for fault in case.faults)])
        labels = {
            "invocation": invocation.id,
            "side": side,
            "snapshot": snapshot and f"files-{snapshot.digest}",
            "faults": ",".join(filter(None, faults)),
            "fingerprints": self._fingerprints[case.id],
            "retried": str(lost) if lost else None,
            "task_type": case.task_type,
            "difficulty": case.difficulty,
        }
        return job, partial(self._benches[side].run, job, snapshot and snapshot.folder, labels)

    def _refuse_what_cannot_work(self) -> None:
        plan = self._plan
        for case in self.cases:
            plan.clock_of(case)
            if plan.command and (feature := plan.needs_tools(case)):
                raise InputError(
                    f"{feature} needs tools wrapped in @spangate.tool, and --command has none",
                    remedy="Run the agent with --agent",
                )

    def _compare_checkouts(self) -> bool:
        """Whether --against-in names the same agent, and only files that the candidate has too."""
        plan = self._plan
        if not plan.against_in or plan.agent != plan.against:
            return False
        ours, theirs = plan.home("candidate"), plan.home("baseline")
        try:
            return all(
                filecmp.cmp(entry.path, ours / name, shallow=False)
                for name, entry in workspace.entries(theirs)
                if entry.is_file() and not workspace.is_cache(name)
            ) and source_digests(plan.agent or "", ours) == source_digests(plan.agent or "", theirs)
        except OSError:  # the candidate lacks one
            return False

    def verify_snapshots(self) -> None:
        """Raise `InputError` if a trial has written to a snapshot, or through its links."""
        for name, snapshot in self._snapshots.items():
            if not snapshot.is_intact():
                raise InputError(
                    f"a trial changed the runner's copy of the snapshot `{name}`, so the runs of "
                    f"the invocation {self._invocation.id} prove nothing",
                    remedy="Keep the agent to its workspace, or run with --sandbox",
                )
        for name, before in self._linked.items():
            if changed := before.items() ^ self._snapshots[name].linked_files().items():
                raise InputError(
                    f"{min(changed)[0]} changed outside the workspace, through a link in the "
                    f"snapshot `{name}`. The `scope` cannot see which trial did that, so the runs "
                    f"of the invocation {self._invocation.id} prove nothing",
                    remedy="Check that file. Put a copy in the link's place, or run with --sandbox",
                )

    def changed_checks(self) -> list[str]:
        """The modules of `python` checks that are no longer as they were at the start."""
        now = self._check_digests()
        return [name for name, digest in self._checks_at_start.items() if now.get(name) != digest]

    def _check_digests(self) -> dict[str, str]:
        folder = Path(self._suite.folder).resolve()
        modules = (source_digests(each, folder) for each in self._plan.python_checks(self._suite))
        return {name: digest for digests in modules for name, digest in digests.items()}

    def undecided(self) -> list[str]:
        """Acceptance items that only a verifier in the agent could decide."""
        due = dict.fromkeys(name for case in self.cases for name in case.acceptance)
        return [name for name in due if name not in self._suite.checks and name != SCOPE_CHECK]

    def _take_snapshots(self) -> dict[str, Snapshot]:
        names = dict.fromkeys(case.initial_snapshot for case in self.cases)
        return {
            name: take_snapshot(name, Path(self._suite.folder), self._scratch / f"snapshot-{place}")
            for place, name in enumerate(names)
            if name
        }

    def _copy_recordings(self) -> dict[str, str]:
        if not self._plan.replay and not any(case.replay for case in self.cases):
            return {}
        from spangate.runner.recordings import recordings

        files = {}
        for case_id, calls in recordings(self.cases, self._suite, self._plan.replay).items():
            file = self._scratch / f"recording-{self._places[case_id]}"
            file.write_bytes(msgspec.json.encode(calls))
            files[case_id] = str(file)
        return files
