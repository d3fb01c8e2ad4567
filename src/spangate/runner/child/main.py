"""The inside of a trial's process: `python -m spangate.runner.child.main FOLDER`, or a fork."""

from __future__ import annotations

import inspect
import os
import random
import sys
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, Final, NoReturn, cast

import msgspec
from opentelemetry.context import get_current
from opentelemetry.trace import get_current_span

from spangate.errors import BudgetExceeded, InputError
from spangate.outcomes import read_declared_verdict
from spangate.redaction import get_default_redactor, to_jsonable
from spangate.runner.child import python_checks
from spangate.runner.child.interceptor import TrialInterceptor, note_start, refusing_forbidden_calls
from spangate.runner.project_modules import source_digests, wraps_tools
from spangate.runner.protocol import ExitReport, SnapshotOrigin, TrialFolder, TrialJob
from spangate.runner.task import Task
from spangate.suite.user_code import import_reference
from spangate.tracing import config as setup
from spangate.tracing import run as runs
from spangate.tracing import state
from spangate.tracing.interop import global_provider as providers
from spangate.tracing.live_span import LiveSpan
from spangate.tracing.output.store_writer import TRIAL_FILE_VARIABLE, TrialFileWriter

_FLUSH_S: Final = 5.0


@cache
def load_agent(reference: str) -> Callable[[Task], Any]:
    """Import the agent with tracing on, so that its own `configure` has the last word."""
    if state.pipeline is None:
        setup.configure()
    sys.argv = [reference]  # ours mean nothing to a module that parses them
    agent: Callable[[Task], Any] = _load(reference, ".")
    try:
        inspect.signature(agent).bind(None)
    except TypeError:
        raise InputError(
            f"`{reference}` is not a function of one argument", remedy="Write it as `def f(task)`"
        ) from None
    except ValueError:
        pass  # a built-in, which has no signature to look at
    return agent


@cache
def load_check(reference: str, folder: str) -> Callable[..., Any]:
    """Import a `python` check, and refuse one that could not be called."""
    os.environ[TRIAL_FILE_VARIABLE] = os.devnull  # a `configure` in its module must open no store
    check: Callable[..., Any] = _load(reference, folder)
    python_checks.validate(reference, check)
    return check


def _load(reference: str, folder: str) -> Any:
    try:
        return import_reference(reference, folder)
    except InputError as error:
        frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
        module = next((frame for frame in frames if frame.name == "<module>"), None)
        if module is None:
            raise
        raise InputError(str(error), file=module.filename, line=module.lineno) from None
    except SystemExit:
        remedy = 'Put its own start under `if __name__ == "__main__":`'
        raise InputError(f"importing `{reference}` ends the program", remedy=remedy) from None


def main(root: str) -> NoReturn:
    folder = TrialFolder(Path(root))
    job = folder.read_job()
    leave = partial(_leave, folder, os.getpid())
    try:
        if job.has_import_hook and job.check is None:
            _prepare_imports(job)
        if job.command is not None:
            from spangate.runner.child.command_agent import run_command

            leave(run_command(job, folder, _task(job, folder)))
        elif job.check is not None:
            leave(_run_check(job, folder, job.check))
        else:
            os.environ[TRIAL_FILE_VARIABLE] = str(folder.spans)
            with refusing_forbidden_calls(job.suite):
                agent = load_agent(job.agent or "")
            leave(_run_agent(job, folder, agent, leave))
    except InputError as error:
        leave(ExitReport(refusal=str(error)))


def _prepare_imports(job: TrialJob) -> None:
    from spangate.runner.launch import import_guard as checkouts

    checkouts.require_hook()
    suite = job.suite
    comparers = [tool.same_args for tool in suite.tools.values() if tool.same_args]
    with checkouts.suite_imports():
        for reference in (*suite.rules, *comparers):
            import_reference(reference, suite.folder)


