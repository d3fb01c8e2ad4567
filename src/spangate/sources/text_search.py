"""`spangate find`: the runs whose goal, answer, ids or payloads hold a text.

A quick scan of the stored text names the traces that may match. Only those are assembled.
"""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, Final

import re2
from msgspec import Struct

from spangate.errors import InputError
from spangate.jsonutil import Json, as_text, parse
from spangate.redaction import PSEUDONYM, get_default_redactor
from spangate.sources.lookup import RunLookup
from spangate.sources.source_set import SourceSet, no_runs_error
from spangate.store.segment import Segment, scan_segments
from spangate.text import pluralize
from spangate.trajectory import Run, Span

if TYPE_CHECKING:
    from spangate.store.parquet.text_scan import RowGroupScan

MAX_QUERY_CHARS: Final = 1000

_EXCERPT_RADIUS: Final = 50  # in characters
_MAX_THREADS: Final = 8
_SPACE: Final = r"(?:[\s\x{a0}]|\\+[nrt])+"
_ESCAPED_BY_SOME: Final = "<>&'+="  # encoders that write JSON to be safe in HTML


class FoundRun(Struct, frozen=True):
    """A run that holds the text, and the first place at which it does."""

    run_id: str
    step: int | None  # None if it is only in what describes the whole run
    field: str  # such as "goal", "output" or "comment"
    excerpt: str
    start_ns: int | None


class TextSearch(Struct, frozen=True):
    """The runs that were found, the newest first."""

    runs: list[FoundRun]
    more: bool  # there are others, beyond the limit
    notes: list[str]  # on what could not be searched


class TextQuery:
    """A text to look for: in any letter case, however JSON has escaped it, or as a pseudonym."""

    def __init__(self, text: str) -> None:
        text = " ".join(text.encode(errors="replace").decode().split())
        if not 0 < len(text) <= MAX_QUERY_CHARS:
            raise InputError(f"the text to find must have 1 to {MAX_QUERY_CHARS:,} characters")
        redactor = get_default_redactor()
        redacted = {redactor.text(each) for each in (text, text.lower())} | {redactor.case_id(text)}
        # A password is a secret only by what stood near it, so any text may have a pseudonym.
        spellings = {text, f":{redactor.hash_secret(text)}>", *filter(PSEUDONYM.search, redacted)}
        # Apart, as RE2 finds a pattern with a fixed start several times faster.
        self._patterns = [re2.compile(_to_pattern(each).encode()) for each in sorted(spellings)]

    def search(self, data: bytes | memoryview, start: int = 0) -> int:
        """Return where a match starts in UTF-8, or -1."""
        found = filter(None, (pattern.search(data, start) for pattern in self._patterns))
        return min((match.start() for match in found), default=-1)

    def quote(self, text: str | None) -> str | None:
        """Return the first match with the words around it, or None if there is none."""
        data = (text or "").encode(errors="replace")
        if (at := self.search(data)) < 0:
            return None
        before = data[max(at - 4 * _EXCERPT_RADIUS, 0) : at].decode(errors="ignore")
        after = data[at : at + 12 * _EXCERPT_RADIUS].decode(errors="ignore")
        opening = "…" if len(before) > _EXCERPT_RADIUS else ""
        ending = "…" if len(after) > 2 * _EXCERPT_RADIUS else ""
        excerpt = before[-_EXCERPT_RADIUS:] + after[: 2 * _EXCERPT_RADIUS]
        return opening + " ".join(excerpt.split()) + ending

    def find_in(self, run: Run) -> FoundRun | None:
        """Return where a run first holds the text, or None if it does not."""
        for step, field, text in _list_texts(run):
            if excerpt := self.quote(text):
                return FoundRun(run.run_id, step, field, excerpt, run.start_ns)
        return None


def find_text(sources: SourceSet, query: TextQuery, max_runs: int) -> TextSearch:
    """Return the runs that hold a text. If more do than `max_runs`, those that were stored last."""
    scanner, lookup, found = _Scanner(query), RunLookup(sources), dict[str, FoundRun]()
    with closing(scanner.list_traces(sources)) as traces:
        while len(found) <= max_runs and (batch := [*islice(traces, max_runs + 1)]):
            matches = filter(None, map(query.find_in, lookup.find_runs(batch)))
            found.update((each.run_id, each) for each in matches)
    if not scanner.has_spans and sources.paths:
        raise no_runs_error(sources.paths, "search")
    runs = sorted(found.values(), key=lambda each: (-(each.start_ns or 0), each.run_id))
    return TextSearch(runs[:max_runs], len(runs) > max_runs, scanner.list_notes())


def list_runs_with_text(sources: SourceSet, text: str, max_runs: int = 200) -> list[str]:
    """Return the ids of the newest runs that hold a text."""
    return [run.run_id for run in find_text(sources, TextQuery(text), max_runs).runs]


