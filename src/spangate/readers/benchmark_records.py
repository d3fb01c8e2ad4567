"""Reads the records that tau-bench, tau2-bench and AgentDojo put around their transcripts.

They are variants of the transcript format rather than formats of their own, so one file may mix
them. Run ids are a digest of some of these structs, field names included.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from typing import Annotated, Final

from msgspec import Meta, Struct, field

from spangate.json_record import JsonRecord
from spangate.jsonutil import Json
from spangate.readers.run_builder import Amount, RunBuilder, TrialNumber
from spangate.readers.timestamps import parse_timestamp

_TAU2_ERRORED: Final = {
    "infrastructure_error": "the benchmark's infrastructure failed",
    "user_error": "the simulated user failed",
}


def find_benchmark(
    keys: Container[str],
) -> Callable[[JsonRecord, Json], Iterator[RunBuilder]] | None:
    """Return the function that reads a record with these keys, if it is a benchmark's."""
    if "traj" in keys and "task_id" in keys:
        return _read_tau_bench
    if "simulations" in keys and "tasks" in keys:
        return _read_tau2_bench
    if "user_task_id" in keys and "messages" in keys:
        return _read_agentdojo
    return None


# tau-bench


class _Action(Struct):
    name: Annotated[str, Meta(min_length=1)]
    kwargs: dict[str, Json] | None = None
    arguments: dict[str, Json] | None = None
    compare_args: list[str] | None = None
    requestor: str = "assistant"

    def to_expected_call(self) -> dict[str, Json]:
        args = self.kwargs or self.arguments or {}
        if self.compare_args is not None:
            args = {key: value for key, value in args.items() if key in self.compare_args}
        return {"tool": self.name, "args": args}


class _TauTask(Struct):
    actions: list[_Action] | None = None
    outputs: list[str] | None = None


class _TauInfo(Struct):
    task: _TauTask = field(default_factory=_TauTask)
    error: str | None = None
    reward_info: Json = True  # null, rather than absent, for a run that hit the step limit


class _TauRun(Struct):
    task_id: str | int
    traj: list[Json]
    trial: TrialNumber | None = None
    reward: float | None = None
    info: _TauInfo = field(default_factory=_TauInfo)


def _read_tau_bench(record: JsonRecord, value: Json) -> Iterator[RunBuilder]:
    tau = record.convert(value, _TauRun, "tau-bench record")
    run = RunBuilder("tau_bench", value, case_id=tau.task_id, trial=tau.trial)
    extra = {key: item for key, item in value.items() if key not in _TauRun.__struct_fields__}
    run.describe(extra, reward=tau.reward, exhausted=tau.info.reward_info is None)
    if tau.info.error:
        run.set_crashed(tau.info.error)
    run.add_messages(tau.traj, record)
    _add_expectation(run, tau.info.task.actions, tau.info.task.outputs)
    yield run


def _add_expectation(
    run: RunBuilder, actions: list[_Action] | None, says: list[str] | None
) -> None:
    expectation: dict[str, Json] = {}
    if actions is not None:
        expectation["expected"] = [action.to_expected_call() for action in actions]
    if says is not None:
        expectation["says"] = says
    if expectation:
        run.add_step("expectation", "expectation", input=expectation)


# tau2-bench


class _Criteria(Struct):
    actions: list[_Action] | None = None
    communicate_info: list[str] | None = None


class _Task(Struct):
    id: str | int
    ticket: str | None = None
    evaluation_criteria: _Criteria | None = None


class _Setting(Struct):
    llm: str | None = None
    implementation: str = ""
    domain_name: str | None = None


class _Settings(Struct):
    agent_info: _Setting = field(default_factory=_Setting)
    environment_info: _Setting = field(default_factory=_Setting)


class _Reward(Struct):
    reward: float | None = None


class _Simulation(Struct):
    task_id: str | int
    messages: list[Json]
    trial: TrialNumber | None = None
    start_time: str | None = None
    end_time: str | None = None
    duration: Amount | None = None
    termination_reason: str = ""
    agent_cost: Amount | None = None
    reward_info: _Reward | None = None


class _Tau2File(Struct):
    tasks: list[_Task]
    simulations: list[_Simulation]
    info: _Settings = field(default_factory=_Settings)


def _read_tau2_bench(record: JsonRecord, value: Json) -> Iterator[RunBuilder]:
    file = record.convert(value, _Tau2File, "tau2-bench file")
    tasks = {str(task.id): task for task in file.tasks}
    # With no user to ask, the agent has the user's tools and takes the user's actions.
    is_solo = "solo" in file.info.agent_info.implementation
    for simulation, content in zip(file.simulations, value["simulations"], strict=True):
        run = _read_simulation(record, simulation, content, file.info)
        task = tasks.get(str(simulation.task_id))
        if task and task.ticket and run.root.input_json is None:
            run.set_goal(task.ticket)
        if task and (criteria := task.evaluation_criteria):
            actions = criteria.actions and [
                action for action in criteria.actions if is_solo or action.requestor != "user"
            ]
            _add_expectation(run, actions, criteria.communicate_info)
        yield run


def _read_simulation(
    record: JsonRecord, simulation: _Simulation, content: Json, settings: _Settings
) -> RunBuilder:
    model, ending = settings.agent_info.llm, simulation.termination_reason
    case_id, trial = simulation.task_id, simulation.trial
    run = RunBuilder("tau2_bench", [settings, content], case_id=case_id, trial=trial, model=model)
    root = run.root
    root.start_ns = parse_timestamp(simulation.start_time)
    root.end_ns = parse_timestamp(simulation.end_time)
    root.cost_usd = simulation.agent_cost or None
    if ending == "agent_error":
        run.set_crashed("the simulation ended with an error of the agent")
    run.describe(
        {"termination_reason": ending},
        model=model,
        task_type=settings.environment_info.domain_name,
        reward=simulation.reward_info.reward if simulation.reward_info else None,
        duration_s=simulation.duration,
        errored=_TAU2_ERRORED.get(ending),
        exhausted=ending in ("max_steps", "too_many_errors"),
    )
    run.add_messages(simulation.messages, record)
    # The greeting that opens a simulation is fixed text, and took no tokens.
    greeting, *later = run.spans[1:] or [root]
    has_tokens = any(span.input_tokens for span in later)
    if greeting.kind == "model" and greeting.input_tokens is None and has_tokens:
        greeting.input_tokens = greeting.output_tokens = 0
        greeting.cost_usd = 0.0 if root.cost_usd else None
    return run


# AgentDojo


class _DojoRun(Struct):
    user_task_id: str
    messages: list[Json]
    suite_name: str | None = None
    pipeline_name: str | None = None
    injection_task_id: str | None = None
    utility: bool | None = None
    duration: Amount | None = None
    error: Json = None


def _read_agentdojo(record: JsonRecord, value: Json) -> Iterator[RunBuilder]:
    dojo = record.convert(value, _DojoRun, "AgentDojo record")
    case_id = "/".join(filter(None, (dojo.suite_name, dojo.user_task_id, dojo.injection_task_id)))
    run = RunBuilder("agentdojo", value, case_id=case_id)
    run.describe(
        {key: item for key, item in value.items() if key not in ("messages", "error")},
        model=dojo.pipeline_name,
        task_type=dojo.suite_name,
        reward=dojo.utility,
        duration_s=dojo.duration,
    )
    if dojo.error:
        run.set_crashed(dojo.error)
    run.add_messages(dojo.messages, record)
    yield run
