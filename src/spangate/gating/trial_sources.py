"""From what the user names to one version's trials. Results files never load the trace pipeline."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias, TypeVar

from msgspec.structs import replace

from spangate.conventions import VERSION_LABELS
from spangate.errors import InputError
from spangate.gating.trials import Trial, build_trials, refuse_repeats, trial_of_row
from spangate.gating.verdict import names
from spangate.json_record import MIB
from spangate.readers.input_file import STDIN, File, open_input, read_records
from spangate.readers.result_rows import ResultRow, is_results_file, read_results

if TYPE_CHECKING:
    from spangate.results.evaluation import Evaluation
    from spangate.suite import Suite

Sources: TypeAlias = "File | Iterable[File | Trial] | Evaluation"
Where: TypeAlias = Mapping[str, str]


class Labelled(Protocol):
    @property
    def case_id(self) -> str | None: ...
    @property
    def labels(self) -> Mapping[str, str]: ...


L = TypeVar("L", bound=Labelled)

_log = logging.getLogger("spangate")


def load_suite(suite: Suite | File | None) -> Suite | None:
    if not isinstance(suite, str | os.PathLike):
        return suite
    from spangate.suite import Suite

    return Suite.load(suite)


def load_trials(
    sources: Sources, suite: Suite | None, where: Where, side: str | None
) -> tuple[list[Trial], list[str]]:
    """The trials, and the notes on the suite. An `Evaluation` keeps its own verdicts."""
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    if isinstance(sources, Iterable):
        given = list(sources)
        trials = [each for each in given if isinstance(each, Trial)]
        with sorted_out(each for each in given if not isinstance(each, Trial)) as (results, traces):
            rows, evaluation = _read(results, traces, suite, list(where))
        trials += rows
    else:
        trials, evaluation = [], sources
    if evaluation is not None:
        trials += build_trials(evaluation.runs, evaluation.suite)
    if suite:
        trials = [
            replace(t, critical=True) if suite.case(t.case_id).critical else t for t in trials
        ]
    trials = select_by_labels(trials, where, side)
    refuse_repeats(trials)
    return trials, [] if evaluation is None else evaluation.suite_notes


def select_by_labels(items: list[L], where: Where, side: str | None = None) -> list[L]:
    """Those with the labels in `where`. Two versions' trials of one case are never pooled."""
    for label, value in where.items():
        found = _values(items, label)
        items = [item for item in items if item.labels.get(label) == value]
        if not items:
            remedy = f"There is {names(found)}" if found else None
            raise InputError(f"no case was evaluated: no run has {label}={value}", remedy=remedy)
    if side in _values(items, "side") and len({item.labels.get("side") for item in items}) > 1:
        items = [item for item in items if item.labels.get("side") == side]
    option, whose = (f"--{side}-where", f"the {side}'s runs") if side else ("--where", "the runs")
    for label in VERSION_LABELS:
        origins = {(item.case_id, item.labels.get(label)) for item in items}
        if len({value for _, value in origins}) > 1:
            mixed = f"{whose} are of several {label}s: {names(_values(items, label))}"
            if len(origins) > len({case_id for case_id, _ in origins}):
                raise InputError(mixed, remedy=f"Choose one with {option} {label}=VALUE")
            _log.warning("Note: %s. No case is in two of them.", mixed)
    return items


@contextmanager
def sorted_out(sources: Iterable[File]) -> Iterator[tuple[list[str], list[str]]]:
    """The results files among the sources, and the rest."""
    results, others, pipes = list[str](), list[str](), dict[str, str]()
    with ExitStack() as stack:
        try:
            for source in dict.fromkeys(os.fspath(each) for each in sources):
                if source == STDIN or Path(source).is_fifo():
                    source = _spool(source, pipes, stack)
                for file in _files(source):
                    (results if is_results_file(file) else others).append(file)
            yield results, others
        except InputError as error:
            for copy, name in pipes.items():
                error.args = (str(error).replace(copy, name),)
            raise


def _spool(pipe: str, pipes: dict[str, str], stack: ExitStack) -> str:
    """A pipe cannot be read twice, and what it holds must be known before it is read."""
    from tempfile import TemporaryDirectory

    copy = Path(stack.enter_context(TemporaryDirectory()), "input")
    with open_input(pipe) as source, copy.open("wb") as target:
        target.writelines(iter(lambda: source.read(MIB), b""))
    pipes[str(copy)] = source.name
    return str(copy)


def _files(source: str) -> list[str]:
    if Path(source).is_file():
        return [source]
    from spangate.sources.paths import expand
    from spangate.sources.source_set import stored_in

    return expand([source], stored_in)


def _read(
    results: list[str], traces: list[str], suite: Suite | None, labels: Sequence[str]
) -> tuple[list[Trial], Evaluation | None]:
    trials, ungraded = list[Trial](), list(traces)
    for file in results:
        rows = read_results(file)
        if suite and any(row.trajectory is not None for row in rows):
            ungraded.append(file)
        else:
            _require_verdicts(file, rows)
            trials += [trial_of_row(row, labels) for row in rows]
            if suite and not trials[-1].setup:
                _log.warning("%s has no `trajectory`, so the suite cannot check its calls.", file)
    if not ungraded:
        return trials, None
    from spangate.results.evaluation import evaluate

    return trials, evaluate(*ungraded, suite=suite, by=labels)


def _require_verdicts(file: str, rows: Sequence[ResultRow]) -> None:
    """`null` says that a verdict is unknown; a row without the key is a mistake."""
    if all(row.passed is not None for row in rows):
        return
    with open_input(file) as source:
        for record in read_records(source):
            if "passed" not in record.fields():
                remedy = "Give true, false or null, or grade each `trajectory` with --suite."
                raise record.error("the row has no `passed`", remedy)


def _values(items: Iterable[Labelled], label: str) -> list[str]:
    return sorted({item.labels[label] for item in items if label in item.labels})
