"""A segment's index: which traces each row group holds. It is quick to search without pyarrow.

The structs here are the file's JSON. Where a field has been renamed, `rename` gives its key.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Final

import msgspec

from spangate.store.checksums import damage_error, encode_line, is_intact_line
from spangate.stored_names import PREFIX
from spangate.trajectory import Span

NO_CASES: Final = b"[]]"  # how the JSON of an entry ends if it names no case
# All that `group_by_session` reads of a span.
SESSION_COLUMNS: Final = ("trace_id", "kind", "trial", "session", "attributes_json")
_FIXED_BYTES_PER_SPAN: Final = 400


class IndexEntry(msgspec.Struct, array_like=True, gc=False):
    """The spans of one trace and one run id in a row group."""

    trace_id: str
    run_id: str | None
    spans: int
    has_loose_end: bool  # so its run may go on in another trace; see `find_loose_ends`
    cases: list[str] = []  # that its spans name


class RowGroup(
    msgspec.Struct,
    gc=False,
    rename={
        "has_untimed_spans": "timeless",
        "has_root_calls": "lone_calls",
        "unrequested_results": "answers",
        "entries_json": "listing",
        "sessions_json": "sessions",
    },
):
    """What the index says about one Parquet row group."""

    rows: int
    size: int  # its bytes in memory, with the full tier
    first_ns: int | None  # the range of its spans' times
    last_ns: int | None
    has_untimed_spans: bool
    has_root_calls: bool  # some model call has no parent
    unrequested_results: str  # ids of tool calls with a result here but no request, between spaces
    entries_json: msgspec.Raw  # left as text until it is needed
    sessions_json: msgspec.Raw = msgspec.Raw(b"null")  # older indexes do not say

    @property
    def entries(self) -> list[IndexEntry]:
        """Decode and return the entries."""
        return decode_entries(self.entries_json)

    @property
    def sessions(self) -> dict[str, list[str]] | None:
        """Decode and return the ids of each session's traces, or None if they are not listed."""
        return _decode_sessions(self.sessions_json)


class SegmentIndex(msgspec.Struct, rename={"row_groups": "blocks", "has_histories": "histories"}):
    """The content of an index file."""

    row_groups: list[RowGroup]
    replaces: list[str] = []  # the segments that were merged or pruned into this one
    summary_from_ns: int = 0  # spans before these times have lost that tier already
    full_from_ns: int = 0
    journal_bytes: int = 0  # the length of the journal that it was sealed from
    has_histories: bool = False
    resent_bytes: int = 0  # if it was sealed: of messages that earlier segments likely hold too

    @property
    def size(self) -> int:
        """Return the bytes that the segment takes in memory."""
        return sum(group.size for group in self.row_groups)

    @property
    def has_untimed_spans(self) -> bool:
        """Return whether some span has no time, and therefore ages with the segment."""
        return any(group.has_untimed_spans for group in self.row_groups)

    def find_row_groups(self, is_wanted: Callable[[str], bool]) -> list[int]:
        """Return the numbers of the row groups that hold a trace with a wanted id."""
        return [
            number
            for number, group in enumerate(self.row_groups)
            if any(is_wanted(entry.trace_id) for entry in group.entries)
        ]

    def drop_ids(self) -> None:
        """Free the lists of ids, which are nearly all of an index's memory."""
        for group in self.row_groups:
            group.unrequested_results, group.entries_json = "", msgspec.Raw(b"[]")
            group.sessions_json = msgspec.Raw(b"null")


decode_entries: Final = msgspec.json.Decoder(list[IndexEntry]).decode
_decode_sessions: Final = msgspec.json.Decoder(dict[str, list[str]] | None).decode
_decode_line: Final = msgspec.json.Decoder(tuple[int, SegmentIndex]).decode
_decode_format_1: Final = msgspec.json.Decoder(SegmentIndex).decode


def encode_index(index: SegmentIndex) -> bytes:
    """Return the content of an index file."""
    return encode_line(msgspec.json.encode(index))


