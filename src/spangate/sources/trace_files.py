"""Files that are too much for one process's memory or time, read into a temporary folder."""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Final, NamedTuple

from spangate.errors import InputError
from spangate.message_history import MessagePool
from spangate.parallel import ProcessPool
from spangate.store import index, layout, tiers
from spangate.store.filesystem import LocalFolder
from spangate.store.segment import Segment
from spangate.trajectory import Span

BYTES_PER_TASK: Final = 32 * 2**20  # of files, for one worker at a time
FILE_BYTES: Final = 4096  # opening a file takes as long as reading this much
BYTES_PER_SPAN: Final = 400  # reading this much takes as long as grading a stored span
LEAD_IN_BYTES: Final = 2**20
_GZIP_RATIO: Final = 8


@dataclass(frozen=True)
class Spill(Segment):
    """A segment for one command alone. It needs no tiers and no columns, so it is quicker."""

    def spans(self) -> Iterator[Span]:
        return chain.from_iterable(map(self.block, range(len(self.read_index().blocks))))

    def block(self, number: int) -> list[Span]:
        import pyarrow as pa

        try:
            packed = self.folder.read(f"{self.name}.{number}")
        except FileNotFoundError:
            raise InputError("a temporary file has been removed", file=str(self.folder)) from None
        size = int.from_bytes(packed[:8], "big")
        spans: list[Span] = pickle.loads(pa.decompress(memoryview(packed)[8:], size, "zstd"))
        return spans

    def delete(self) -> None:
        for number in range(len(self.read_index().blocks)):
            self.folder.delete(f"{self.name}.{number}")


def spill(folder: Path, spans: Iterable[Span]) -> list[Spill]:
    import pyarrow as pa

    from spangate.store.parquet import writer as writing

    (folder / layout.INDEX_FOLDER).mkdir(exist_ok=True)
    made: list[tuple[Spill, list[index.RowGroup]]] = []
    for rows, size in writing.blocks_of((span, tiers.NOTHING_CUT) for span in spans):
        if not made or len(made[-1][1]) * writing.ROW_GROUP_BYTES >= writing.SEGMENT_BYTES:
            made.append((Spill(LocalFolder(folder), layout.new_name()), []))
        segment, blocks = made[-1]
        block = [span for span, _ in rows]
        plain = pickle.dumps(block, pickle.HIGHEST_PROTOCOL)
        packed = len(plain).to_bytes(8, "big") + pa.compress(plain, "zstd", asbytes=True)
        (folder / f"{segment.name}.{len(blocks)}").write_bytes(packed)
        blocks.append(index.describe(block, size))
    for segment, blocks in made:
        (folder / segment.index_file).write_bytes(index.encode(index.SegmentIndex(blocks)))
    return [segment for segment, _ in made]


class FileRange(NamedTuple):
    """A file or, if `end` is set, those of its lines that start between two bytes."""

    file: str
    start: int = 0
    end: int | None = None

    def spans(self) -> Iterator[Span]:
        from spangate.readers import registry as readers
        from spangate.redaction import get_default_redactor

        if self.end is None:
            spans = readers.read(self.file, get_default_redactor())
        else:
            spans = readers.read_range(self.file, self.start, self.end, get_default_redactor())
        pool = MessagePool()
        for span in spans:
            if span.history is not None:
                if pool.fills(pool.size, BYTES_PER_TASK):
                    pool.empty()
                span.history = pool.share(span.history.messages())
            yield span


class ReadTask(NamedTuple):
    parts: list[FileRange]
    # Redaction remembers the latest secret arguments, as a later span's error may quote them.
    lead_in: FileRange | None


def shares_of(files: Sequence[str], workers: ProcessPool) -> list[ReadTask]:
    """The files cut up for `workers`, which are started; nothing if that would not pay."""
    from spangate.readers.input_file import is_regular_file

    # A pipe, or a name such as /dev/fd/3, means something else in another process.
    if not all(
        is_regular_file(file) and not file.startswith(("/dev/fd", "/dev/std")) for file in files
    ):
        return []
    sizes = [os.stat(file).st_size * (_GZIP_RATIO if ".gz" in file else 1) for file in files]  # noqa: PTH116
    total = sum(sizes) + FILE_BYTES * len(files)
    if total <= BYTES_PER_TASK:
        return []
    shares: list[ReadTask] = []
    room, latest = 0, None
    for part, size in chain.from_iterable(map(_parts, files, sizes)):
        if room <= 0:
            shares.append(ReadTask([], latest))
            room = BYTES_PER_TASK
        shares[-1].parts.append(part)
        room -= size + FILE_BYTES
        if part.end is None:
            latest = part if size <= LEAD_IN_BYTES else None
        else:
            latest = part._replace(start=max(part.end - LEAD_IN_BYTES, 0))
    return shares if workers.start_for(total / BYTES_PER_SPAN, len(shares)) else []


def spill_shares(folder: Path, shares: Sequence[ReadTask], workers: ProcessPool) -> Iterator[Spill]:
    return chain.from_iterable(workers.map(partial(_spill_share, folder), shares))


def _parts(file: str, weight: int) -> Iterator[tuple[FileRange, int]]:
    from spangate.readers.registry import can_split

    if weight <= LEAD_IN_BYTES or not can_split(file):
        yield FileRange(file), weight
        return
    size = Path(file).stat().st_size
    for start in range(0, size, BYTES_PER_TASK):
        end = min(start + BYTES_PER_TASK, size)
        yield FileRange(file, start, end), end - start


def _spill_share(folder: Path, share: ReadTask) -> list[Spill]:
    for _ in share.lead_in.spans() if share.lead_in else ():
        pass
    return spill(folder, chain.from_iterable(map(FileRange.spans, share.parts)))
