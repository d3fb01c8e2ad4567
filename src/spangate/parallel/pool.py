"""What all kinds of workers share: how work gets to them, and results and notices back."""

from __future__ import annotations

import logging
import os
import pickle
import signal
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, Final, NamedTuple, TypeVar

from spangate.errors import InputError
from spangate.redaction import get_default_redactor, get_redaction_key

if TYPE_CHECKING:
    from concurrent.futures import Future


T = TypeVar("T")
R = TypeVar("R")

_log = logging.getLogger("spangate")


class TaskReply(NamedTuple):
    result: Any
    notices: list[str]
    error: InputError | OSError | None  # any other is a crash, and keeps its traceback


class WorkerPool(ABC):
    """`work` is pickled once, and a worker keeps its copy, so that it can hold what is costly."""

    def __init__(self) -> None:
        self._told: set[str] = set()

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """The results in the order of the items. Only a few are under way at one time."""
        packed, remaining = self.pack(work), iter(items)
        pending: deque[Future[TaskReply]] = deque()
        while True:
            room = 3 * self.size - len(pending)
            pending.extend(self._submit(packed, item) for item in islice(remaining, max(room, 0)))
            if not pending:
                return
            yield self._result(pending.popleft())

    def call(self, packed: Any, item: object) -> Any:
        """Wait for one result. Several threads may."""
        return self._result(self._submit(packed, item))

    def pack(self, work: Callable[[Any], Any]) -> Any:
        import cloudpickle  # unlike pickle, it can send a rule that a script or notebook defines

        return cloudpickle.dumps((self._environment(), cloudpickle.dumps(work)))

    @property
    @abstractmethod
    def size(self) -> int:
        """How many work at one time."""

    @abstractmethod
    def _submit(self, packed: Any, item: object) -> Future[TaskReply]: ...

    @abstractmethod
    def _wait(self, future: Future[TaskReply]) -> TaskReply: ...

    def _environment(self) -> Mapping[str, str]:
        return {"SPANGATE_KEY": get_redaction_key()}

    def _result(self, future: Future[TaskReply]) -> Any:
        result, notices, error = self._wait(future)
        for notice in notices:
            if notice not in self._told:
                self._told.add(notice)
                _log.warning("%s", notice)
        if error:
            raise error
        return result


def run_task(packed: bytes, item: object) -> TaskReply:
    """The worker's side."""
    notices = _Notices()
    _log.addHandler(notices)
    _log.propagate = False
    try:
        return TaskReply(_unpacked(packed)(item), notices.lines, None)
    except (InputError, OSError) as error:
        return TaskReply(None, notices.lines, error)
    finally:
        _log.removeHandler(notices)


@lru_cache(maxsize=1)
def _unpacked(packed: bytes) -> Any:
    environment, work = pickle.loads(packed)
    if any(os.environ.get(name) != value for name, value in environment.items()):
        os.environ.update(environment)
        get_default_redactor.cache_clear()
    return pickle.loads(work)


class _Notices(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage())


# MERGED Workers on this machine. None starts before some work is large enough to pay for it.


SPANS_PER_WORKER: Final = 150_000  # grading them takes several times as long as starting it


class ProcessPool(WorkerPool):
    """At most `jobs` of them; by default, one for each core that there is enough work for."""

    def __init__(self, jobs: int | None = None) -> None:
        super().__init__()
        if jobs is not None and jobs < 1:
            raise InputError("`jobs` must be at least 1", remedy="Leave it out to use all cores")
        self._jobs = jobs
        self._size = 0
        self._pool: Any = None

    def __enter__(self) -> ProcessPool:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def start_for(self, spans: float, parts: int) -> bool:
        """Whether to spread work that comes in `parts`, and takes as long as grading `spans`."""
        wanted = min(parts, self._jobs or max(int(spans // SPANS_PER_WORKER), self._size))
        if wanted < 2 or _is_daemon():
            return False
        import loky  # unlike multiprocessing, it does not run the caller's script again

        wanted = min(wanted, self._jobs or loky.cpu_count())
        if wanted > max(self._size, 1):
            self.stop()
            self._size = wanted
            self._pool = loky.ProcessPoolExecutor(
                wanted, initializer=_begin, initargs=(os.getpid(),), env=_ONE_THREAD
            )
        return wanted > 1

    @property
    def size(self) -> int:
        return self._size

    def _submit(self, packed: bytes, item: object) -> Future[TaskReply]:
        future: Future[TaskReply] = self._pool.submit(run_task, packed, item)
        return future

    def _result(self, future: Future[TaskReply]) -> Any:
        from loky.process_executor import TerminatedWorkerError

        try:
            return super()._result(future)
        except TerminatedWorkerError:
            raise ChildProcessError(
                "a worker process was killed, perhaps for lack of memory. Try fewer --jobs"
            ) from None

    def _wait(self, future: Future[TaskReply]) -> TaskReply:
        return future.result()

    def stop(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
        self._pool, self._size = None, 0


_ONE_THREAD: Final = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def _is_daemon() -> bool:
    """Such as a worker of the caller's own pool, which may have no children."""
    multiprocessing = sys.modules.get("multiprocessing")
    return bool(multiprocessing and multiprocessing.current_process().daemon)


def _begin(parent: int) -> None:
    """Ctrl-C is the parent's to answer, and a parent that is killed leaves no worker behind."""
    import psutil

    def watch(process: psutil.Process) -> None:
        while process.is_running():
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, args=(psutil.Process(parent),), daemon=True).start()
