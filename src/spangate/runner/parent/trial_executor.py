"""Runs one trial on this machine: a new workspace, the agent's process, then the checks."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Final, NamedTuple, TypeAlias

from msgspec.structs import replace

from spangate.errors import InputError
from spangate.redaction import get_default_redactor, get_redaction_key
from spangate.runner import workspace
from spangate.runner.checks.acceptance import AcceptanceChecker, PythonCheck, SuiteChecks
from spangate.runner.checks.workspace_scores import WorkspaceScore, find_workspace_scores
from spangate.runner.launch.import_guard import ImportGuard, create_import_guards
from spangate.runner.launch.launchers import (
    MAX_IMPORT_S,
    ForkLauncher,
    ForkServerSetup,
    Launcher,
    LaunchRequest,
    SpawnLauncher,
    build_job_command,
)
from spangate.runner.launch.sandbox import Sandbox
from spangate.runner.parent.plan import RunPlan
from spangate.runner.parent.trial_user import TrialUser
from spangate.runner.parent.user_model import TakeTurn, UserModel, connect_user_model
from spangate.runner.project_modules import digest_modules
from spangate.runner.protocol import (
    IMPORT_PATH_VARIABLE,
    CheckJob,
    ExitReport,
    Pairing,
    SnapshotOrigin,
    TrialFolder,
    TrialJob,
    describe_exit,
    narrow_for_agent,
)
from spangate.runner.trial_trace import TrialTrace
from spangate.scoring.scores import ScoreResult
from spangate.store import journal_format
from spangate.stored_names import COMMAND_PROCESS, PATH_UNKNOWN, RECORDING_KEY_VARIABLE
from spangate.suite import Case, Suite
from spangate.tracing.output.store_writer import TRIAL_FILE_VARIABLE
from spangate.trajectory import Span

if TYPE_CHECKING:
    from spangate.runner.parent.trial_proxy import ProxiedTrial, ProxySetup, TrialProxy
    from spangate.runner.parent.trial_sharing import TrialSharing

CAN_FORK = sys.platform == "linux"  # macOS has fork, but its system libraries break under it

_START_UP_ALLOWANCE_S: Final = 5.0  # added to `max_duration_s`, as it is not the agent's time
_UNINHERITED_VARIABLES: Final = (
    "OTEL_SDK_DISABLED",
    "OTEL_TRACES_SAMPLER_ARG",
    "SPANGATE_JUDGE_KEY",
    RECORDING_KEY_VARIABLE,
    "SPANGATE_STORE",
    TRIAL_FILE_VARIABLE,
    "TRACEPARENT",
)
# Folders of the user's cache that hold models, packages or browsers, and no agent's answers.
_SHARED_CACHES: Final = (
    *("huggingface", "torch", "whisper", "chroma", "llama.cpp", "spangate"),
    *("pip", "uv", "pypoetry", "pdm", "yarn", "pnpm", "node", "deno", "go-build", "composer"),
    *("ms-playwright", "puppeteer", "selenium", "Cypress"),
)

TrialLabels: TypeAlias = Mapping[str, str | None]


class TrialOutput(NamedTuple):
    """What one attempt at a trial produced."""

    spans: list[Span]  # redacted
    report: ExitReport
    printed: str  # redacted, and empty unless it was asked for
    scores: dict[str, ScoreResult]  # those that take the workspace
    recording: bytes | None = None  # of the model's replies, encrypted
    proxy_notes: Sequence[str] = ()  # what the proxy could not check
    offer: Pairing | None = None  # what a baseline's trial has for the candidate's


class _AgentResult(NamedTuple):
    report: ExitReport
    proxied: ProxiedTrial | None


@dataclass(frozen=True)
class TrialExecutor:
    """Runs the trials of one side. Several threads may call `run` at once."""

    agent_launcher: Launcher
    check_launcher: Launcher
    scratch: Path
    checks: SuiteChecks
    scores: Sequence[WorkspaceScore]
    timeout_s: float
    sandbox: Sandbox | None
    import_guard: ImportGuard | None
    keeps_output: bool
    user_model: UserModel | None
    proxy: TrialProxy | None

    def run(self, job: TrialJob, snapshot: Path | None, labels: TrialLabels) -> TrialOutput:
        """Run the agent and its checks in a new copy of the snapshot, and then remove that."""
        name = job.pairing and job.pairing.folder
        is_free = name and not (self.scratch / name).exists()
        folder = TrialFolder(self.scratch / (name if name and is_free else job.root_id))
        folder.root.mkdir()
        try:
            if snapshot is None:
                folder.workspace.mkdir()
            else:
                workspace.copy(snapshot, folder.workspace)
            folder.spans.write_bytes(journal_format.HEADER)
            folder.write_job(job.hide_from_agent())
            trace = TrialTrace(job, labels)
            run_agent = self._run_conversation if job.case.user else self._run_agent
            sharing = self.proxy.pair(job, folder) if self.proxy else None
            report, proxied = run_agent(job, folder, trace, sharing)
            printed = get_default_redactor().text(folder.read_log()) if self.keeps_output else ""
            scores = {}
            if not report.hit_cost_cap:
                launch = partial(self._launch_check, folder, origin=job.origin)
                AcceptanceChecker(self.checks, job, folder, snapshot, trace, launch).run()
                scores = {s.scorer.name: s.compute(job, folder, trace, launch) for s in self.scores}
            output = TrialOutput(trace.list_spans(), report, printed, scores)
            if proxied is None:
                return output
            recording, offer = proxied.encrypt_recording()
            return output._replace(recording=recording, proxy_notes=proxied.notes, offer=offer)
        finally:
            workspace.remove(folder.root)

    def load_check(self, reference: str, suite_folder: str) -> PythonCheck:
        """Import a `python` check as a trial would, and raise `InputError` if it cannot run."""
        folder = TrialFolder(Path(mkdtemp(dir=self.scratch)))
        folder.workspace.mkdir()
        check, suite = CheckJob(reference, load_only=True), Suite(folder=suite_folder)
        folder.write_job(TrialJob(check=check, home=str(Path.cwd()), suite=suite))
        self._launch_check(folder, (), MAX_IMPORT_S)
        report = folder.read_exit_report()
        if report is None:
            problem = f"cannot load `{reference}`{_quote_last_line(folder)}"
            raise InputError(get_default_redactor().text(problem))
        if report.input_error:
            raise InputError(get_default_redactor().text(report.input_error))
        digests = digest_modules(reference, Path(suite_folder).resolve())
        return PythonCheck(report.source, report.takes_run, digests)

    def close(self) -> None:
        """End the trials that are running."""
        self.agent_launcher.close()
        self.check_launcher.close()

    def _run_conversation(
        self, job: TrialJob, folder: TrialFolder, trace: TrialTrace, sharing: TrialSharing | None
    ) -> _AgentResult:
        """Run the agent while the case's user answers it."""
        take_turn: TakeTurn | None = self.user_model.take_turn if self.user_model else None
        if take_turn and sharing:
            take_turn = partial(sharing.take_turn, take_turn)
        with TrialUser(job.case, folder, take_turn) as user:
            result = self._run_agent(job, folder, trace, sharing)
        trace.record_user(user.build_report(), user.waited_s, user.error)
        return result

    def _run_agent(
        self, job: TrialJob, folder: TrialFolder, trace: TrialTrace, sharing: TrialSharing | None
    ) -> _AgentResult:
        """Run the agent's process, and add its spans and the way it ended to the trace."""
        limit_s = self.timeout_s
        if (budget_s := job.case.budget.max_duration_s) is not None:
            limit_s = min(limit_s, budget_s + _START_UP_ALLOWANCE_S)
        request = LaunchRequest(
            str(folder.root),
            job.home,
            limit_s,
            waits_for_user=bool(job.case.user),
            may_be_stopped=bool(self.proxy),
        )
        serving = self.proxy.serve(job, folder, sharing) if self.proxy and sharing else None
        with serving or nullcontext() as proxied:
            code = self._launch(
                self.agent_launcher, request, folder, self._list_shared(job, folder)
            )
        if self.import_guard:
            self.import_guard.verify()
        report = folder.read_exit_report()
        if report and report.input_error:
            raise InputError(get_default_redactor().text(report.input_error))

        spans: list[Span] = []
        with suppress(OSError):  # the agent may have removed the file
            spans, _ = journal_format.read_journal(folder.spans, skip_damage=True)
        trace.add_agent_spans(spans)
        if proxied:
            proxied.add_to(trace)
            if stop_report := proxied.explain_stop():
                code, report = 0, stop_report
        elif _may_hide_calls(job.case, spans, report):
            trace.record_unknown(PATH_UNKNOWN)
        _record_ending(trace, folder, report, code, limit_s)
        if self.import_guard and trace.error:
            self.import_guard.verify_error(trace.error)
        return _AgentResult(report or ExitReport(), proxied)

    def _list_shared(self, job: TrialJob, folder: TrialFolder) -> list[Path]:
        """Return the files outside the workspace that an agent in the sandbox has to write to."""
        files = [folder.spans, folder.exit_report]
        files += [Path(job.cost_cap.ledger)] if job.cost_cap else []
        files += [self.import_guard.report] if self.import_guard else []
        files += [folder.messages, folder.replies] if job.case.user else []
        return files + ([self.proxy.unix_socket] if self.proxy and self.proxy.unix_socket else [])

    def _launch_check(
        self,
        folder: TrialFolder,
        command: Sequence[str],
        timeout_s: float,
        origin: SnapshotOrigin | None = None,
    ) -> int | None:
        """Run a `run` check's command in the workspace or, with none, a `python` check's job."""
        root = str(folder.root)
        if not command:
            request = LaunchRequest(root, str(Path.cwd()), timeout_s)
            files = [folder.exit_report, *filter(Path.exists, [folder.trace])]
            return self._launch(self.check_launcher, request, folder, files)
        environment = origin.environment(folder.workspace) if origin else {}
        environment["SPANGATE_DATA_FILE"] = str(folder.data)
        request = LaunchRequest(root, str(folder.workspace), timeout_s, command, environment)
        return self._launch(self.check_launcher, request, folder, [folder.data])

    def _launch(
        self, launcher: Launcher, request: LaunchRequest, folder: TrialFolder, writable: list[Path]
    ) -> int | None:
        if self.sandbox is not None:
            inner = request.command or build_job_command(request.folder)
            command = self.sandbox.wrap(inner, folder, request.cwd, writable)
            request = replace(request, command=command)
        return launcher.run(request)


