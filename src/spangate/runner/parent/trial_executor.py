"""One trial from start to end: a fresh workspace, the agent's process, the checks, its spans."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Final, NamedTuple

from msgspec import structs

from spangate.errors import InputError
from spangate.redaction import get_default_redactor, get_redaction_key
from spangate.runner import workspace
from spangate.runner.checks.acceptance import AcceptanceChecker, PythonCheck, SnapshotRun
from spangate.runner.launch.launchers import (
    MAX_IMPORT_S,
    ForkLauncher,
    Launcher,
    LaunchRequest,
    Preload,
    SpawnLauncher,
    describe_exit,
    job_command,
)
from spangate.runner.launch.sandbox import Sandbox
from spangate.runner.parent.plan import RunPlan
from spangate.runner.project_modules import source_digests
from spangate.runner.protocol import ExitReport, SnapshotOrigin, TrialFolder, TrialJob
from spangate.runner.trial_trace import TrialTrace
from spangate.store import journal_format as records
from spangate.suite import Case, Check, Suite
from spangate.trajectory import Span

if TYPE_CHECKING:
    from spangate.runner.launch.import_guard import ImportGuard


_GRACE_S: Final = 5.0  # beyond `max_duration_s`, for a start-up that is not the agent's time


class TrialOutput(NamedTuple):
    spans: list[Span]
    ending: ExitReport
    printed: str  # redacted, and only if it was asked for


@dataclass(frozen=True)
class TrialExecutor:
    """What all trials of one side share."""

    launcher: Launcher
    checker: Launcher  # starts the checks
    scratch: Path
    checks: Mapping[str, Check]
    timeout_s: float
    sandbox: Sandbox | None
    keeps_output: bool
    import_guard: ImportGuard | None = None
    python_checks: Mapping[str, PythonCheck] = field(default_factory=dict)  # by reference
    snapshot_runs: dict[tuple[Path, str], SnapshotRun] = field(default_factory=dict)

    def load_check(self, reference: str, suite: Suite) -> PythonCheck:
        """Import a `python` check as a trial would, and raise `InputError` if it cannot run."""
        home, folder = str(Path.cwd()), TrialFolder(Path(mkdtemp(dir=self.scratch)))
        folder.workspace.mkdir()
        suite = Suite(folder=suite.folder)
        folder.assign(
            TrialJob(
                check=reference,
                load_only=True,
                home=home,
                suite=suite,
                trial=0,
                seed=0,
                run_id="",
                root_id="",
            )
        )
        self._launch_check(folder, (), MAX_IMPORT_S)
        ending = folder.read_ending()
        if ending is None or ending.refusal:
            problem = (
                ending.refusal if ending else f"cannot load `{reference}`{_last_words(folder)}"
            )
            raise InputError(get_default_redactor().text(problem or ""))
        return PythonCheck(ending.source, source_digests(reference, Path(suite.folder).resolve()))

    def run(
        self, job: TrialJob, snapshot: Path | None, labels: Mapping[str, str | None]
    ) -> TrialOutput:
        folder = TrialFolder(self.scratch / job.root_id)
        folder.root.mkdir()
        try:
            if snapshot is None:
                folder.workspace.mkdir()
            else:
                workspace.copy(snapshot, folder.workspace)
            folder.spans.write_bytes(records.HEADER)
            folder.assign(job)
            record = TrialTrace(job, labels)
            ending = self._run_agent(job, folder, record)
            printed = get_default_redactor().text(folder.read_log()) if self.keeps_output else ""
            if not ending.capped:
                launch = partial(self._launch_check, folder, origin=job.origin)
                AcceptanceChecker(
                    job, folder, snapshot, record, launch, self.python_checks, self.snapshot_runs
                ).decide(self.checks)
            return TrialOutput(record.spans(), ending, printed)
        finally:
            workspace.remove(folder.root)

    def close(self) -> None:
        self.launcher.close()
        self.checker.close()

    def _run_agent(self, job: TrialJob, folder: TrialFolder, record: TrialTrace) -> ExitReport:
        budget_s = job.suite.defaults.budget.max_duration_s
        limit = self.timeout_s if budget_s is None else min(self.timeout_s, budget_s + _GRACE_S)
        outlets = [folder.spans, folder.ending, *([Path(job.cap.ledger)] if job.cap else [])]
        outlets += [self.import_guard.report] if self.import_guard else []
        code = self._launch(self.launcher, folder, (), job.home, limit, outlets)
        if self.import_guard:
            self.import_guard.verify()
        ending = folder.read_ending()
        if ending and ending.refusal:
            raise InputError(get_default_redactor().text(ending.refusal))
        written: list[Span] = []
        with suppress(OSError):
            written = records.read_journal(folder.spans, skip_damage=True)[0]
        record.take(written)
        if code is None:
            record.fail(f"the trial was ended at its time limit of {limit:g} s", timed_out=True)
        elif ending is None:
            record.fail(f"the agent's process {describe_exit(code)}{_last_words(folder)}")
        elif ending.error:
            record.fail(ending.error + ("" if ending.unreplayable else _last_words(folder)))
        elif ending.cause:
            record.add_cause(ending.cause)
        if self.import_guard and record.error:
            self.import_guard.verify_crash(record.error)
        return ending or ExitReport()

    def _launch_check(
        self,
        folder: TrialFolder,
        command: Sequence[str],
        timeout_s: float,
        origin: SnapshotOrigin | None = None,
    ) -> int | None:
        if command:
            cwd, paths = folder.workspace, origin.environment(folder.workspace) if origin else None
            return self._launch(self.checker, folder, command, str(cwd), timeout_s, [], paths)
        return self._launch(self.checker, folder, (), str(Path.cwd()), timeout_s, [folder.ending])

    def _launch(
        self,
        launcher: Launcher,
        folder: TrialFolder,
        command: Sequence[str],
        cwd: str,
        timeout_s: float,
        outlets: Sequence[Path],
        environment: dict[str, str] | None = None,
    ) -> int | None:
        root = str(folder.root)
        if self.sandbox is not None:
            command = self.sandbox.around(command or job_command(root), folder, cwd, outlets)
        return launcher.run(LaunchRequest(root, cwd, timeout_s, command, environment or {}))


def _last_words(folder: TrialFolder) -> str:
    lines = get_default_redactor().text(folder.read_log()).splitlines()
    if lines and lines[-1].startswith("Node.js v"):  # it prints the error above the stack
        lines = [line for line in lines if re.match(r"\w*Error\b", line)] or lines
    return f": {lines[-1][:200]}" if lines else ""


# MERGED Gets a machine ready to run trials: a bench for each side.


CAN_FORK = sys.platform == "linux"  # macOS has fork, but its system libraries break under it

_NOT_INHERITED: Final = (
    "OTEL_SDK_DISABLED",
    "OTEL_TRACES_SAMPLER_ARG",
    "SPANGATE_STORE",
    "SPANGATE_TRIAL_FILE",
    "TRACEPARENT",
)
# Folders of the user's cache that hold models, packages or browsers, and no agent's answers.
_SHARED_CACHES: Final = (
    *("huggingface", "torch", "whisper", "chroma", "llama.cpp", "spangate"),
    *("pip", "uv", "pypoetry", "pdm", "yarn", "pnpm", "node", "deno", "go-build", "composer"),
    *("ms-playwright", "puppeteer", "selenium", "Cypress"),
)


def make_scratch(cleanup: ExitStack) -> Path:
    scratch = Path(mkdtemp(prefix="spangate-")).resolve()
    cleanup.callback(workspace.remove, scratch)
    return scratch


def agents_of(plan: RunPlan) -> dict[str, str | None]:
    return {"candidate": plan.agent} | ({"baseline": plan.against} if plan.against else {})


def start_executors(
    suite: Suite, plan: RunPlan, scratch: Path, slots: int, keeps_output: bool, cleanup: ExitStack
) -> dict[str, TrialExecutor]:
    """Import each side's agent, and the suite's checks, in processes of their own."""
    sandbox, environment = Sandbox() if plan.sandbox else None, _environment(plan)
    servers: list[ForkLauncher] = []

    def start(preload: Preload, environment: dict[str, str], home: Path) -> Launcher:
        launcher: Launcher = SpawnLauncher(environment)
        if CAN_FORK:
            if sandbox:  # even the import must happen inside
                preload, home = Preload(None, [], str(scratch)), Path()
            servers.append(launcher := ForkLauncher(preload, environment, slots, home))
        cleanup.callback(launcher.close)
        return launcher

    guards, home = {}, plan.home("candidate")
    if plan.home("baseline") != home:
        from spangate.runner.launch.import_guard import import_guards

        guards = import_guards(home, plan.home("baseline"), scratch)
    functions = plan.python_checks(suite)
    checker = None
    if functions or guards:  # so that no agent's import can alter a check
        checks = [(reference, suite.folder) for reference in functions]
        checker = start(Preload(None, [], str(scratch), checks), environment, home)
    forbidden = dict.fromkeys(name for case in plan.cases(suite) for name in case.forbidden)
    policy = structs.replace(suite, cases=(), checks={}, defaults=Case(forbidden=tuple(forbidden)))
    snapshot_runs: dict[tuple[Path, str], SnapshotRun] = {}
    benches = {}
    for side, agent in agents_of(plan).items():
        guard, home = guards.get(side), plan.home(side)
        preload = Preload(agent, _modules(suite, plan, agent), str(scratch), policy=policy)
        own = guard.environment(environment, home) if guard else environment
        if plan.against:
            own = own | {"XDG_CACHE_HOME": str(_make_cache(scratch / f"cache-{side}"))}
        launcher = start(preload, own, home)
        benches[side] = TrialExecutor(
            launcher,
            checker or launcher,
            scratch,
            suite.checks,
            plan.timeout,
            sandbox,
            keeps_output,
            guard,
            snapshot_runs=snapshot_runs,
        )
    try:
        for server in servers:
            server.wait_until_ready()
    finally:
        for guard in guards.values():
            guard.verify()
    loaded = {
        reference: benches["candidate"].load_check(reference, suite) for reference in functions
    }
    return {side: replace(bench, python_checks=loaded) for side, bench in benches.items()}


def _make_cache(folder: Path) -> Path:
    """Make one side's cache folder, so that it is never served the other side's answers."""
    users = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    folder.mkdir()
    for name in _SHARED_CACHES:
        with suppress(OSError):  # the user has no such cache, or the system allows no links
            (folder / name).symlink_to((users / name).resolve(strict=True))
    return folder


def _environment(plan: RunPlan) -> dict[str, str]:
    environment = {k: v for k, v in os.environ.items() if k not in _NOT_INHERITED}
    environment["SPANGATE_KEY"] = get_redaction_key()
    environment["OTEL_TRACES_SAMPLER"] = "always_on"
    environment.setdefault("PYTHONUNBUFFERED", "1")  # for the last words of one that dies
    environment.setdefault("PYTHONHASHSEED", str(plan.seed % 2**32))
    # So that `python` in a check is the one that has the project's packages.
    programs = (str(Path(sys.executable).parent), environment.get("PATH", os.defpath))
    environment["PATH"] = os.pathsep.join(programs)
    return environment


def _modules(suite: Suite, plan: RunPlan, agent: str | None) -> list[str]:
    """Those of ours that the trials would each import for themselves."""
    cases = plan.cases(suite)
    budgets = (plan.max_cost, *(case.budget.max_cost for case in cases))
    needed = {
        "spangate.runner.child.command_agent": agent is None,
        "spangate.runner.child.clock": plan.clock or any(case.clock for case in cases),
        "genai_prices.data": agent and not suite.prices and any(budgets),
    }
    return [module for module, is_needed in needed.items() if is_needed]
