"""The interface of a pool of workers, and the pool of processes on this machine."""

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

SPANS_PER_WORKER: Final = 150_000  # grading them takes several times as long as starting a worker
_MAX_TASKS_PER_WORKER: Final = 3  # submitted and not yet consumed
_SINGLE_THREADED: Final = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

_log = logging.getLogger("spangate")


class TaskReply(NamedTuple):
    """What a worker sends back for one item."""

    result: Any
    notices: list[str]  # the warnings that it logged
    error: InputError | OSError | None  # any other is a crash, and is raised with its traceback


class WorkerPool(ABC):
    """Sends work to other processes, and brings back results, notices and errors.

    The function is pickled once, and each worker keeps its copy, so it can hold costly state.
    """

    def __init__(self) -> None:
        self._logged_notices: set[str] = set()

    @property
    @abstractmethod
    def size(self) -> int:
        """Return how many workers run at one time."""

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield `work(item)` in the order of the items. Only a few are under way at one time."""
        packed, remaining = self.pack(work), iter(items)
        pending: deque[Future[TaskReply]] = deque()
        while True:
            room = max(_MAX_TASKS_PER_WORKER * self.size - len(pending), 0)
            pending.extend(self._submit(packed, item) for item in islice(remaining, room))
            if not pending:
                return
            yield self._unwrap(self._wait(pending.popleft()))

    def pack(self, work: Callable[[Any], Any]) -> Any:
        """Return a function as `call` takes it, with the environment that it needs."""
        import cloudpickle  # unlike pickle, it can send a rule that a script or notebook defines

        return cloudpickle.dumps((self._get_environment(), cloudpickle.dumps(work)))

    def call(self, packed: Any, item: object) -> Any:
        """Run a packed function on one item, and wait for its result. This is thread-safe."""
        return self._unwrap(self._wait(self._submit(packed, item)))

    @abstractmethod
    def _submit(self, packed: Any, item: object) -> Future[TaskReply]:
        """Have a worker call `run_task`."""

    @abstractmethod
    def _wait(self, future: Future[TaskReply]) -> TaskReply:
        """Wait for a task, and explain a failure of the pool itself."""

    def _get_environment(self) -> Mapping[str, str]:
        return {"SPANGATE_KEY": get_redaction_key()}

    def _unwrap(self, reply: TaskReply) -> Any:
        for notice in reply.notices:
            if notice not in self._logged_notices:
                self._logged_notices.add(notice)
                _log.warning("%s", notice)
        if reply.error:
            raise reply.error
        return reply.result


class ProcessPool(WorkerPool):
    """Up to `jobs` processes; by default, one for each core that there is enough work for.

    None is started until `start_for` finds some work large enough to pay for it.
    """

    def __init__(self, jobs: int | None = None) -> None:
        super().__init__()
        if jobs is not None and jobs < 1:
            raise InputError("`jobs` must be at least 1", remedy="Leave it out to use all cores")
        self._jobs = jobs
        self._size = 0
        self._executor: Any = None

    def __enter__(self) -> ProcessPool:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    @property
    def size(self) -> int:
        """Return how many processes are running."""
        return self._size

    def start_for(self, spans: float, parts: int) -> bool:
        """Start workers if they would pay, and return whether to use them.

        The work comes in `parts` tasks, and in all takes as long as grading `spans` spans.
        """
        wanted = min(parts, self._jobs or max(int(spans // SPANS_PER_WORKER), self._size))
        if wanted < 2 or _is_daemon_process():
            return False
        import loky  # unlike multiprocessing, it does not run the caller's script again

        wanted = min(wanted, self._jobs or loky.cpu_count())
        if wanted > max(self._size, 1):
            self.stop()
            self._size = wanted
            self._executor = loky.ProcessPoolExecutor(
                wanted, initializer=_set_up_worker, initargs=(os.getpid(),), env=_SINGLE_THREADED
            )
        return wanted > 1

    def stop(self) -> None:
        """Kill the workers. `start_for` can start new ones."""
        if self._executor:
            self._executor.shutdown(kill_workers=True)
        self._executor, self._size = None, 0

    def _submit(self, packed: bytes, item: object) -> Future[TaskReply]:
        future: Future[TaskReply] = self._executor.submit(run_task, packed, item)
        return future

    def _wait(self, future: Future[TaskReply]) -> TaskReply:
        from loky.process_executor import TerminatedWorkerError

        try:
            return future.result()
        except TerminatedWorkerError:
            raise ChildProcessError(
                "a worker process was killed, perhaps for lack of memory. Try fewer --jobs"
            ) from None


def _is_daemon_process() -> bool:
    """A daemon, such as a worker of the caller's own pool, cannot have children."""
    multiprocessing = sys.modules.get("multiprocessing")
    return bool(multiprocessing and multiprocessing.current_process().daemon)


# The rest runs in the workers.


def run_task(packed: bytes, item: object) -> TaskReply:
    """Run a packed function on one item, and collect what it logs."""
    collector = _NoticeCollector()
    _log.addHandler(collector)
    _log.propagate = False
    try:
        return TaskReply(_unpack(packed)(item), collector.notices, None)
    except (InputError, OSError) as error:
        return TaskReply(None, collector.notices, error)
    finally:
        _log.removeHandler(collector)


@lru_cache(maxsize=1)
def _unpack(packed: bytes) -> Any:
    environment, work = pickle.loads(packed)
    if any(os.environ.get(name) != value for name, value in environment.items()):
        os.environ.update(environment)
        get_default_redactor.cache_clear()
    return pickle.loads(work)


class _NoticeCollector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.notices: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.notices.append(record.getMessage())


def _set_up_worker(parent_id: int) -> None:
    """Leave Ctrl-C to the parent, and exit when the parent does, even if it is killed."""
    import psutil

    def exit_with(parent: psutil.Process) -> None:
        while parent.is_running():
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with, args=(psutil.Process(parent_id),), daemon=True).start()