def _leave(folder: TrialFolder, pid: int, ending: ExitReport) -> NoReturn:
    """End at once: a thread or an exit handler of the agent's must not hold the trial open."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    if os.getpid() == pid:  # and not a fork of the agent's
        folder.ending.write_bytes(msgspec.json.encode(ending))
    os._exit(0)


def _task(job: TrialJob, folder: TrialFolder, on_finish: Callable[..., None] | None = None) -> Task:
    case = job.suite.defaults
    return Task(
        id=case.id,
        goal=case.goal or "",
        trial=job.trial,
        seed=job.seed,
        workspace=folder.workspace,
        tools=case.tools,
        budget=case.budget,
        on_finish=on_finish,
    )


def _settle_in(job: TrialJob, folder: TrialFolder) -> None:
    os.chdir(folder.workspace)
    os.environ["PWD"] = str(folder.workspace)
    random.seed(job.seed)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(job.seed)
    if job.clock is not None:
        from spangate.runner.child.clock import freeze

        freeze(job.clock)


def _run_agent(
    job: TrialJob,
    folder: TrialFolder,
    agent: Callable[[Task], Any],
    leave: Callable[[ExitReport], NoReturn],
) -> ExitReport:
    if (
        job.needs_tools
        and not state.tool_accesses
        and not wraps_tools(job.agent or "", Path(job.home))
    ):
        raise _no_wrapped_tool(job)
    pipeline = state.pipeline
    assert pipeline is not None and isinstance(pipeline.store, TrialFileWriter)
    pipeline.store.location = str(folder.spans)
    os.environ["TRACEPARENT"] = job.traceparent
    _settle_in(job, folder)
    state.interceptor = supervisor = TrialInterceptor(job, leave)
    case = job.suite.defaults
    run = runs.run(
        case.id, goal=case.goal, run_id=job.run_id, traceparent=job.traceparent, always_sample=True
    )
    crashed, cause = False, None
    try:
        with run:
            note_start(cast(LiveSpan, get_current_span()).row)
            pipeline.outer_context = get_current()  # for threads that lose their context
            with suppress(BudgetExceeded):
                answer = _result(agent(_task(job, folder, run.finish)))
                if answer is not None and not supervisor.finished:
                    run.finish(answer)
    except BaseException as error:
        crashed, cause = True, _cause(error)
        traceback.print_exc()
    if providers.application is not None:
        setup.flush(_FLUSH_S)
    if job.needs_tools and not state.tool_accesses and not crashed:
        raise _no_wrapped_tool(job)
    return ExitReport(cause=cause)


def _no_wrapped_tool(job: TrialJob) -> InputError:
    return InputError(
        f"{job.needs_tools} needs the agent's tools wrapped in @spangate.tool, and none is",
        remedy="Put that decorator on each tool, under your framework's own",
    )


def _cause(error: BaseException) -> str | None:
    """The exception that a framework wrapped in its own, which may be the provider's."""
    members = getattr(error, "exceptions", None)  # of a task group
    cause = members[0] if isinstance(members, tuple) and members else error.__cause__
    return None if cause is None else get_default_redactor().text(to_jsonable(cause))


def _run_check(job: TrialJob, folder: TrialFolder, reference: str) -> ExitReport:
    is_preloaded = load_check.cache_info().currsize > 0
    if not (job.load_only or is_preloaded):
        _refuse_changed_check(job, reference)
    check = load_check(reference, job.suite.folder)
    if job.load_only:
        return ExitReport(source=python_checks.source_of(check))
    state.pipeline = None  # its calls are not the agent's
    _settle_in(job, folder)
    if job.origin:
        if stale := _imported_original(job, job.origin, check):
            remedy = "Import it inside the function, which then gets the workspace's"
            return ExitReport(
                error=f"it imports the original {stale}, and not the agent's. {remedy}"
            )
        sys.path[:0] = job.origin.import_paths(folder.workspace)
        os.environ.update(job.origin.environment(folder.workspace))
    sys.path.insert(0, str(folder.workspace))
    given = {"workspace": folder.workspace, "task": _task(job, folder), "answer": job.answer}
    redact = get_default_redactor().text
    try:
        verdict = read_declared_verdict(_result(python_checks.call(check, given)))
    except AssertionError as error:
        return ExitReport(passed=False, error=redact(to_jsonable(error)))
    except BaseException as error:
        remedy = "return False, or use `assert`, to fail the task"
        return ExitReport(
            error=redact(f"it raised {to_jsonable(error).removesuffix(': ')}; {remedy}")
        )
    reason = None if verdict.ok else verdict.reason
    return ExitReport(passed=verdict.ok, error=reason and redact(reason))


def _imported_original(
    job: TrialJob, origin: SnapshotOrigin, check: Callable[..., Any]
) -> str | None:
    """A file that the agent changed, and that was imported from the snapshot's source."""
    modules = (each for name, each in list(sys.modules.items()) if name != check.__module__)
    loaded = {getattr(module, "__dict__", {}).get("__file__") for module in modules}
    names = map(os.fsdecode, job.changed)
    return next((name for name in names if str(Path(origin.folder, name)) in loaded), None)


def _refuse_changed_check(job: TrialJob, reference: str) -> None:
    now = source_digests(reference, Path(job.suite.folder).resolve())
    if changed := [name for name, digest in job.check_digests.items() if now.get(name) != digest]:
        raise InputError(
            f"{changed[0]}, which the check `{reference}` uses, changed while the trials ran",
            remedy="Put it back. With --sandbox an agent cannot write to it",
        )


def _result(outcome: Any) -> Any:
    if not inspect.isawaitable(outcome):
        return outcome
    import asyncio

    async def wait(pending: Awaitable[Any]) -> Any:
        return await pending

    return asyncio.run(wait(outcome))


if __name__ == "__main__":
    main(sys.argv[1])
