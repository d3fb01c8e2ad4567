"""Trials on a Ray cluster. Each worker opens benches of its own, in a copy of the project."""

from __future__ import annotations

import atexit
import io
import tarfile
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cached_property
from glob import escape
from pathlib import Path
from typing import Any, TypeAlias

from msgspec.structs import replace

from spangate.errors import InputError
from spangate.parallel.ray_cluster import RayPool, connect_to_ray
from spangate.redaction import get_default_redactor
from spangate.runner.parent.plan import RunPlan
from spangate.runner.parent.trial_executor import (
    TrialExecutor,
    TrialOutput,
    agents_of,
    make_scratch,
    start_executors,
)
from spangate.runner.protocol import TrialJob
from spangate.store import Store
from spangate.store.filesystem import LocalFolder
from spangate.suite import Suite

Labels: TypeAlias = Mapping[str, str | None]


def connect(
    address: str, suite: Suite, plan: RunPlan, store: Store
) -> AbstractContextManager[RayPool]:
    home = Path.cwd()
    if plan.max_cost is not None:
        raise InputError(
            "--max-cost cannot be kept with --ray, as trials note what they spend in one file",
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
    leave_out = [".git", ".venv", ".env", "__pycache__"]
    if (
        isinstance(store.folder, LocalFolder)
        and home in (root := store.folder.root.resolve()).parents
    ):
        leave_out.append(f"/{escape(root.relative_to(home).as_posix())}")
    return connect_to_ray(address, home, leave_out)


@dataclass(frozen=True)
class RayExecutor:
    cluster: RayPool
    station: Any  # packed
    side: str

    def run(self, job: TrialJob, snapshot: Path | None, labels: Labels) -> TrialOutput:
        trial = self.side, job, snapshot and snapshot.name, labels
        outcome: TrialOutput = self.cluster.call(self.station, trial)
        # The worker has only the working folder's settings, and patterns may come from above it.
        redactor = get_default_redactor()
        spans = list(map(redactor.span, outcome.spans))
        return outcome._replace(spans=spans, printed=redactor.text(outcome.printed))

    def close(self) -> None:
        self.cluster.cancel()


def start_ray_executors(
    cluster: RayPool, suite: Suite, plan: RunPlan, scratch: Path, keeps_output: bool
) -> dict[str, RayExecutor]:
    """`scratch` holds the snapshots and recordings, so all machines start from the same ones."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(scratch, ".")
    inside = Path(suite.folder).resolve().relative_to(Path.cwd()).as_posix()
    station = _Station(replace(suite, folder=inside), plan, archive.getvalue(), keeps_output)
    packed = cluster.pack(station)
    return {side: RayExecutor(cluster, packed, side) for side in agents_of(plan)}


@dataclass
class _Station:
    """The worker's side."""

    suite: Suite
    plan: RunPlan
    archive: bytes
    keeps_output: bool

    def __call__(self, trial: tuple[str, TrialJob, str | None, Labels]) -> TrialOutput:
        side, job, snapshot, labels = trial
        bench, home = self._benches[side], Path.cwd()
        job = replace(
            job,
            home=str(home),
            suite=replace(job.suite, folder=str(home / self.suite.folder)),
            recording=job.recording and str(bench.scratch / Path(job.recording).name),
        )
        return bench.run(job, bench.scratch / snapshot if snapshot else None, labels)

    @cached_property
    def _benches(self) -> dict[str, TrialExecutor]:
        with ExitStack() as cleanup:
            scratch = make_scratch(cleanup)
            with tarfile.open(fileobj=io.BytesIO(self.archive)) as tar:
                tar.extraction_filter = lambda member, path: member  # it is our own, links and all
                tar.extractall(scratch)
            benches = start_executors(self.suite, self.plan, scratch, 1, self.keeps_output, cleanup)
            atexit.register(cleanup.pop_all().close)
        return benches
