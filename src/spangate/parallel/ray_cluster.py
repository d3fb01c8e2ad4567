"""A pool of workers on a Ray cluster, and the files that its nodes need from this machine."""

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

_CONNECT_TIMEOUT_S: Final = 10
# These say where a bucket is. Each node uses its own credentials for it.
_S3_VARIABLES: Final = (
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
)


class RayPool(WorkerPool):
    """One task per CPU of the cluster. If a worker dies, Ray runs its task again elsewhere."""

    def __init__(self, ray: Any) -> None:
        super().__init__()
        self._ray = ray
        self._run_task = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(run_task)
        self._pending: set[Any] = set()

    @property
    def size(self) -> int:
        """Return the cluster's CPUs now; at least 1, as it takes a task to make one scale up."""
        return max(int(self._ray.cluster_resources().get("CPU", 0)), 1)

    def pack(self, work: Callable[[Any], Any]) -> Any:
        """Put a function in Ray's object store, so that each node fetches it once."""
        return self._ray.put(super().pack(work))

    def cancel(self) -> None:
        """Stop the tasks that are under way."""
        for task in list(self._pending):
            self._ray.cancel(task, force=True)

    def _get_environment(self) -> Mapping[str, str]:
        """This is sent with the work, because Ray logs the variables of a runtime environment."""
        s3_settings = {name: os.environ[name] for name in _S3_VARIABLES if name in os.environ}
        return {**s3_settings, **super()._get_environment()}

    def _submit(self, packed: Any, item: object) -> Future[TaskReply]:
        self._pending.add(task := self._run_task.remote(packed, item))
        future: Future[TaskReply] = task.future()
        future.add_done_callback(lambda _: self._pending.discard(task))
        return future

    def _wait(self, future: Future[TaskReply]) -> TaskReply:
        try:
            return future.result()
        except self._ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if cause and not isinstance(cause, ImportError):
                raise  # the work itself crashed
            raise InputError(
                f"the Ray cluster could not do the work: {_get_last_line(cause or error)}",
                remedy="Each node needs this release of spangate, and all that your code imports",
            ) from None


@contextmanager
def connect_to_ray(address: str, folder: Path, leave_out: Sequence[str] = ()) -> Iterator[RayPool]:
    """Yield a pool whose workers start in a copy of `folder`, without the `leave_out` patterns.

    If the caller has connected to Ray already, that connection is used and left open.
    """
    require_extra("ray", "ray")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    if owns_connection := not ray.is_initialized():
        try:
            _check_reachable(address)
            ray.init(
                address,
                runtime_env={"working_dir": str(folder), "excludes": list(leave_out)},
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            ray.shutdown()
            raise InputError(
                f"cannot use the Ray cluster: {_get_last_line(error)}",
                remedy="Give HOST:PORT as `ray start --head` printed it, or `auto` on a node",
            ) from None
    pool = RayPool(ray)
    try:
        with redirect_stdout(sys.stderr):  # Ray prints to stdout when a worker dies
            yield pool
    finally:
        pool.cancel()
        if owns_connection:
            ray.shutdown()


def fill_working_dir(folder: Path, *, with_code: bool) -> None:
    """Fill `folder` so that a process that starts there redacts and imports as this one does."""
    settings = load_redaction_settings()
    lines = ["[tool.spangate.redaction]", f"exempt = {dump(settings.exempt)}"]
    lines += [f"patterns.{name} = {dump(pattern)}" for name, pattern in settings.patterns.items()]
    (folder / "pyproject.toml").write_text("\n".join(lines), encoding="utf-8")
    if with_code:
        for file, import_path in _find_user_modules():
            (folder / import_path).parent.mkdir(parents=True, exist_ok=True)
            copyfile(file, folder / import_path)


def _find_user_modules() -> Iterator[tuple[Path, Path]]:
    """Yield the file of each imported module that is not installed, and its relative path."""
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    for name, module in list(sys.modules.items()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        if (
            file.suffix == ".py"
            and name.partition(".")[0] not in ("spangate", "__main__", "__mp_main__")
            and not any(map(file.is_relative_to, installed))
        ):
            path = Path(*name.split("."))
            yield file, path / file.name if file.stem == "__init__" else path.with_suffix(".py")


def _check_reachable(address: str) -> None:
    """Ray retries a wrong address for many minutes, and starts a cluster for an empty one."""
    if address not in ("auto", "local"):
        url = urlsplit(address if "://" in address else f"//{address}")
        if not (url.hostname and url.port):
            raise ValueError("the address has no host or no port")
        socket.create_connection((url.hostname, url.port), _CONNECT_TIMEOUT_S).close()


def _get_last_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1].rstrip(".")
