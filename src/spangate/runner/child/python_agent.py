"""Runs an `--agent`: a Python function, called inside a traced run."""

from __future__ import annotations

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Final, cast

from opentelemetry.context import get_current
from opentelemetry.trace import get_current_span

from spangate.errors import BudgetExceeded, InputError
from spangate.redaction import get_default_redactor, to_jsonable
from spangate.runner.child.ask import ask_user
from spangate.runner.child.interceptor import (
    TrialInterceptor,
    forbid_calls_on_import,
    write_provisional_span,
)
from spangate.runner.child.user_function import (
    build_task,
    enter_trial,
    import_function,
)
from spangate.runner.project_modules import uses_tool_decorator
from spangate.runner.protocol import (
    IMPORT_PATH_VARIABLE,
    ExitFunction,
    ExitReport,
    TrialFolder,
    TrialJob,
)
from spangate.runner.task import Task
from spangate.suite.user_code import await_if_needed
from spangate.tracing import state
from spangate.tracing.config import configure
from spangate.tracing.lifecycle import flush
from spangate.tracing.live_span import LiveSpan
from spangate.tracing.output.pipeline import Pipeline
from spangate.tracing.output.store_writer import TRIAL_FILE_VARIABLE, TrialFileWriter
from spangate.tracing.run import emit_instant, run
from spangate.trajectory import Span

MAX_FLUSH_S: Final = 5.0


class _WatchedParams(dict[str, Any]):
    """Notes which names are read, as a misspelled `--vary` compares an agent with itself."""

    def __init__(self, params: dict[str, Any]) -> None:
        super().__init__(params)
        self.read_names: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read_names.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read_names.add(name)
        return super().get(name, default)

    def __iter__(self) -> Iterator[str]:  # which also makes `**params` and `dict` read each name
        return super().__iter__()

    def __getattribute__(self, attribute: str) -> Any:
        if attribute in ("items", "values", "copy", "pop", "setdefault"):
            self.read_names.update(self)
        return super().__getattribute__(attribute)


@cache
def load_agent(reference: str) -> Callable[[Task], Any]:
    """Import the agent. Tracing is configured first, so that its own `configure` wins."""
    if state.pipeline is None:
        configure()
    sys.argv = [reference]  # ours would confuse a module that parses them
    if import_path := os.environ.get(IMPORT_PATH_VARIABLE):
        sys.path[:] = import_path.split(os.pathsep)
    agent: Callable[[Task], Any] = import_function(reference, ".")
    try:
        inspect.signature(agent).bind(None)
    except TypeError:
        raise InputError(
            f"`{reference}` is not a function of one argument", remedy="Write it as `def f(task)`"
        ) from None
    except ValueError:
        pass  # a built-in, which has no signature
    return agent


def run_agent(job: TrialJob, folder: TrialFolder, exit_with: ExitFunction) -> ExitReport:
    """Call the job's agent. Its spans go to the trial's folder as they start and end."""
    reference, case = job.agent or "", job.case
    os.environ[TRIAL_FILE_VARIABLE] = str(folder.spans)
    with forbid_calls_on_import(job.suite):
        agent = load_agent(reference)
    # An agent may wrap its tools only as it runs. If its source suggests so, ask again afterwards.
    if _lacks_wrapped_tools(job) and not uses_tool_decorator(reference, Path(job.home)):
        raise _no_wrapped_tools_error(job)

    pipeline = state.pipeline
    assert pipeline is not None and isinstance(pipeline.store, TrialFileWriter)
    pipeline.store.location = str(folder.spans)
    os.environ["TRACEPARENT"] = job.traceparent
    post_settings(job)
    enter_trial(job, folder)
    state.interceptor = interceptor = TrialInterceptor(job, exit_with)
    handle = run(
        case.id, goal=case.goal, run_id=job.run_id, traceparent=job.traceparent, always_sample=True
    )

    def add_step(row: Span) -> None:
        emit_instant(row, pipeline.outer_context, {})

    def ask(message: object) -> str | None:
        with interceptor.exclude_time():
            return ask_user(job, folder, add_step, exit_with, message)

    params = _WatchedParams(job.params)
    task = build_task(job, folder, params=params, on_finish=handle.finish, on_ask=ask)
    crashed, cause = False, None
    try:
        with handle:
            write_provisional_span(cast(LiveSpan, get_current_span()).row)
            pipeline.outer_context = get_current()  # for threads that lose their context
            with suppress(BudgetExceeded):
                answer = await_if_needed(agent(task))
                if answer is not None and not interceptor.has_finished:
                    handle.finish(answer)
    except BaseException as error:
        crashed, cause = True, _describe_cause(error)
        traceback.print_exc()

    post_settings(job)  # again, as the agent may have configured tracing since
    if Pipeline.application is not None:
        flush(MAX_FLUSH_S)
    if _lacks_wrapped_tools(job) and not crashed:
        raise _no_wrapped_tools_error(job)
    read_params = None if crashed else list(params.read_names)
    return ExitReport(cause=cause, read_params=read_params, wraps_tools=bool(state.tool_accesses))


def post_settings(job: TrialJob) -> None:
    """Tell the model proxy, if there is one, what this process redacts."""
    if job.proxy:
        from spangate.runner.child import proxy_access

        proxy_access.post_settings(job, job.proxy)


def _lacks_wrapped_tools(job: TrialJob) -> bool:
    return job.tool_feature is not None and not state.tool_accesses


def _no_wrapped_tools_error(job: TrialJob) -> InputError:
    return InputError(
        f"{job.tool_feature} needs the agent's tools wrapped in @spangate.tool, and none is",
        remedy="Put that decorator on each tool, under your framework's own"
        + (", or take `replay` off the case" if job.recording else ", or add --proxy"),
    )


def _describe_cause(error: BaseException) -> str | None:
    """Describe the exception that a framework wrapped in its own. It may be the provider's."""
    members = getattr(error, "exceptions", None)  # of an exception group
    cause = members[0] if isinstance(members, tuple) and members else error.__cause__
    return None if cause is None else get_default_redactor().text(to_jsonable(cause))