class _Scanner:
    """Finds the traces that may match, and notes what it could not search."""

    def __init__(self, query: TextQuery) -> None:
        self._query, self._lost_payloads = query, 0
        self._key_ids: set[str] = set()
        self.has_spans = False
        self._listed: set[str] = set()  # the names of the segments

    def list_traces(self, sources: SourceSet) -> Generator[str, None, None]:
        """Yield each trace's id once, the last to be stored first."""
        seen: set[str] = set()
        for trace_ids in self._scan(sources):
            yield from (each for each in trace_ids if each not in seen)
            seen.update(trace_ids)

    def list_notes(self) -> list[str]:
        notes = []
        if self._lost_payloads:
            notes.append(
                f"{pluralize(self._lost_payloads, 'payload')} had been pruned or cut, and only "
                "what is left of them was searched."
            )
        if self._key_ids - {get_default_redactor().key_id}:
            notes.append(
                "Some runs were redacted with another key, so a secret is not found in them. "
                "Set SPANGATE_KEY to the key that they were traced with."
            )
        return notes

    def _scan(self, sources: SourceSet) -> Iterator[Sequence[str]]:
        yield self._scan_spans(sources.read_unsealed())
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS))
        try:
            segments = list(sources.scan(lambda segment: segment))[::-1]
            self._listed = {segment.name for segment in segments}
            for scans in pool.map(self._scan_segment, segments):
                for scan in scans:
                    self._lost_payloads += scan.lost_payloads
                    self._key_ids |= scan.key_ids
                    self.has_spans = True
                    yield scan.trace_ids
        finally:
            pool.shutdown(cancel_futures=True)

    def _scan_spans(self, spans: Sequence[Span]) -> list[str]:
        trace_ids, seen_messages = dict[str, None](), dict[int, bool]()
        for span in reversed(spans):
            self._lost_payloads += span.input_cut + span.output_cut + span.output_pruned
            if span.trace_id in trace_ids:
                continue
            texts = (*_list_ids(span), span.input_json, span.output_json, span.error_message)
            is_found = self._holds("\n".join(filter(None, (*texts, span.attributes_json))))
            for message in span.history.messages() if span.history else ():
                if id(message) not in seen_messages:
                    seen_messages[id(message)] = self._holds(message)
                is_found = is_found or seen_messages[id(message)]
            if is_found:
                trace_ids[span.trace_id] = None
        self.has_spans |= bool(spans)
        self._key_ids.update(span.key_id for span in spans if span.key_id)
        return list(trace_ids)

    def _holds(self, text: str) -> bool:
        return self._query.search(text.encode(errors="replace")) >= 0

    def _scan_segment(self, segment: Segment) -> list[RowGroupScan]:
        from spangate.store.parquet.text_scan import scan_row_group

        def scan(each: Segment) -> list[RowGroupScan]:
            with each.open() as reader:
                return [scan_row_group(reader, n, self._query.search) for n in reader.row_groups][
                    ::-1
                ]

        try:
            return scan(segment)
        except FileNotFoundError:  # a merge has just moved its spans to a newer file
            done = set(self._listed)
            return [each for found in scan_segments(segment.folder, scan, done) for each in found]


def _to_pattern(text: str) -> str:
    """Return RE2 for a text as it is, or inside any number of JSON strings."""

    def spell(char: str) -> str:
        if char == " ":
            return _SPACE
        if char in '"\\/':
            return rf"\\*{re2.escape(char)}"
        if char.isascii() and char not in _ESCAPED_BY_SOME:
            return str(re2.escape(char))
        units = (each.encode("utf-16-be").hex(" ", 2).split() for each in {char, *char.swapcase()})
        escapes = ("".join(rf"\\+u{unit}" for unit in each) for each in units)
        return f"(?:{'|'.join([re2.escape(char), *sorted(escapes)])})"

    return "(?i)" + "".join(map(spell, text))


def _list_ids(span: Span) -> tuple[str | None, ...]:
    ids = span.trace_id, span.span_id, span.run_id, span.case_id, span.session
    return (*ids, span.call_id, span.response_id, span.name)


def _list_texts(run: Run) -> Iterator[tuple[int | None, str, str | None]]:
    """Yield a run's texts with their steps, those that say most about it first."""
    for step in run.steps:
        if step.kind != "model":
            yield step.number, "input", _read_payload(step.input)
        yield step.number, "output", _read_payload(step.output)
        yield step.number, "error", step.error_message
    yield None, "goal", run.goal
    yield None, "answer", run.answer
    yield from ((None, "comment", as_text(span.output)) for span in run.feedback)
    yield from ((None, "note", as_text(span.output)) for span in run.reviews)
    yield from ((None, "reason", as_text(span.output)) for span in run.evaluations)
    yield None, "id", run.run_id
    sent: set[str] = set()  # a model is sent its whole conversation again with every call
    for step in run.steps:
        if step.kind == "model":
            for message in step.history.messages() if step.history else [step.input_json]:
                if message and message not in sent:
                    sent.add(message)
                    yield step.number, "prompt", _read_payload(parse(message))
    numbers = {step.span_id: step.number for step in run.steps}
    for span in run.spans:
        number = numbers.get(span.span_id)
        yield number, "id", " ".join(filter(None, _list_ids(span)))
        if number is None:  # such as a sub-agent
            texts = _read_payload(span.input), _read_payload(span.output), span.error_message
            yield None, "span", "\n".join(filter(None, texts))
        yield number, "attribute", span.attributes_json


def _read_payload(value: Json) -> str:
    """Return a payload as text. Of a model's messages, that is their content without its frame."""
    messages = value if isinstance(value, list) and value else [value]
    if not all(isinstance(each, dict) and type(each.get("parts")) is list for each in messages):
        return as_text(value)
    parts = (
        part if isinstance(part, dict) else {"": part} for m in messages for part in m["parts"]
    )
    return " ".join(as_text(each) for part in parts for key, each in part.items() if key != "type")