def _may_hide_calls(case: Case, spans: Sequence[Span], report: ExitReport | None) -> bool:
    """Return whether a case limits the calls of an agent that nothing traces."""
    limits = case.tools, case.budget.max_calls, case.budget.max_steps
    if not (case.forbidden or case.must_not_call or limits != (None, None, None)):
        return False
    has_own_spans = any(
        s.kind not in ("run", "finish") and s.process != COMMAND_PROCESS for s in spans
    )
    return report is not None and not (report.error or report.wraps_tools or has_own_spans)


def _record_ending(
    trace: TrialTrace,
    folder: TrialFolder,
    report: ExitReport | None,
    code: int | None,
    limit_s: float,
) -> None:
    """Add to the trace why the agent failed, if it did and its own spans do not say so."""
    if code is None:
        trace.record_crash(
            f"the trial was ended at its time limit of {limit_s:g} s", timed_out=True
        )
    elif report is None:
        trace.record_crash(f"the agent's process {describe_exit(code)}{_quote_last_line(folder)}")
    elif report.error:
        quote = "" if report.replay_failed else _quote_last_line(folder)
        trace.record_crash(report.error + quote)
    elif report.cause:
        trace.add_cause(report.cause)


def _quote_last_line(folder: TrialFolder) -> str:
    """Return a colon and the last line that the process printed, redacted, if it printed any."""
    lines = get_default_redactor().text(folder.read_log()).splitlines()
    if lines and lines[-1].startswith("Node.js v"):  # Node prints the error above the stack
        lines = [line for line in lines if re.match(r"\w*Error\b", line)] or lines
    return f": {lines[-1][:200]}" if lines else ""


