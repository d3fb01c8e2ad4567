"""`spangate.run_suite`, and the part of it that `spangate run` calls."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from datetime import timedelta
from typing import Any, Final, TypeAlias

import msgspec

from spangate.errors import InputError
from spangate.files import StrPath
from spangate.gating.quarantine import read_quarantine
from spangate.gating.suite_results import SuiteResults
from spangate.gating.thresholds import GatePolicy
from spangate.runner.parent.invocations import Invocation, count_invocations
from spangate.runner.parent.plan import RunPlan, parse_fault_kinds
from spangate.runner.parent.suite_runner import SuiteRunner
from spangate.runner.parent.trial_executor import make_scratch_folder
from spangate.runner.task import Task
from spangate.scoring.grader import Grader
from spangate.scoring.scores.declaration import ScoreFunction
from spangate.store import Store
from spangate.suite import Judge, Suite, as_suite
from spangate.text import parse_seconds

Agent: TypeAlias = str | Callable[[Task], Any]

_THRESHOLDS: Final = (
    *("tolerance", "min_score_drop", "allow_missing"),
    *("max_cost_increase", "max_steps_increase", "max_latency_increase"),
)

_log = logging.getLogger("spangate")


def run_suite(
    suite: Suite | StrPath,
    agent: Agent | None = None,
    *,
    against: Agent | None = None,
    vary: Mapping[str, Iterable[Any]] | None = None,
    progress: Callable[[int], None] | None = None,
    **options: Any,
) -> SuiteResults:
    """Run each case several times, each trial in its own process and folder, and grade the runs.

    An agent is a function that takes a task, or its MODULE:FUNCTION. `against` is a baseline to
    gate it against, and `vary` lists the values to try for each name in `task.params`. The
    `options` are those of `spangate run`, such as `command`, `trials`, `store`, `case`, `jobs`
    and `min_pass_rate`, and `scores` and `judge` as for `evaluate`. The result is an `Evaluation`,
    and is false where the command exits with 3 or 4. Bad input raises `InputError`.
    """
    # Only Python callers need this, and it loads the tracing SDK.
    from spangate.runner.parent import function_agents

    with ExitStack() as cleanup:
        import_path = function_agents.list_import_path()
        # Another checkout or machine has its own modules, and only a name leads to them.
        is_elsewhere = options.get("against_in") or options.get("ray")
        for name, given in {"agent": agent, "against": against}.items():
            options[name] = function_agents.find_reference(given) if callable(given) else given
            if callable(given) and options[name] is None:
                if is_elsewhere or options.get("resume"):
                    remedy = "Define it at the top level of a module that can be imported"
                    problem = "`resume`, `ray` and `against_in` cannot find the agent by its name"
                    raise InputError(problem, remedy=remedy)
                folder = make_scratch_folder(cleanup)
                options[name] = function_agents.write_module(given, folder, name)
                import_path.append(str(folder))
        if not is_elsewhere:
            options["import_path"] = import_path
        return prepare_runner(suite, vary=_list_values(vary or {}), **options).run(progress)


def prepare_runner(
    suite: Suite | StrPath,
    *,
    store: StrPath = "runs",
    scores: Sequence[ScoreFunction] = (),
    judge: Judge | str | None = None,
    judge_url: str | None = None,
    quarantine: StrPath | None = None,
    min_pass_rate: float | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    resume: bool = False,
    verbose: bool = False,
    case_source: str | None = None,
    **plan_options: Any,
) -> SuiteRunner:
    """Check the options of `spangate run`, and return a runner for a new or resumed invocation."""
    thresholds = {name: plan_options.pop(name, None) for name in _THRESHOLDS}
    given = _read_plan_options(plan_options)
    if not resume and ("agent" in given) == ("command" in given):
        raise InputError("give either an agent or a command")
    if jobs is not None and jobs < 1:
        raise InputError("--jobs takes a number above 0")
    if not 0 <= (min_pass_rate or 0) <= 1:
        raise InputError("--min-pass-rate takes a share from 0 to 1")
    file = None if isinstance(suite, Suite) else os.fspath(suite)
    grader = build_grader(suite, scores, judge, judge_url)
    loaded = grader.suite
    policy = GatePolicy(
        quarantine=read_quarantine(quarantine) if quarantine else (),
        **{name: value for name, value in thresholds.items() if value is not None},
    )
    if resume:
        invocation = Invocation.resume(Store(store), loaded, given)
    else:
        plan = RunPlan(**given)  # first, so that a bad one leaves no store behind
        opened = Store(store, create=True)
        if plan.reuse_baseline and "seed" not in given:  # or it would repeat the stored trials
            plan = msgspec.structs.replace(plan, seed=count_invocations(opened))
        invocation = Invocation.begin(opened, plan)
    if "trials" in given and "against" in given:
        _log.warning(
            "With --against the gate chooses how many trials to run, so --trials is not used."
        )
    return SuiteRunner(
        grader,
        invocation,
        jobs=jobs,
        ray=ray,
        policy=policy,
        min_pass_rate=min_pass_rate,
        verbose=verbose,
        case_source=case_source,
        removed_cases=invocation.plan.find_removed_cases(loaded, file) if file else (),
    )


def build_grader(
    suite: Suite | StrPath,
    scores: Sequence[ScoreFunction],
    judge: Judge | str | None,
    judge_url: str | None,
) -> Grader:
    """Return the grader for trials that are about to run."""
    loaded, chosen_judge = as_suite(suite).choose_judge(judge, judge_url)
    if chosen_judge:  # it plays the simulated users too
        loaded = msgspec.structs.replace(loaded, judge=chosen_judge)
    grader = Grader(loaded, scores=scores, judge=chosen_judge, stores_scores=True)
    for scorer in grader.scorers.extra.values():
        if scorer.needs_workspace:  # the trial's process can only import it
            remedy = "Name it under `scores` in the suite"
            raise InputError(f"the score `{scorer.name}` takes `workspace`", remedy=remedy)
    rubrics = grader.rubric_names
    if rubrics and grader.acting_judge is None:
        _log.warning("No judge is named, so %s will be unknown. Give --judge.", ", ".join(rubrics))
    return grader


def _list_values(vary: Mapping[str, Iterable[Any]]) -> dict[str, list[Any]]:
    """Return the values as a trial will get them, which is through JSON."""
    listed = {}
    for name, values in vary.items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise InputError(f"vary[{name!r}] must be a list of values")
        try:
            listed[name] = json.loads(json.dumps(list(values), allow_nan=False))
        except (TypeError, ValueError) as error:
            remedy = "Give names, and let the agent look the objects up"
            raise InputError(f"vary[{name!r}]: {error}", remedy=remedy) from None
    return listed


def _read_age(age: object) -> float:
    seconds = age.total_seconds() if isinstance(age, timedelta) else parse_seconds(str(age))
    if seconds is None or seconds <= 0:
        raise InputError("--reuse-baseline takes an age with its unit, such as 12h or 7d")
    return seconds


def _read_plan_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are given, in the types of `RunPlan`."""
    types, given = {field.name: field.type for field in msgspec.structs.fields(RunPlan)}, {}
    uses_proxy = bool(options.get("proxy") or options.get("replay_model"))
    for name, value in options.items():
        if name not in types:
            raise TypeError(f"run_suite() got an unexpected keyword argument {name!r}")
        if value is None or value in ((), {}):
            continue
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if name == "reuse_baseline":
            value = _read_age(value)
        if name in ("case", "faults") and isinstance(value, str):
            value = (value,)
        try:
            given[name] = msgspec.convert(
                parse_fault_kinds(value, uses_proxy=uses_proxy) if name == "faults" else value,
                types[name],
            )
        except msgspec.ValidationError as error:
            raise InputError(f"`{name}`: {error}") from None
    return given
