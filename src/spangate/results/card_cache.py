"""Keeps the cards of a large store in that store, so that each run is graded once.

Each partition's cards are one file, named after all that they depend on: the spans, the suite, the
redaction key and the installed code. The finished table is another, which is used as long as no
partition changes. So nothing is ever invalidated: a change just asks for a file that is not there.
"""

from __future__ import annotations

import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from hashlib import blake2b
from itertools import accumulate, chain
from os import PathLike
from pathlib import Path
from typing import Final, NamedTuple

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import replace

from spangate.analysis.price_table import may_have_edited_prices
from spangate.assembly.session_grouping import SessionGrouping
from spangate.parallel import ProcessPool
from spangate.redaction import get_default_redactor
from spangate.results import table as results_table
from spangate.results.table import ResultsTable, as_table, collect_cards
from spangate.scoring.card import Card
from spangate.scoring.grader import GradedRun, Grader
from spangate.scoring.trial_divergence import ActionTrace
from spangate.sources.partition import Partition
from spangate.sources.source_set import SourceSet
from spangate.store import Store
from spangate.store.cache_files import CacheFiles, CacheHeader, FileStates
from spangate.store.filesystem import LocalFolder, is_remote
from spangate.store.store import is_store
from spangate.trajectory import Run

MIN_CACHED_SPANS: Final = 10_000  # a smaller store is graded in a moment

_Judge = Callable[[Iterable[GradedRun]], Iterable[GradedRun]]


class _CachedRun(Struct, frozen=True, array_like=True, gc=False):
    card: Card
    actions: ActionTrace | None
    stored_answers: int


class _Entry(NamedTuple):
    """A partition, and where its cards are or would go."""

    partition: Partition
    sources: FileStates
    key: str | None  # None unless its cards depend on these segments alone


def find_cached_store(sources: Sequence[object], grader: Grader) -> SourceSet | None:
    """Return the one store on a disk that the sources are, if this grader's cards can be kept.

    Those of a user's code cannot, as nobody can know which files or services it reads.
    """
    match sources:
        case [SourceSet(stores=[store], segments=[], file_spans=[]) as found]:
            if not isinstance(store.folder, LocalFolder):
                return None
        case [str() | PathLike() as path] | [[str() | PathLike() as path]]:
            if is_remote(path) or not is_store(path):
                return None
            found = SourceSet([Store(path)], paths=[path])
        case _:
            return None
    if may_have_edited_prices() or grader.similarity or grader.has_user_code or _is_small(found):
        return None
    return found


def grade_store(
    sources: SourceSet, grader: Grader, pool: ProcessPool, judge: _Judge
) -> tuple[Sequence[Card], ResultsTable]:
    """Return a store's finalized cards, and their table. `judge` sees the runs on their way."""
    folder = sources.stores[0].folder
    assert isinstance(folder, LocalFolder)
    with sources.open_partitions() as partitions:
        cards = _CardCache(CacheFiles(folder), grader, sources.grouping).grade(
            partitions, pool, judge
        )
    if isinstance(cards, ResultsTable) and len(cards) <= results_table.MAX_CARDS_IN_MEMORY:
        return list(cards), cards
    return cards, as_table(cards)


