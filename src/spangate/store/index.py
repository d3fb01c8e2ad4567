"""What a segment's row groups hold, in a file that is quick to search without pyarrow."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Final

import msgspec

from spangate.store.checksums import checked_line, damaged, is_intact
from spangate.trajectory import Span


class IndexEntry(msgspec.Struct, array_like=True, gc=False):
    """The spans of one trace and one run id in a row group."""

    trace_id: str
    run_id: str | None
    spans: int
    loose: bool  # it has a loose end, so its run may go on in another trace
    cases: list[str] = []  # that its spans name


class RowGroup(msgspec.Struct, gc=False):
    """A row group."""

    rows: int
    size: int  # in memory, both tiers together
    first_ns: int | None  # the range of its spans' times
    last_ns: int | None
    timeless: bool  # some span has no time
    lone_calls: bool  # some model call has no parent
    answers: str  # the ids of tool calls that are answered here, but not asked for in their trace
    listing: msgspec.Raw  # its entries, left as text until someone needs them

    @property
    def entries(self) -> list[IndexEntry]:
        return decode_entries(self.listing)


class SegmentIndex(msgspec.Struct):
    blocks: list[RowGroup]
    replaces: list[str] = []  # the segments that were merged or pruned into this one
    summary_from_ns: int = 0  # spans before these times have lost the tier already
    full_from_ns: int = 0
    journal_bytes: int = 0  # the length of the journal that it was sealed from
    histories: bool = False  # some span has one
    resent_bytes: int = 0  # if it was sealed: of messages that earlier segments likely hold too

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    def find_row_groups(self, is_wanted: Callable[[str], bool]) -> list[int]:
        """Return the numbers of the row groups that hold a trace with a wanted id."""
        return [
            number
            for number, row_group in enumerate(self.blocks)
            if any(is_wanted(entry.trace_id) for entry in row_group.entries)
        ]


NO_CASES: Final = b"[]]"  # how an entry ends that names none
NO_ENTRIES: Final = msgspec.Raw(b"[]")
decode_entries: Final = msgspec.json.Decoder(list[IndexEntry]).decode
_decode: Final = msgspec.json.Decoder(tuple[int, SegmentIndex]).decode
_decode_format_1: Final = msgspec.json.Decoder(SegmentIndex).decode


def encode(index: SegmentIndex) -> bytes:
    """Return the content of an index file."""
    return checked_line(msgspec.json.encode(index))


def decode(content: bytes, file: str) -> SegmentIndex:
    """Return the index that a file holds. A damaged one raises an InputError."""
    with suppress(ValueError):
        return _decode(content)[1] if is_intact(content) else _decode_format_1(content)
    raise damaged(file, "Delete it: an index only saves time")


def estimate_size(span: Span) -> int:
    """About the bytes that a span takes in a table."""
    texts = len(span.input_json or "") + len(span.output_json or "")
    if span.history is not None:
        texts += span.history.added
    return 400 + texts + len(span.attributes_json or "") + len(span.error_message or "")


def batches_of(spans: Iterable[Span], size: int) -> Iterator[list[Span]]:
    """Lists that take about `size` bytes each."""
    batch: list[Span] = []
    room = size
    for span in spans:
        batch.append(span)
        if (room := room - estimate_size(span)) <= 0:
            yield batch
            batch, room = [], size
    if batch:
        yield batch


def time_of(span: Span) -> int | None:
    return span.end_ns or span.start_ns or None


def time_range(spans: Sequence[Span]) -> tuple[int | None, int | None]:
    times = [time for span in spans for time in (span.start_ns, span.end_ns) if time]
    return min(times, default=None), max(times, default=None)


def loose_ends(spans: Sequence[Span]) -> tuple[set[str], set[tuple[str, str]]]:
    """The traces with a model call that has no parent, and each (trace, answer) not asked for.

    Apart from a shared run id, two traces are joined only if one of them has such an end.
    """
    foreign = [span for span in spans if span.run_id is None]
    roots = [span for span in foreign if span.parent_id is None]
    answers = {(span.trace_id, call) for span in foreign for call in span.answered_ids}
    answers.update((span.trace_id, span.call_id) for span in roots if span.call_id)
    if answers:
        answers -= {(span.trace_id, call) for span in foreign for call in span.asked_ids}
    return {span.trace_id for span in roots if span.kind == "model"}, answers


def describe(spans: Sequence[Span], size: int | None = None) -> RowGroup:
    lone, answers = loose_ends(spans)
    loose = lone.union(trace for trace, _ in answers)
    counts = Counter([(span.trace_id, span.run_id) for span in spans])
    cases = defaultdict(list)
    for trace, run, case in dict.fromkeys([(s.trace_id, s.run_id, s.case_id) for s in spans]):
        if case is not None:
            cases[trace, run].append(case)
    entries = [
        IndexEntry(trace, run, count, trace in loose, cases[trace, run])
        for (trace, run), count in counts.items()
    ]
    first_ns, last_ns = time_range(spans)
    return RowGroup(
        rows=len(spans),
        size=sum(map(estimate_size, spans)) if size is None else size,
        first_ns=first_ns,
        last_ns=last_ns,
        timeless=not all(map(time_of, spans)),
        lone_calls=bool(lone),
        answers=" ".join(sorted({call for _, call in answers})),
        listing=msgspec.Raw(msgspec.json.encode(entries)),
    )
