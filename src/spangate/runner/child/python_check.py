"""Runs a `python` check, or a score that takes the workspace, apart from the agent's process."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

from msgspec.structs import replace

from spangate.analysis.known_values import KnownValues
from spangate.errors import InputError
from spangate.outcomes import read_declared_verdict
from spangate.redaction import to_jsonable
from spangate.runner.child.check_arguments import CHECK_PARAMETERS, collect_arguments
from spangate.runner.child.user_function import (
    enter_trial,
    import_function,
)
from spangate.runner.project_modules import digest_modules
from spangate.runner.protocol import CheckJob, ExitReport, SnapshotOrigin, TrialFolder, TrialJob
from spangate.scoring.scores import Scorer, load_scorers
from spangate.suite import Suite
from spangate.suite.user_code import await_if_needed, bind_by_name, import_reference
from spangate.tracing import state
from spangate.tracing.output.store_writer import TRIAL_FILE_VARIABLE


@cache
def load_check(reference: str, folder: str) -> Callable[..., Any]:
    """Import a check. Raise `InputError` unless it is a function whose parameters we can fill."""
    os.environ[TRIAL_FILE_VARIABLE] = os.devnull  # a `configure` in its module must open no store
    function: Callable[..., Any] = import_function(reference, folder)
    bind_by_name(function, CHECK_PARAMETERS, f"the check `{reference}`")
    return function


def load_scores(suite: Suite) -> dict[str, Scorer]:
    """Import the suite's scores and the installed ones, and return them by name."""
    os.environ[TRIAL_FILE_VARIABLE] = os.devnull
    return {scorer.name: scorer for scorer in load_scorers(suite)}


def run_score(job: TrialJob, check: CheckJob, folder: TrialFolder) -> ExitReport:
    """Call the score on the trial's workspace, which is not on its path, and report the result."""
    _verify_unchanged(check, job.suite)
    own = {name: score for name, score in job.suite.scores.items() if name == check.score}
    scorer = load_scores(replace(job.suite, scores=own))[check.score or ""]
    arguments = _enter_workspace(job, check, folder)
    return ExitReport(score=scorer.call(arguments, KnownValues(job.case.data).redact))


def run_check(job: TrialJob, check: CheckJob, folder: TrialFolder) -> ExitReport:
    """Call the check on the trial's workspace, and report its verdict."""
    _verify_unchanged(check, job.suite)
    function = load_check(check.reference, job.suite.folder)
    if check.load_only:
        takes_run = "run" in bind_by_name(function, CHECK_PARAMETERS, check.reference)
        return ExitReport(source=_collect_source(function), takes_run=takes_run)

    arguments = _enter_workspace(job, check, folder)
    if job.origin:
        if stale := _find_stale_import(check, job.origin, function):
            remedy = "Import it inside the function, which then gets the workspace's"
            problem = f"it imports the original {stale}, and not the agent's"
            return ExitReport(error=f"{problem}. {remedy}")
        sys.path[:0] = job.origin.import_paths(folder.workspace)
    sys.path.insert(0, str(folder.workspace))

    redact = KnownValues(job.case.data).redact
    try:
        result = _call_by_name(function, arguments)
        verdict = read_declared_verdict(await_if_needed(result))
    except AssertionError as error:
        return ExitReport(passed=False, error=redact(to_jsonable(error)))
    except BaseException as error:
        raised = to_jsonable(error).removesuffix(": ")
        remedy = "return False, or use `assert`, to fail the task"
        return ExitReport(error=redact(f"it raised {raised}; {remedy}"))
    reason = None if verdict.ok else verdict.reason
    return ExitReport(passed=verdict.ok, error=reason and redact(reason))


def _enter_workspace(job: TrialJob, check: CheckJob, folder: TrialFolder) -> dict[str, Any]:
    """Set this process up as the trial's was, and return the values that a function may take."""
    state.pipeline = None  # its calls are not the agent's
    arguments = collect_arguments(job, check, folder)
    enter_trial(job, folder)
    if job.origin:
        os.environ.update(job.origin.environment(folder.workspace))
    return arguments


def _verify_unchanged(check: CheckJob, suite: Suite) -> None:
    """Raise `InputError` if the function is yet to be imported, and its modules have changed."""
    if import_reference.cache_info().currsize or not check.digests:
        return
    now = digest_modules(check.reference, Path(suite.folder).resolve())
    if changed := [name for name, digest in check.digests.items() if now.get(name) != digest]:
        raise InputError(
            f"{changed[0]}, which `{check.reference}` uses, changed while the trials ran",
            remedy="Put it back. With --sandbox an agent cannot write to it",
        )


def _find_stale_import(
    check: CheckJob, origin: SnapshotOrigin, function: Callable[..., Any]
) -> str | None:
    """Return a file that the agent changed, but that is already imported from the original."""
    modules = (each for name, each in list(sys.modules.items()) if name != function.__module__)
    loaded = {getattr(module, "__dict__", {}).get("__file__") for module in modules}
    names = map(os.fsdecode, check.changed_files)
    return next((name for name in names if str(Path(origin.folder, name)) in loaded), None)


def _call_by_name(function: Callable[..., Any], values: dict[str, Any]) -> Any:
    """Call a function with those of the values that its parameters name."""
    positional, keywords = [], dict[str, Any]()
    for each in inspect.signature(function).parameters.values():
        if each.kind == each.POSITIONAL_ONLY:
            positional.append(values.pop(each.name, each.default))
        elif each.kind == each.VAR_KEYWORD:
            keywords |= values
        elif each.name in values:
            keywords[each.name] = values[each.name]
    return function(*positional, **keywords)


def _collect_source(check: Callable[..., Any]) -> str:
    """Return a check's code, with the project's functions, classes and constants that it uses."""
    first = inspect.unwrap(getattr(check, "func", check))
    texts, seen, pending = [], {id(first)}, [first]
    while pending:
        function = pending.pop()
        with suppress(OSError, TypeError, AttributeError):  # it is not a function, or has no file
            texts.append(inspect.getsource(function))
            names, own = function.__code__.co_names, function.__globals__
            modules = [own[name] for name in names if inspect.ismodule(own.get(name))]
            namespaces = [own, *map(vars, filter(_is_project_module, modules))]
            for value in (each[name] for each in namespaces for name in names if name in each):
                is_code = inspect.isfunction(value) or inspect.isclass(value)
                if isinstance(value, str | list | tuple | PurePath):
                    texts.append(repr(value))
                elif is_code and id(value) not in seen:
                    seen.add(id(value))
                    module = inspect.getmodule(value)
                    if value.__module__ == function.__module__ or _is_project_module(module):
                        pending.append(value)
    return "\n".join(texts)


def _is_project_module(module: ModuleType | None) -> bool:
    if module is None or module.__name__.split(".")[0] in {*sys.stdlib_module_names, "spangate"}:
        return False
    return {"site-packages", "dist-packages"}.isdisjoint(PurePath(module.__file__ or "").parts)
