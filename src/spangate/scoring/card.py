"""The verdict on one run and all that is measured about it. `None` always means unknown."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from spangate.rules import CardFinding as CardFinding  # TEMP: import it from spangate.rules

SuccessSource = Literal["acceptance", "reward", "crash", "path", "judge", "final_state"]


class Card(Struct, kw_only=True, gc=False):
    run_id: str
    case_id: str | None
    trial: int | None
    critical: bool
    labels: dict[str, str]  # task type, model, versions, and any attribute that was asked for
    start_ns: int | None
    complete: bool

    success: bool | None
    success_source: SuccessSource | None
    passed: bool | None
    errored: str | None = None  # why the infrastructure lost this trial, which is then no evidence
    regraded: bool = False  # by another suite than the one that was stored with it
    path_ok: bool | None
    findings: list[CardFinding]
    first_deviation: CardFinding | None = None
    unchecked: list[CardFinding]  # rules that could not check, or crashed
    gaps: list[str]  # why the run is incomplete

    acceptance: dict[str, bool | None]
    completion: float | None
    safety_violations: int
    takeover: bool | None  # None where its source cannot record one
    undone: bool | None
    budget_exhausted: bool

    total_steps: int | None
    model_calls: int | None
    tool_calls: int | None
    failed_tool_calls: int | None
    calls_by_tool: dict[str, int]
    tool_errors: list[tuple[str, str | None]]  # tool and error code, a pair a failed call
    faults: list[str] = []  # the kinds that the runner injected
    futile_retries: int = 0  # calls made again after permission for them was denied
    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    duration_s: float | None

    # Each share is kept as its two counts, so that it can be pooled over runs.
    right_tools: int | None
    tools_judged: int | None
    valid_arguments: int
    arguments_checked: int
    supported_claims: int | None
    claims: int | None
    dangerous_actions: int
    intercepted_actions: int
    repeated_actions: int
    replans: int
    idle_replans: int

    tool_selection_accuracy: float | None
    argument_validity: float | None
    evidence_coverage: float | None
    tool_success_rate: float | None
    steps_efficiency: float | None
    soft_score: float | None

    node_count: int | None
    loops_detected: int
    loop_nodes: list[str]
    failure_attribution: str | None
    has_memory_recall: bool | None
    has_reflection: bool | None
    has_conflict_correction: bool | None
    has_code_execution: bool | None