def make_scratch_folder(cleanup: ExitStack) -> Path:
    """Make the temporary folder for an invocation's snapshots and trials."""
    scratch = Path(mkdtemp(prefix="spangate-")).resolve()
    cleanup.callback(workspace.remove, scratch)
    return scratch


def start_executors(
    suite: Suite,
    plan: RunPlan,
    scratch: Path,
    slots: int,
    keeps_output: bool,
    cleanup: ExitStack,
    proxy_setup: ProxySetup | None = None,
) -> dict[str, TrialExecutor]:
    """Return an executor for each side, once its agent and the suite's checks are imported."""
    sandbox = Sandbox() if plan.sandbox else None
    user_model = connect_user_model(suite, plan.select_cases(suite), cleanup)
    proxy = (
        cleanup.enter_context(closing(proxy_setup.start(plan, scratch))) if proxy_setup else None
    )
    fork_launchers: list[ForkLauncher] = []

    def start_launcher(setup: ForkServerSetup, environment: dict[str, str], home: Path) -> Launcher:
        launcher: Launcher = SpawnLauncher(environment)
        if CAN_FORK:
            if sandbox:  # even the import has to happen inside it
                setup, home = ForkServerSetup(setup.scratch), Path()
            fork_launchers.append(launcher := ForkLauncher(setup, environment, slots, home))
        cleanup.callback(launcher.close)
        return launcher

    shared_environment, candidate_home = (
        _build_environment(plan, proxy),
        plan.find_home("candidate"),
    )
    guards = {}
    if plan.has_two_checkouts:
        guards = create_import_guards(candidate_home, plan.find_home("baseline"), scratch)
    references, check_launcher = plan.list_python_checks(suite), None
    scores = list(find_workspace_scores(suite, plan.timeout))
    if references or scores or guards:  # apart from the agent, whose import could alter a check
        setup = ForkServerSetup(
            str(scratch),
            checks=[(each, suite.folder) for each in references],
            scores=Suite(scores=suite.scores, folder=suite.folder) if scores else None,
        )
        check_launcher = start_launcher(setup, shared_environment, candidate_home)

    checks, executors = SuiteChecks(suite.checks), {}
    for side, agent in plan.agents.items():
        guard, home = guards.get(side), plan.find_home(side)
        environment = shared_environment
        if guard:
            environment = guard.build_environment(environment, home)
        if plan.against:
            cache = _make_cache_folder(scratch / f"cache-{side}")
            environment = environment | {"XDG_CACHE_HOME": str(cache)}
        launcher = start_launcher(
            _build_setup(suite, plan, agent, scratch, proxy), environment, home
        )
        executors[side] = TrialExecutor(
            agent_launcher=launcher,
            check_launcher=check_launcher or launcher,
            scratch=scratch,
            checks=checks,
            scores=scores,
            timeout_s=plan.timeout,
            sandbox=sandbox,
            import_guard=guard,
            keeps_output=keeps_output,
            user_model=user_model,
            proxy=proxy,
        )

    try:
        for each in fork_launchers:
            each.wait_until_ready()
    finally:  # a failed import may be the hook's doing, which is then the better message
        for guard in guards.values():
            guard.verify()
    for reference in references:
        checks.python[reference] = executors["candidate"].load_check(reference, suite.folder)
    return executors


