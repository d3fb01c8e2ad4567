"""Workers on a Ray cluster. Ray does the work of one that dies again elsewhere."""

from __future__ import annotations

import logging
import os
import site
import socket
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from shutil import copyfile
from typing import TYPE_CHECKING, Any, Final
from urllib.parse import urlsplit

from spangate.errors import InputError, require_extra
from spangate.jsonutil import dump
from spangate.parallel.pool import TaskReply, WorkerPool, run_task
from spangate.redaction.config import load_redaction_settings

if TYPE_CHECKING:
    from concurrent.futures import Future


_ANSWERS_WITHIN_S: Final = 10
# Where a bucket lies. The credentials for it are each node's own.
_S3_SETTINGS: Final = (
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
)


class RayPool(WorkerPool):
    def __init__(self, ray: Any) -> None:
        super().__init__()
        self._ray = ray
        self._perform = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(run_task)
        self._pending: set[Any] = set()

    @property
    def size(self) -> int:
        """Asked anew each time, as a cluster may grow. One that has no node yet needs a task to."""
        return max(int(self._ray.cluster_resources().get("CPU", 0)), 1)

    def pack(self, work: Callable[[Any], Any]) -> Any:
        return self._ray.put(super().pack(work))

    def cancel(self) -> None:
        for task in list(self._pending):
            self._ray.cancel(task, force=True)

    def _environment(self) -> Mapping[str, str]:
        """It goes with the work, as Ray shows and logs a runtime environment's variables."""
        settings = {name: os.environ[name] for name in _S3_SETTINGS if name in os.environ}
        return {**settings, **super()._environment()}

    def _submit(self, packed: Any, item: object) -> Future[TaskReply]:
        self._pending.add(task := self._perform.remote(packed, item))
        future: Future[TaskReply] = task.future()
        future.add_done_callback(lambda _: self._pending.discard(task))
        return future

    def _wait(self, future: Future[TaskReply]) -> TaskReply:
        errors = self._ray.exceptions
        try:
            return future.result()
        except errors.RayError as error:
            crash = getattr(error, "cause", None)
            if crash and not isinstance(crash, ImportError):
                raise
            raise InputError(
                f"the Ray cluster could not do the work: {_last_line(crash or error)}",
                remedy="Each node needs this release of spangate, and all that your code imports",
            ) from None


@contextmanager
def connect_to_ray(address: str, folder: Path, leave_out: Sequence[str] = ()) -> Iterator[RayPool]:
    """The workers start in a copy of `folder`. The caller's own connection is kept as it is."""
    require_extra("ray", "ray")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    if ours := not ray.is_initialized():
        try:
            _knock(address)
            ray.init(
                address,
                runtime_env={"working_dir": str(folder), "excludes": list(leave_out)},
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            ray.shutdown()
            raise InputError(
                f"cannot use the Ray cluster: {_last_line(error)}",
                remedy="Give HOST:PORT as `ray start --head` printed it, or `auto` on a node",
            ) from None
    cluster = RayPool(ray)
    try:
        with redirect_stdout(sys.stderr):  # Ray prints there when a worker dies
            yield cluster
    finally:
        cluster.cancel()
        if ours:
            ray.shutdown()


def _knock(address: str) -> None:
    """Ray tries a wrong address for many minutes, and starts itself on an empty one."""
    if address not in ("auto", "local"):
        place = urlsplit(address if "://" in address else f"//{address}")
        if not (place.hostname and place.port):
            raise ValueError("the address has no host or no port")
        socket.create_connection((place.hostname, place.port), _ANSWERS_WITHIN_S).close()


def _last_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1].rstrip(".")


# MERGED The user's own code and settings, gathered for machines that do not have them.


def fill_working_dir(folder: Path, *, with_code: bool) -> None:
    """Fill `folder` so that a process which starts there redacts and imports as this one does."""
    settings = load_redaction_settings()
    lines = ["[tool.spangate.redaction]", f"exempt = {dump(settings.exempt)}"]
    lines += [f"patterns.{name} = {dump(pattern)}" for name, pattern in settings.patterns.items()]
    (folder / "pyproject.toml").write_text("\n".join(lines), encoding="utf-8")
    for file, name in _own_modules() if with_code else ():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        copyfile(file, folder / name)


def _own_modules() -> Iterator[tuple[Path, Path]]:
    """Each imported module that is not installed, with the place that its name gives it."""
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    for name, module in list(sys.modules.items()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        if (
            file.suffix == ".py"
            and name.partition(".")[0] not in ("spangate", "__main__", "__mp_main__")
            and not any(map(file.is_relative_to, installed))
        ):
            place = Path(*name.split("."))
            yield file, place / file.name if file.stem == "__init__" else place.with_suffix(".py")
