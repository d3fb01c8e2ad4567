"""Reads Inspect's evaluation logs, as `.eval` archives or as JSON: a run for each sample's epoch.

This finds the samples and their verdicts. `inspect_events.py` makes their steps.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from msgspec import Raw, Struct, field

from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text
from spangate.readers.coding_tools import (
    STR_REPLACE_EDITOR,
    Read,
    Shell,
    declare_tools,
)
from spangate.readers.formats.eval_harnesses.inspect_events import InspectSample, add_sample_steps
from spangate.readers.input_file import InputFile
from spangate.readers.registry import Reader
from spangate.readers.result_rows import read_scores
from spangate.readers.run_builder import RunBuilder
from spangate.readers.timestamps import parse_timestamp
from spangate.text import lazy_regex

# A zip file's first member has its name at byte 30.
_START_OF_ARCHIVE: Final = lazy_regex(
    rb"(?s)PK\x03\x04.{26}(?:_journal/|(?:header|summaries|reductions)\.json|samples/.{1,300}_epoch_)"
)
_HEADER_MEMBERS: Final = ("header.json", "_journal/start.json")  # the first is written last
_GRADES: Final = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS: Final = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_TOOLS: Final = {
    "bash": Shell("command", "cmd"),
    "text_editor": STR_REPLACE_EDITOR,
    "think": Read(),
    "update_plan": Read(),
    "submit": Read(),
}


class _Named(Struct):
    name: str


class _Headline(Struct):
    scorer: str | None = None
    score: str | None = None


class _Revision(Struct):
    commit: str | None = None


class _Spec(Struct):
    task: str
    model: str
    task_id: str = ""
    scorers: list[_Named] | None = None
    headline_metric: _Headline | None = None
    revision: _Revision | None = None


class _Header(Struct):
    spec: _Spec = field(name="eval")
    status: str = "started"


class InspectReader(Reader):
    """The logs of Inspect, the UK AI Security Institute's evaluation framework."""

    title = "Inspect logs"
    suffixes = (".json", ".eval")
    precedence = 60

    def matches_file(self, file: InputFile) -> bool:
        """Match a zip archive that starts with one of Inspect's members."""
        is_named_so = file.archive_format == "zip" and file.name.lower().endswith(".eval")
        return is_named_so or _START_OF_ARCHIVE.match(file.head) is not None

    def matches_record(self, record: JsonRecord) -> bool:
        """Match `eval` beside `plan`."""
        return record.fields().keys() >= {"eval", "plan"}

    def read(self, file: InputFile) -> Iterator[RunBuilder]:
        """Yield a run for each sample and epoch."""
        split = _split_archive if file.archive_format == "zip" else _split_json
        has_samples = False
        for header, record in split(file):
            if header.status != "success":
                file.notify("the evaluation did not finish, so samples may be missing")
            has_samples = True
            yield _read_sample(header.spec, record, file)
        if not has_samples:
            remedy = "Run the evaluation to its end, without --no-log-samples."
            raise file.error("this Inspect log has no samples", remedy)


def _split_archive(file: InputFile) -> Iterator[tuple[_Header, JsonRecord]]:
    from spangate.readers.zip_archive import open_zip  # `zipfile` is slow to import

    with open_zip(file) as archive:
        headers = [name for name in _HEADER_MEMBERS if name in archive.members]
        if not headers:
            raise file.error("not an Inspect log: the archive has no header")
        header = archive.read(headers[0]).decode(_Header, "Inspect log")
        names = [name for name in archive.members if name.startswith("samples/")]
        if any(name.endswith("/skeleton.json") for name in names):
            remedy = "Give the log that it was converted from."
            raise file.error("Inspect logs with chunked samples are not read", remedy)
        for name in names:
            if name.endswith(".json"):
                yield header, archive.read(name)


def _split_json(file: InputFile) -> Iterator[tuple[_Header, JsonRecord]]:
    for record in file.records():
        fields = record.fields()
        part = {key: _wrap(record, fields[key]) for key in ("eval", "status") if key in fields}
        header = record.convert({k: v.value() for k, v in part.items()}, _Header, "Inspect log")
        samples = _wrap(record, fields.get("samples", b"null"))
        for sample in samples.decode(list[Raw] | None, "list of Inspect samples") or ():  # type: ignore[arg-type]
            yield header, _wrap(record, sample)


def _wrap(record: JsonRecord, data: Raw | bytes) -> JsonRecord:
    return JsonRecord(record.file, record.line, bytes(data))