def _build_setup(
    suite: Suite, plan: RunPlan, agent: str | None, scratch: Path, proxy: TrialProxy | None
) -> ForkServerSetup:
    """Return what an agent's fork server imports, with the modules that only some trials need."""
    cases = plan.select_cases(suite)
    has_cost_limit = any((plan.max_cost, *(case.budget.max_cost for case in cases)))
    is_needed = {
        "spangate.runner.child.command_agent": agent is None,
        "spangate.runner.child.replay": plan.replay or any(case.replay for case in cases),
        "spangate.runner.child.proxy_access": proxy,
        "time_machine": plan.clock or any(case.clock for case in cases),
        "genai_prices.data": agent and has_cost_limit and not suite.prices,
    }
    modules = [module for module in is_needed if is_needed[module]]
    forbidden = tuple(dict.fromkeys(name for case in cases for name in case.forbidden))
    policy = narrow_for_agent(suite, Case(forbidden=forbidden))
    urls = proxy.share() if proxy else {}
    return ForkServerSetup(str(scratch), agent, modules, environment=urls, import_policy=policy)


def _build_environment(plan: RunPlan, proxy: TrialProxy | None) -> dict[str, str]:
    environment = {k: v for k, v in os.environ.items() if k not in _UNINHERITED_VARIABLES}
    environment["SPANGATE_KEY"] = get_redaction_key()
    environment["OTEL_TRACES_SAMPLER"] = "always_on"
    environment[IMPORT_PATH_VARIABLE] = os.pathsep.join(plan.import_path)
    environment.setdefault("PYTHONUNBUFFERED", "1")  # so that a process that dies leaves its output
    environment.setdefault("PYTHONHASHSEED", str(plan.seed % 2**32))
    # So that `python` in a check is the one that has the project's packages.
    programs = (str(Path(sys.executable).parent), environment.get("PATH", os.defpath))
    environment["PATH"] = os.pathsep.join(programs)
    return proxy.adapt_environment(environment) if proxy else environment


def _make_cache_folder(folder: Path) -> Path:
    """Make one side's cache folder, so that it never gets the other side's cached answers."""
    users = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    folder.mkdir()
    for name in _SHARED_CACHES:
        with suppress(OSError):  # the user has no such cache, or the system allows no links
            (folder / name).symlink_to((users / name).resolve(strict=True))
    return folder
