"""The stored names that never change: error codes, marks and our own span attributes."""

from __future__ import annotations

from typing import Final, Literal

ErrorCode = Literal[
    "TIMEOUT",
    "RATE_LIMITED",
    "PERMISSION_DENIED",
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "UNAVAILABLE",
    "CANCELLED",
    "BLOCKED",
    "INTERNAL",
]

PREFIX: Final = "spangate."

# What a run is sliced by. Each is kept on the run's root as the attribute PREFIX + label.
USUAL_LABELS: Final = (
    "task_type",
    "model",
    "prompt_version",
    "tool_version",
    "tenant",
    "difficulty",
)
LABELS: Final = (
    *USUAL_LABELS,
    "commit",
    "invocation",
    "side",
    "snapshot",
    "faults",
    "retried",
    "fingerprints",
    "varied",  # see `varied_label`
    "gate",  # see `gating.gate_label`
)
# Every attribute that gives a label, and so survives pruning. Our own names come last and win.
LABEL_KEYS: Final = {
    "vcs.ref.head.revision": "commit",
    "vcs.repository.ref.revision": "commit",
    "git.commit.sha": "commit",
    "tenant.id": "tenant",
    "gen_ai.prompt.version": "prompt_version",
    **{PREFIX + label: label for label in LABELS},
}
AGENT_LABELS: Final = ("model", "prompt_version")  # if one differs, so does the agent
VERSION_LABELS: Final = ("invocation", "side", "varied")  # they tell versions of an agent apart

MAX_TRIAL: Final = 2**31 - 1  # the store keeps a trial's number in 32 bits
# The span ids that a reader makes start with this many digits, which are those of their root.
RECORD_ID_DIGITS: Final = 10

# The `process` of the spans that spangate adds to a trial, as opposed to the agent's own.
RUNNER_PROCESS: Final = "runner"
COMMAND_PROCESS: Final = "command"  # on the answer that a command agent printed
PROXY_DIALECT: Final = "spangate.proxy"  # of the spans that the model proxy makes

RECORDING_KEY_VARIABLE: Final = "SPANGATE_RECORDING_KEY"

# Facts on a run's root.
REWARD: Final = "spangate.reward"  # 0 to 1, from the code that checked the run
RECORDED_PASS: Final = "spangate.passed"  # the verdict in a results file
SCORES: Final = "spangate.scores"  # those that a record states: a number or null, by name
LOWER_IS_BETTER: Final = "spangate.lower_is_better"  # the names of such scores
CRITICAL: Final = "spangate.critical"
DURATION_S: Final = "spangate.duration_s"  # where the source has a duration but no times
EXHAUSTED: Final = "spangate.exhausted"  # a step, time or cost limit ended the run
ACCEPTANCE: Final = "spangate.acceptance"  # the names of the items that were due
PATH_UNKNOWN: Final = "spangate.path_unknown"  # the source may not show all tool calls
MODEL_CALLS_UNKNOWN: Final = "spangate.model_calls_unknown"  # its turns are not its model calls
GAPS: Final = "spangate.log.gaps"  # why a reader found the log incomplete, as a list of clauses
REVISION: Final = "spangate.log.revision"  # of a log that grows: a list that sorts the latest last
ERRORED: Final = "spangate.errored"  # why the infrastructure lost this trial
USER_REPORT: Final = "spangate.run.user"  # the turns, tokens and cost of a case's user
SHARING_REPORT: Final = "spangate.run.sharing"  # what it took from the baseline's trial
PROVENANCE: Final = "spangate.run.provenance"  # digests of the code and settings behind a trial
SPAN_COUNT: Final = "spangate.span_count"  # how many spans the run had, at least, beside its root
FOREIGN_CALLS: Final = "spangate.foreign_calls"  # how many tool spans a framework made in it
NESTED_CALLS: Final = "spangate.nested_calls"  # tools that the runs nested in it called
STRAY_CALLS: Final = "spangate.stray_calls"  # concurrent tools that may have been its own
TURNS_SAMPLED: Final = "spangate.turns_sampled"  # a sampler may have dropped turns of its session

SEED: Final = "spangate.seed"  # a trial's; in other runs it is a label

# Facts on other spans.
CLAIM: Final = "spangate.claim"  # on `finish`: the agent says that it succeeded, or gives up
SUITE_CHECK: Final = "spangate.suite_check"  # on a verifier that the runner ran, not the agent
CHANGED_FILE: Final = "spangate.changed_file"  # on a failed write that still changed its file
UNDONE: Final = "spangate.undone"  # on `feedback`: the user undid the work
RATING: Final = "spangate.rating"  # on `feedback`; a number survives pruning, so it is not listed
REVIEW: Final = "spangate.step.review"  # on such a span: the verdict, or the draw
MESSAGE_NUMBER: Final = "spangate.message"  # the place in a transcript, counted from 1
SPEAKER: Final = "spangate.log.speaker"  # on a model turn: which of several agents spoke
EXIT_CODE: Final = "spangate.log.exit_code"  # on a tool call in a log, if the log states one
SHARED: Final = "spangate.shared"  # on a model call: the reply is that of the baseline's trial
EVALUATION: Final = "spangate.evaluation"  # on such a span: the score or the decision

# All of the facts above. They survive pruning, and are not labels.
FACT_KEYS: Final = frozenset(
    {
        *(REWARD, RECORDED_PASS, CRITICAL, DURATION_S, EXHAUSTED, ACCEPTANCE, PATH_UNKNOWN),
        *(ERRORED, USER_REPORT, SPAN_COUNT, FOREIGN_CALLS, NESTED_CALLS, STRAY_CALLS),
        *(TURNS_SAMPLED, SHARING_REPORT, PROVENANCE, SHARED),
        *(CLAIM, SUITE_CHECK, CHANGED_FILE, UNDONE, MESSAGE_NUMBER, SPEAKER, EXIT_CODE),
        *(MODEL_CALLS_UNKNOWN, GAPS, REVISION, EVALUATION, SCORES, LOWER_IS_BETTER, REVIEW),
    }
)

MAX_RATING: Final = 1  # thumbs up; thumbs down is its negative

ASK: Final = "task.ask"  # the name of a `message` step

# Marks with a meaning of their own.
TAKEOVER: Final = "takeover"
REPLAN: Final = "replan"
