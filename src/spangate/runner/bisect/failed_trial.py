"""Finds a failed trial in a store, with all that it takes to run it again."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from spangate.errors import InputError
from spangate.proxy.recordings import load_recording_key
from spangate.redaction import get_default_redactor
from spangate.runner.parent.invocations import InvocationFile, find_invocation_file
from spangate.runner.parent.plan import RunPlan
from spangate.scoring.grader import Grader
from spangate.sources.lookup import RunLookup
from spangate.store import Store
from spangate.store.recording_files import list_recording_files
from spangate.suite import Case, Suite
from spangate.trajectory import Run


class FailedTrial(NamedTuple):
    """A run of `spangate run --proxy` that did not pass."""

    store: Store
    run: Run
    invocation: InvocationFile
    recording: bytes  # encrypted
    span_ids: list[str]  # of the model call that each recorded reply answered

    @classmethod
    def find(cls, store: Store, run_id: str) -> FailedTrial:
        """Return the trial, or raise `InputError` if it cannot be bisected."""
        run = RunLookup(store).find_run(run_id)
        invocation = find_invocation_file(store, run.labels.get("invocation"))
        if invocation is None:
            raise InputError(
                f"the run {run.run_id} is not a trial that `spangate run` made in this store",
                remedy="Make a case of it with `spangate promote`, and run that with --proxy",
            )
        if (passed := Grader(Suite()).grade_run(run).card.without_review().passed) is not False:
            outcome = "passed" if passed else "is not known to have failed"
            raise InputError(f"the run {run.run_id} {outcome}, so there is no step to find")
        if (file := list_recording_files(store.folder).get(run.run_id)) is None:
            raise InputError(
                f"the model's replies in the run {run.run_id} are not recorded",
                remedy="Run its case with --proxy. `prune` drops recordings with the full tier",
            )
        content = store.folder.read(file)
        replies = load_recording_key().decrypt(content, f"{store}/{file}").model_replies
        span_ids, steps = [str(each.span_id) for each in replies], {s.span_id for s in run.steps}
        if not (span_ids and steps.issuperset(span_ids)):
            raise InputError(f"the proxy could not read the replies in the run {run.run_id}")
        return cls(store, run, invocation, content, span_ids)

    def find_suite_file(self) -> str:
        """Return the file that its suite was read from, if that is still there."""
        if not ((file := self.invocation.suite_file) and Path(file).is_file()):
            raise InputError(
                f"cannot find the run's suite {file or ''}".strip(), remedy="Give --suite"
            )
        return file

    def find_case(self, suite: Suite) -> Case:
        """Return its case in the suite as that is now."""
        store_id = get_default_redactor().case_id
        if case := next((c for c in suite.cases if store_id(c.id) == self.run.case_id), None):
            return case
        raise InputError(f"the suite has no case `{self.run.case_id}`")

    def plan_reruns(self, case: Case, **options: Any) -> RunPlan:
        """Return its invocation's plan, narrowed to this trial's case, variant and fault."""
        plan, labels = self.invocation.plan, self.run.labels
        if self.invocation.hides_vary:
            raise InputError("this run cannot be repeated, as its --vary held a secret")
        variant = next((v for v in plan.variants if v.label == labels.get("varied", "")), None)
        if variant is None:
            remedy = "Set SPANGATE_KEY to the key that it ran with"
            raise InputError("cannot tell which values of --vary this run had", remedy=remedy)
        fault = labels.get("faults", "").partition(",")[0]
        repeated = RunPlan(
            case=(case.id,),
            seed=plan.seed,
            vary={name: [value] for name, value in variant.params.items()},
            faults=tuple(kind for kind in plan.faults if kind == fault),
            replay=plan.replay,
            clock=plan.clock,
            timeout=plan.timeout,
            sandbox=plan.sandbox,
            proxy=True,
        )
        return replace(repeated, **{k: v for k, v in options.items() if v is not None})