@dataclass
class _CardCache:
    files: CacheFiles
    grader: Grader
    grouping: SessionGrouping

    def __post_init__(self) -> None:
        grader = self.grader
        settings = (grader.suite, grader.judge, grader.stores_scores, self.grouping)
        self._group = _digest(settings, get_default_redactor().digest_settings(), _digest_code())
        # Span attributes that become labels make other cards, unless every run has those labels.
        self._group_with_attributes = _digest(self._group, grader.attributes)

    def grade(
        self, partitions: Sequence[Partition], pool: ProcessPool, judge: _Judge
    ) -> Sequence[Card]:
        """Return the finalized cards, and grade only the partitions that have none yet."""
        entries = list(map(self._make_entry, partitions))
        if table := self._read_table(entries):
            return table
        is_writable = self.files.is_writable()
        saves_table = is_writable and not self.grader.acting_judge and all(e.key for e in entries)
        graded = self._read_or_grade(entries, pool, is_writable)
        cards = collect_cards(
            judge(map(partial(self._trim, saves_table), graded)), on_disk=saves_table
        )
        found = [each for each in map(self._find, entries) if each]
        used = [name for name, _ in found]
        if saves_table and len(found) == len(entries):
            used.append(self._name_table(found))
            header = CacheHeader({k: v for entry in entries for k, v in entry.sources.items()})
            self.files.write(used[-1], header, as_table(cards).to_parquet())
        if is_writable:
            self.files.remove_unused(used)
        return cards

    def _make_entry(self, partition: Partition) -> _Entry:
        sources = self.files.describe_sources(partition.row_groups)
        has_moved = not all(sources[segment.spans_file] for segment in partition.row_groups)
        if has_moved or partition.spans_in_memory or partition.file or partition.split_sessions:
            return _Entry(partition, sources, None)
        traces = list(map(int, partition.trace_keys))
        return _Entry(
            partition, sources, _digest(sources, [*partition.row_groups.values()], traces)
        )

    def _find(self, entry: _Entry) -> tuple[str, CacheHeader] | None:
        """Return the name and the header of the file that has a partition's cards."""
        for group in (self._group, self._group_with_attributes) if entry.key else ():
            header = self.files.read_header(name := f"{group}-{entry.key}")
            if header and set(self.grader.attributes) <= set(header.facts.get("labels", ())):
                return name, header
        return None

    def _name_table(self, found: Sequence[tuple[str, CacheHeader]]) -> str:
        """Tables whose texts are cut elsewhere, or that have more labels, are in other groups."""
        longest = max(header.facts.get("longest_text", 0) for _, header in found)
        is_cut = longest > self.grader.max_text_chars
        groups = sorted({name.partition("-")[0] for name, _ in found})
        group = _digest("table", groups, is_cut and self.grader.max_text_chars)
        return f"{group}-{_digest(found)}"  # with the headers, which no checksum has covered yet

    def _read_table(self, entries: Sequence[_Entry]) -> ResultsTable | None:
        found = [each for each in map(self._find, entries) if each]
        if len(found) < len(entries) or self.grader.acting_judge:
            return None
        content = self.files.read(self._name_table(found))
        return None if content is None else ResultsTable.from_parquet(content)

    def _read_or_grade(
        self, entries: Sequence[_Entry], pool: ProcessPool, is_writable: bool
    ) -> Iterator[GradedRun]:
        missing = []
        for entry in entries:
            if (found := self._find(entry)) and (content := self.files.read(found[0])):
                yield from _decode(content)
            else:
                missing.append(entry if is_writable else entry._replace(key=None))
        spans = sum(entry.partition.size for entry in missing)
        is_parallel = len(missing) > 1 and pool.start_for(spans, len(missing))
        yield from chain.from_iterable(
            (pool.map if is_parallel else map)(self._grade_and_save, missing)
        )

    def _grade_and_save(self, entry: _Entry) -> list[GradedRun]:
        """Cards are saved with all that any command asks for."""
        grader = replace(self.grader, max_text_chars=sys.maxsize, lists_features=True)
        graded, labels, is_lasting = list[GradedRun](), list[set[str]](), True
        for run in entry.partition.read_runs():
            graded.append(each := grader.grade_run(run))
            labels.append({name for name, value in run.labels.items() if value})
            is_lasting &= not (each.judge_job or each.to_store or _is_priced_as_of_today(run))
        if entry.key and graded and is_lasting:
            common = set.intersection(*labels)
            is_plain = common.issuperset(grader.attributes)
            facts = {
                "labels": sorted(common.union(grader.attributes)),
                "longest_text": max(each.card.measure_longest_text() for each in graded),
            }
            name = f"{self._group if is_plain else self._group_with_attributes}-{entry.key}"
            self.files.write(name, CacheHeader(entry.sources, facts), _encode(graded))
        return graded

    def _trim(self, keeps_features: bool, graded: GradedRun) -> GradedRun:
        graded.card.cut_texts(self.grader.max_text_chars)
        if not (keeps_features or self.grader.lists_features):
            graded.card.features = UNSET
        return graded


def _is_small(sources: SourceSet) -> bool:
    counts = sources.scan(lambda each: sum(group.rows for group in each.read_index().row_groups))
    return all(total < MIN_CACHED_SPANS for total in accumulate(counts))


def _is_priced_as_of_today(run: Run) -> bool:
    """A call without a time gets the prices that hold when it is graded."""
    return any(
        not s.start_ns and s.model and s.cost_usd is None and s.input_tokens for s in run.spans
    )


def _encode(graded: Iterable[GradedRun]) -> bytes:
    runs = [_CachedRun(each.card, each.actions, each.stored_answers) for each in graded]
    return zlib.compress(msgspec.msgpack.encode(runs), 1)


def _decode(content: memoryview) -> list[GradedRun]:
    runs = msgspec.msgpack.decode(zlib.decompress(content), type=list[_CachedRun])
    return [GradedRun(e.card, e.actions, stored_answers=e.stored_answers) for e in runs]


def _digest(*values: object) -> str:
    return blake2b(ascii(values).encode(), digest_size=12).hexdigest()


@cache
def _digest_code() -> str:
    """Return a digest of our own files, and of the versions of Python and of every package."""
    ours, digest = Path(__file__).parents[1], blake2b(sys.version.encode())
    for file in sorted(ours.rglob("*.py")):
        digest.update(file.read_bytes())
    packages = (each.name for folder in sys.path for each in Path(folder).glob("*.dist-info"))
    return _digest(digest.hexdigest(), sorted(packages))