def decode_index(content: bytes, file: str) -> SegmentIndex:
    """Return the index that a file holds. A damaged one is an InputError."""
    with suppress(ValueError):
        return _decode_line(content)[1] if is_intact_line(content) else _decode_format_1(content)
    raise damage_error(file, "Delete it: an index only saves time")


def describe_row_group(spans: Sequence[Span], size: int | None = None) -> RowGroup:
    """Return the index of a row group with these spans. `size` defaults to theirs."""
    with_root_call, unrequested = find_loose_ends(spans)
    with_loose_end = with_root_call.union(trace_id for trace_id, _ in unrequested)
    counts = Counter([(span.trace_id, span.run_id) for span in spans])
    cases = defaultdict(list)
    for trace_id, run_id, case_id in dict.fromkeys(
        (s.trace_id, s.run_id, s.case_id) for s in spans
    ):
        if case_id is not None:
            cases[trace_id, run_id].append(case_id)
    entries = [
        IndexEntry(trace_id, run_id, count, trace_id in with_loose_end, cases[trace_id, run_id])
        for (trace_id, run_id), count in counts.items()
    ]
    first_ns, last_ns = find_time_range(spans)
    return RowGroup(
        rows=len(spans),
        size=sum(map(estimate_size, spans)) if size is None else size,
        first_ns=first_ns,
        last_ns=last_ns,
        has_untimed_spans=not all(map(get_span_time, spans)),
        has_root_calls=bool(with_root_call),
        unrequested_results=" ".join(sorted({call_id for _, call_id in unrequested})),
        entries_json=msgspec.Raw(msgspec.json.encode(entries)),
        sessions_json=msgspec.Raw(msgspec.json.encode(group_by_session(spans))),
    )


def group_by_session(spans: Sequence[Span]) -> dict[str, list[str]]:
    """Return the ids of each session's traces, except for the trials of `spangate run`."""
    named = [span for span in spans if span.session]
    roots = (span for span in named if span.kind == "run" and span.trial is not None)
    trials = {root.trace_id for root in roots if PREFIX + "invocation" in root.attributes}
    sessions = defaultdict(list)
    for session, trace_id in dict.fromkeys((span.session, span.trace_id) for span in named):
        if session and trace_id not in trials:
            sessions[session].append(trace_id)
    return sessions


def find_loose_ends(spans: Sequence[Span]) -> tuple[set[str], set[tuple[str, str]]]:
    """Return the traces with a model call that has no parent, and the results with no request.

    A result is its trace id and call id. Apart from a shared run id, two traces can be linked
    only if one of them has such a loose end.
    """
    foreign = [span for span in spans if span.run_id is None]
    roots = [span for span in foreign if span.parent_id is None]
    results = {(span.trace_id, call_id) for span in foreign for call_id in span.answered_ids}
    results.update((span.trace_id, span.call_id) for span in roots if span.call_id)
    if results:
        results -= {(span.trace_id, call_id) for span in foreign for call_id in span.asked_ids}
    return {span.trace_id for span in roots if span.kind == "model"}, results


def find_time_range(spans: Sequence[Span]) -> tuple[int | None, int | None]:
    """Return the earliest and the latest time in these spans."""
    times = [time for span in spans for time in (span.start_ns, span.end_ns) if time]
    return min(times, default=None), max(times, default=None)


def get_span_time(span: Span) -> int | None:
    """Return the time from which a span's age counts."""
    return span.end_ns or span.start_ns or None


def estimate_size(span: Span) -> int:
    """Return about how many bytes a span takes in memory."""
    size = _FIXED_BYTES_PER_SPAN + len(span.input_json or "") + len(span.output_json or "")
    if span.history is not None:
        size += span.history.added
    return size + len(span.attributes_json or "") + len(span.error_message or "")


def batch_by_size(spans: Iterable[Span], size: int) -> Iterator[list[Span]]:
    """Yield the spans in lists that take about `size` bytes each."""
    batch: list[Span] = []
    room = size
    for span in spans:
        batch.append(span)
        room -= estimate_size(span)
        if room <= 0:
            yield batch
            batch, room = [], size
    if batch:
        yield batch
