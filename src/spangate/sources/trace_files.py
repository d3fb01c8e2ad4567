"""Reads trace files into spans: in this process or, if they are large, in workers.

Workers hand their spans back as the segments of a temporary store.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Final, NamedTuple

from spangate.message_history import MessagePool
from spangate.parallel import ProcessPool
from spangate.readers import registry
from spangate.readers.input_file import STDIN, is_regular_file, limit_notices
from spangate.redaction import get_default_redactor
from spangate.sources.paths import SPANS_PER_FILE
from spangate.store.filesystem import LocalFolder
from spangate.store.segment import Segment, write_segments
from spangate.trajectory import Span

BYTES_PER_TASK: Final = 32 * 2**20
LEAD_IN_BYTES: Final = 2**20
BYTES_PER_SPAN: Final = 400  # reading this much takes as long as grading a stored span
_BYTES_PER_OPEN: Final = SPANS_PER_FILE * BYTES_PER_SPAN
_TYPICAL_GZIP_RATIO: Final = 8


class FileRange(NamedTuple):
    """A whole file or, if `end` is set, those of its lines that start between two offsets."""

    file: str
    start: int = 0
    end: int | None = None

    def read_spans(self) -> Iterator[Span]:
        """Yield the redacted spans. A message that several calls send is held in memory once."""
        if self.end is None:
            spans = registry.read_spans(self.file, get_default_redactor())
        else:
            spans = registry.read_range(self.file, self.start, self.end, get_default_redactor())
        pool = MessagePool()
        source_file = get_default_redactor().text(_name_source(self.file))
        for span in spans:
            span.source_file = source_file
            if span.history is not None:
                if pool.fills(pool.size, BYTES_PER_TASK):
                    pool.empty()
                span.history = pool.share(span.history.messages())
            yield span


class ReadTask(NamedTuple):
    """What one worker reads at a time."""

    ranges: list[FileRange]
    # The input just before the ranges. It is read and thrown away, because the redactor needs
    # the latest secret arguments to find them in a later span's error message.
    lead_in: FileRange | None

    def read_spans(self) -> Iterator[Span]:
        """Yield the redacted spans of its ranges."""
        for _ in self.lead_in.read_spans() if self.lead_in else ():
            pass
        with limit_notices():
            yield from chain.from_iterable(map(FileRange.read_spans, self.ranges))


def read_files(files: Iterable[str]) -> Iterator[Span]:
    """Yield the spans of these files, read in this process."""
    return ReadTask(list(map(FileRange, files)), None).read_spans()


def estimate_work(files: Sequence[str]) -> int:
    """Return about how many bytes these files are to read, or 0 if one can be read only here."""
    # A pipe, or a name such as /dev/fd/3, means something else in another process.
    if any(not is_regular_file(file) or file.startswith(("/dev/fd", "/dev/std")) for file in files):
        return 0
    return sum(map(_estimate_unpacked_size, files)) + _BYTES_PER_OPEN * len(files)


def plan_read_tasks(files: Sequence[str], workers: ProcessPool) -> list[ReadTask]:
    """Divide the files into tasks and start `workers`. Return no tasks if that would not pay."""
    total = estimate_work(files)
    if total <= BYTES_PER_TASK:
        return []
    sizes = map(_estimate_unpacked_size, files)
    tasks: list[ReadTask] = []
    room, lead_in = 0, None
    for file_range, size in chain.from_iterable(map(_split_file, files, sizes)):
        if room <= 0:
            tasks.append(ReadTask([], lead_in))
            room = BYTES_PER_TASK
        tasks[-1].ranges.append(file_range)
        room -= size + _BYTES_PER_OPEN
        if file_range.end is None:
            lead_in = file_range if size <= LEAD_IN_BYTES else None
        else:
            lead_in = file_range._replace(start=max(file_range.end - LEAD_IN_BYTES, 0))
    return tasks if workers.start_for(total / BYTES_PER_SPAN, len(tasks)) else []


def run_read_tasks(
    folder: Path, tasks: Sequence[ReadTask], workers: ProcessPool
) -> Iterator[Segment]:
    """Have `workers` read the tasks into temporary segments in `folder`, and yield those."""
    return chain.from_iterable(workers.map(partial(_run_read_task, folder), tasks))


def write_temporary_segments(folder: Path, spans: Iterable[Span]) -> list[Segment]:
    """Move spans out of memory, into segments that last as long as `folder` does."""
    return write_segments(LocalFolder(folder), spans, is_temporary=True)


@contextmanager
def temporary_folder(writers: ProcessPool | None = None) -> Iterator[Path]:
    """Yield a private folder. On an error, stop `writers` before it is removed under them."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="spangate-") as folder:
        try:
            yield Path(folder)
        except BaseException:
            if writers:
                writers.stop()
            raise


def _name_source(file: str) -> str:
    # A file's name need not be UTF-8, as a stored text must.
    return "standard input" if file == STDIN else os.fsencode(file).decode(errors="replace")


def _estimate_unpacked_size(file: str) -> int:
    size = os.stat(file).st_size  # noqa: PTH116 - a `Path` per file is slow
    return size * _TYPICAL_GZIP_RATIO if ".gz" in file or ".zst" in file else size


def _split_file(file: str, unpacked_size: int) -> Iterator[tuple[FileRange, int]]:
    """Yield the ranges of a file that can be read separately, each with its size."""
    if unpacked_size <= LEAD_IN_BYTES or not registry.can_split(file):
        yield FileRange(file), unpacked_size
        return
    size = Path(file).stat().st_size
    for start in range(0, size, BYTES_PER_TASK):
        end = min(start + BYTES_PER_TASK, size)
        yield FileRange(file, start, end), end - start


def _run_read_task(folder: Path, task: ReadTask) -> list[Segment]:
    return write_temporary_segments(folder, task.read_spans())
