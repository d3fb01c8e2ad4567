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
from spangate.history import MessagePool
from spangate.store import index, layout, tiers
from spangate.store.folders import Disk
from spangate.store.segment import Segment
from spangate.trajectory import Span
from spangate.workers import Processes

SHARE_BYTES: Final = 32 * 2**20  # of files, for one worker at a time
FILE_BYTES: Final = 4096  # opening a file takes as long as reading this much
BYTES_A_SPAN: Final = 400  # reading this much takes as long as grading a stored span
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

    from spangate.store import writing

    (folder / layout.INDEX_FOLDER).mkdir(exist_ok=True)
    made: list[tuple[Spill, list[index.Block]]] = []
    for rows, size in writing.blocks_of((span, tiers.NOTHING_CUT) for span in spans):
        if not made or len(made[-1][1]) * writing.BLOCK_BYTES >= writing.SEGMENT_BYTES:
            made.append((Spill(Disk(folder), layout.new_name()), []))
        segment, blocks = made[-1]
        block = [span for span, _ in rows]
        plain = pickle.dumps(block, pickle.HIGHEST_PROTOCOL)
        packed = len(plain).to_bytes(8, "big") + pa.compress(plain, "zstd", asbytes=True)
        (folder / f"{segment.name}.{len(blocks)}").write_bytes(packed)
        blocks.append(index.describe(block, size))
    for segment, blocks in made:
        (folder / segment.index_file).write_bytes(index.encode(index.Index(blocks)))
    return [segment for segment, _ in made]


class Part(NamedTuple):
    """A file or, if `end` is set, those of its lines that start between two bytes."""

    file: str
    start: int = 0
    end: int | None = None

    def spans(self) -> Iterator[Span]:
        from spangate import readers
        from spangate.redaction import default_redactor

        if self.end is None:
            spans = readers.read(self.file, default_redactor())
        else:
            spans = readers.read_range(self.file, self.start, self.end, default_redactor())
        pool = MessagePool()
        for span in spans:
            if span.history is not None:
                if pool.fills(pool.size, SHARE_BYTES):
                    pool.empty()
                span.history = pool.share(span.history.messages())
            yield span


class Share(NamedTuple):
    parts: list[Part]
    # Redaction remembers the latest secret arguments, as a later span's error may quote them.
    lead_in: Part | None


def shares_of(files: Sequence[str], workers: Processes) -> list[Share]:
    """The files cut up for `workers`, which are started; nothing if that would not pay."""
    from spangate.readers.text import is_regular

    # A pipe, or a name such as /dev/fd/3, means something else in another process.
    if not all(is_regular(file) and not file.startswith(("/dev/fd", "/dev/std")) for file in files):
        return []
    sizes = [os.stat(file).st_size * (_GZIP_RATIO if ".gz" in file else 1) for file in files]  # noqa: PTH116
    total = sum(sizes) + FILE_BYTES * len(files)
    if total <= SHARE_BYTES:
        return []
    shares: list[Share] = []
    room, latest = 0, None
    for part, size in chain.from_iterable(map(_parts, files, sizes)):
        if room <= 0:
            shares.append(Share([], latest))
            room = SHARE_BYTES
        shares[-1].parts.append(part)
        room -= size + FILE_BYTES
        if part.end is None:
            latest = part if size <= LEAD_IN_BYTES else None
        else:
            latest = part._replace(start=max(part.end - LEAD_IN_BYTES, 0))
    return shares if workers.start_for(total / BYTES_A_SPAN, len(shares)) else []


def spill_shares(folder: Path, shares: Sequence[Share], workers: Processes) -> Iterator[Spill]:
    return chain.from_iterable(workers.map(partial(_spill_share, folder), shares))


def _parts(file: str, weight: int) -> Iterator[tuple[Part, int]]:
    from spangate.readers import can_split

    if weight <= LEAD_IN_BYTES or not can_split(file):
        yield Part(file), weight
        return
    size = Path(file).stat().st_size
    for start in range(0, size, SHARE_BYTES):
        end = min(start + SHARE_BYTES, size)
        yield Part(file, start, end), end - start


def _spill_share(folder: Path, share: Share) -> list[Spill]:
    for _ in share.lead_in.spans() if share.lead_in else ():
        pass
    return spill(folder, chain.from_iterable(map(Part.spans, share.parts)))