def _read_sample(spec: _Spec, record: JsonRecord, file: InputFile) -> RunBuilder:
    sample = record.decode(InspectSample, "Inspect sample")
    scores = _flatten_scores(sample)
    times = [parse_timestamp(event.timestamp) for event in sample.events[:1] + sample.events[-1:]]
    # A retry copies finished samples into its own log, and a log may be saved in both forms.
    identity = [sample.uuid or [spec.task_id, spec.model, times], sample.id, sample.epoch, scores]
    # Unless a data set names its samples, every task numbers them from 1.
    case_id = f"{spec.task}/{sample.id}" if str(sample.id).isdecimal() else sample.id
    run = RunBuilder("inspect", identity, case_id=case_id, trial=sample.epoch)
    run.root.start_ns, run.root.end_ns = times or (None, None)
    has_scorer_failed = add_sample_steps(run, sample, record)
    declare_tools(run.spans, _TOOLS)

    errored = "a scorer failed" if has_scorer_failed else _explain_loss(sample)
    if sample.error and not errored:
        run.set_crashed(sample.error.message)
    metadata = (sample.metadata or {}).items()
    attributes = {key: value for key, value in metadata if not isinstance(value, (dict, list))}
    attributes.update((f"score.{name}", value) for name, value in scores.items())
    if spec.revision and spec.revision.commit:
        attributes["commit"] = spec.revision.commit
    run.describe(
        attributes,
        model=spec.model,
        task_type=spec.task,
        reward=None if errored else _decide_reward(spec, sample, scores, file),
        scores=read_scores({n: v for n, v in scores.items() if isinstance(v, (int, float))}),
        errored=errored,
        exhausted=sample.limit is not None,
    )
    return run


def _explain_loss(sample: InspectSample) -> str | None:
    """Return why a sample says nothing about the agent, if that is so."""
    if sample.invalidation:
        return "the sample was invalidated"
    if sample.error is None:
        return None
    if sample.error.message.startswith(("CancelledError", "Cancelled")):
        return "the evaluation was cancelled"
    starts = (event for event in sample.events if event.event in ("span_begin", "step"))
    kinds = {as_text(event.type) for event in starts}
    return "the sample could not be set up" if kinds == {"init"} else None


def _flatten_scores(sample: InspectSample) -> dict[str, Json]:
    """Return each value by its scorer's name, or as `scorer.key` if the scorer gave several."""
    values: dict[str, Json] = {}
    for name, score in (sample.scores or {}).items():
        if isinstance(score.value, dict):
            values.update((f"{name}.{key}", value) for key, value in score.value.items())
        else:
            values[name] = score.value
    return values


def _decide_reward(
    spec: _Spec, sample: InspectSample, scores: dict[str, Json], file: InputFile
) -> float | None:
    """Return the lowest of the headline score and of all letter grades, which must all hold.

    Any other score may be better when low. So if one is low, and the task does not say which score
    counts, the verdict is unknown.
    """
    declared = spec.headline_metric or _Headline()
    wanted = {declared.scorer, declared.score} - {None}
    headline = next((n for n in scores if all(f".{w}." in f".{n}." for w in wanted)), None)
    is_missing = len(sample.scores or ()) < len(spec.scorers or ())
    numbers = {name: _to_number(value) for name, value in scores.items()}
    if (
        is_missing
        and not wanted
        and spec.scorers
        and spec.scorers[0].name not in (sample.scores or ())
    ):
        headline = None
    grades = [name for name, value in scores.items() if isinstance(value, str) and value in _GRADES]
    required = [numbers.get(name) if name else None for name in (headline, *grades)]
    lowest = min((number for number in required if number is not None), default=None)
    if lowest is not None and lowest < 1:
        return lowest
    if is_missing or None in scores.values() or not scores:
        return None
    if None in required:
        file.notify("a score is neither a grade nor from 0 to 1, so its sample has no verdict")
        return None
    if not wanted and any(number is not None and number < 1 for number in numbers.values()):
        file.notify("scores disagree, so some verdicts are unknown: set the task's headline_metric")
        return None
    return 1.0


def _to_number(value: Json) -> float | None:
    """Return a score as Inspect's metrics count it, if that is from 0 to 1."""
    if isinstance(value, str):
        value = _GRADES.get(value, _WORDS.get(value.lower(), value))
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if 0 <= number <= 1 else None
