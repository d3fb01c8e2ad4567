"""The records that tau-bench, tau2-bench and AgentDojo put around their transcripts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from msgspec import Struct, field

from spangate import conventions
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text, dump
from spangate.outcomes import record_failure
from spangate.readers.conversation import Conversation
from spangate.readers.run_builder import Amount, RunBuilder, TrialNumber, fingerprint
from spangate.readers.timestamps import parse_timestamp

BenchmarkReader = Callable[[JsonRecord, Json], Iterator[RunBuilder]]

_LOST = {
    "infrastructure_error": "the benchmark's infrastructure failed",
    "user_error": "the simulated user failed",
}


def reader_for(keys: Mapping[str, object]) -> BenchmarkReader | None:
    if "traj" in keys and "task_id" in keys:
        return _tau_bench
    if "simulations" in keys and "tasks" in keys:
        return _tau2_bench
    if "user_task_id" in keys and "messages" in keys:
        return _agentdojo
    return None


class _Action(Struct):
    name: str
    kwargs: dict[str, Json] | None = None
    arguments: dict[str, Json] | None = None
    compare_args: list[str] | None = None
    requestor: str = "assistant"

    def expected(self) -> dict[str, Json]:
        args = self.kwargs or self.arguments or {}
        if self.compare_args is not None:
            args = {key: value for key, value in args.items() if key in self.compare_args}
        return {"tool": self.name, "args": args}


def _expect(rows: RunBuilder, actions: list[_Action] | None, says: list[str] | None) -> None:
    expectation: dict[str, Json] = {}
    if actions is not None:
        expectation["expected"] = [action.expected() for action in actions]
    if says is not None:
        expectation["says"] = says
    if expectation:
        rows.add("expectation", "expectation", input_json=dump(expectation))


class _TauTask(Struct):
    actions: list[_Action] | None = None
    outputs: list[str] | None = None


class _TauInfo(Struct):
    task: _TauTask = field(default_factory=_TauTask)
    error: str | None = None
    reward_info: Json = True


class _TauRun(Struct):
    task_id: str | int
    traj: list[Json]
    trial: TrialNumber | None = None
    reward: float | None = None
    info: _TauInfo = field(default_factory=_TauInfo)


def _tau_bench(record: JsonRecord, value: Json) -> Iterator[RunBuilder]:
    run = record.convert(value, _TauRun, "tau-bench record")
    rows = RunBuilder("tau_bench", fingerprint(value), str(run.task_id), run.trial)
    # A run that hit the step limit was never scored.
    unscored = run.info.reward_info is None or None
    extra = {key: item for key, item in value.items() if key not in _TauRun.__struct_fields__}
    rows.describe(extra, {conventions.REWARD: run.reward, conventions.EXHAUSTED: unscored})
    if run.info.error:
        record_failure(rows.root, run.info.error)
    Conversation(rows).add_all(record, run.traj)
    _expect(rows, run.info.task.actions, run.info.task.outputs)
    yield rows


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


class _Score(Struct):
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
    reward_info: _Score | None = None


class _Tau2File(Struct):
    tasks: list[_Task]
    simulations: list[_Simulation]
    info: _Settings = field(default_factory=_Settings)


def _tau2_bench(record: JsonRecord, value: Json) -> Iterator[RunBuilder]:
    file = record.convert(value, _Tau2File, "tau2-bench file")
    tasks = {str(task.id): task for task in file.tasks}
    for run, content in zip(file.simulations, value["simulations"], strict=True):
        trace_id = fingerprint([file.info, content])
        rows = RunBuilder("tau2_bench", trace_id, str(run.task_id), run.trial)
        _simulation(rows, record, run, file.info)
        task = tasks.get(str(run.task_id))
        if task and task.ticket and rows.root.input_json is None:
            rows.root.input_json = dump(task.ticket)
        if task and (criteria := task.evaluation_criteria):
            # With no user to ask, the agent has the user's tools and takes the user's actions.
            solo = "solo" in file.info.agent_info.implementation
            own = criteria.actions and [
                action for action in criteria.actions if solo or action.requestor != "user"
            ]
            _expect(rows, own, criteria.communicate_info)
        yield rows


def _simulation(
    rows: RunBuilder, record: JsonRecord, run: _Simulation, settings: _Settings
) -> None:
    root, model, ending = rows.root, settings.agent_info.llm, run.termination_reason
    root.start_ns, root.end_ns = parse_timestamp(run.start_time), parse_timestamp(run.end_time)
    root.cost_usd = run.agent_cost or None
    if ending == "agent_error":
        record_failure(root, "the simulation ended with an error of the agent")
    rows.describe(
        {"termination_reason": ending},
        {
            conventions.PREFIX + "model": model,
            conventions.PREFIX + "task_type": settings.environment_info.domain_name,
            conventions.REWARD: run.reward_info and run.reward_info.reward,
            conventions.DURATION_S: run.duration,
            conventions.ERRORED: _LOST.get(ending),
            conventions.EXHAUSTED: ending in ("max_steps", "too_many_errors") or None,
        },
    )
    Conversation(rows, model).add_all(record, run.messages)
    # The greeting that opens a simulation is fixed text, and took no tokens.
    opening, *later = rows.spans[1:] or [root]
    counted = any(span.input_tokens for span in later)
    if opening.kind == "model" and opening.input_tokens is None and counted:
        opening.input_tokens = opening.output_tokens = 0
        opening.cost_usd = 0.0 if root.cost_usd else None


class _DojoRun(Struct):
    user_task_id: str
    messages: list[Json]
    suite_name: str | None = None
    pipeline_name: str | None = None
    injection_task_id: str | None = None
    utility: bool | None = None
    duration: Amount | None = None
    error: Json = None


def _agentdojo(record: JsonRecord, value: Json) -> Iterator[RunBuilder]:
    run = record.convert(value, _DojoRun, "AgentDojo record")
    case_id = "/".join(filter(None, (run.suite_name, run.user_task_id, run.injection_task_id)))
    rows = RunBuilder("agentdojo", fingerprint(value), case_id)
    rows.describe(
        {key: item for key, item in value.items() if key not in ("messages", "error")},
        {
            conventions.PREFIX + "model": run.pipeline_name,
            conventions.PREFIX + "task_type": run.suite_name,
            conventions.REWARD: None if run.utility is None else float(run.utility),
            conventions.DURATION_S: run.duration,
        },
    )
    if run.error:
        record_failure(rows.root, as_text(run.error))
    Conversation(rows).add_all(record, run.messages)
    yield rows
