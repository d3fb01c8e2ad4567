"""Runs trials on a Ray cluster. Each worker starts its own executors, in a copy of the project."""

from __future__ import annotations

import atexit
import io
import tarfile
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cached_property
from glob import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from spangate.errors import InputError
from spangate.parallel.ray_cluster import RayPool, connect_to_ray
from spangate.redaction import get_default_redactor
from spangate.runner.parent.plan import RunPlan
from spangate.runner.parent.trial_executor import (
    TrialExecutor,
    TrialLabels,
    TrialOutput,
    make_scratch_folder,
    start_executors,
)
from spangate.runner.protocol import TrialJob
from spangate.store import Store
from spangate.store.filesystem import LocalFolder
from spangate.suite import Suite

if TYPE_CHECKING:
    from spangate.runner.parent.trial_proxy import ProxySetup


def connect_for_trials(
    address: str, suite: Suite, plan: RunPlan, store: Store
) -> AbstractContextManager[RayPool]:
    """Connect to a cluster and send it the working folder. Refuse a plan that cannot run there."""
    home = Path.cwd()
    if plan.max_cost is not None:
        raise InputError(
            "--max-cost cannot be enforced with --ray, as trials record their costs in one file",
            remedy="Give each case a `budget` with `max_cost`",
        )
    if plan.against_in:
        raise InputError(
            "--ray sends only the working folder to the cluster, so --against-in cannot be used",
            remedy="Run each version into a store of its own, and compare them with `gate`",
        )
    if not Path(suite.folder).resolve().is_relative_to(home):
        raise InputError(
            "--ray sends the working folder to the cluster, and the suite lies outside it",
            remedy="Start in a folder that holds both the suite and the agent",
        )
    excluded = [".git", ".venv", ".env", "__pycache__"]
    root = store.folder.root.resolve() if isinstance(store.folder, LocalFolder) else None
    if root and home in root.parents:
        excluded.append(f"/{escape(root.relative_to(home).as_posix())}")
    return connect_to_ray(address, home, excluded)


@dataclass(frozen=True)
class RayExecutor:
    """Stands in for one side's `TrialExecutor`, and sends its trials to the cluster."""

    cluster: RayPool
    packed_worker: Any  # a `_Worker`, as `RayPool.pack` returns it
    side: str

    def run(self, job: TrialJob, snapshot: Path | None, labels: TrialLabels) -> TrialOutput:
        """Run one trial on any worker, and wait for it."""
        trial = self.side, job, snapshot and snapshot.name, labels
        output: TrialOutput = self.cluster.call(self.packed_worker, trial)
        # Redact again: the worker has only the working folder, and settings may lie above it.
        redactor = get_default_redactor()
        spans = list(map(redactor.span, output.spans))
        scores = {
            name: replace(result, reason=result.reason and redactor.text(result.reason))
            for name, result in output.scores.items()
        }
        return output._replace(spans=spans, printed=redactor.text(output.printed), scores=scores)

    def close(self) -> None:
        """Cancel the trials that are running."""
        self.cluster.cancel()


def start_ray_executors(
    cluster: RayPool,
    suite: Suite,
    plan: RunPlan,
    scratch: Path,
    keeps_output: bool,
    proxy_setup: ProxySetup | None,
) -> dict[str, RayExecutor]:
    """Return an executor for each side. Workers get the snapshots and recordings in `scratch`."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(scratch, ".")
    folder = Path(suite.folder).resolve().relative_to(Path.cwd()).as_posix()
    worker = _Worker(
        replace(suite, folder=folder), plan, archive.getvalue(), keeps_output, proxy_setup
    )
    packed = cluster.pack(worker)
    return {side: RayExecutor(cluster, packed, side) for side in plan.agents}


@dataclass
class _Worker:
    """Runs trials on a Ray worker, with the job's paths moved to that machine."""

    suite: Suite
    plan: RunPlan
    scratch_archive: bytes
    keeps_output: bool
    proxy_setup: ProxySetup | None

    def __call__(self, trial: tuple[str, TrialJob, str | None, TrialLabels]) -> TrialOutput:
        side, job, snapshot, labels = trial
        executor, home = self._executors[side], Path.cwd()
        job = replace(
            job,
            home=str(home),
            suite=replace(job.suite, folder=str(home / self.suite.folder)),
            recording=job.recording and str(executor.scratch / Path(job.recording).name),
        )
        return executor.run(job, executor.scratch / snapshot if snapshot else None, labels)

    @cached_property
    def _executors(self) -> dict[str, TrialExecutor]:
        with ExitStack() as cleanup:
            scratch = make_scratch_folder(cleanup)
            with tarfile.open(fileobj=io.BytesIO(self.scratch_archive)) as tar:
                tar.extraction_filter = lambda member, path: member  # we made it, so keep its links
                tar.extractall(scratch)
            executors = start_executors(
                self.suite, self.plan, scratch, 1, self.keeps_output, cleanup, self.proxy_setup
            )
            atexit.register(cleanup.pop_all().close)
        return executors
