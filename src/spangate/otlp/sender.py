"""Queues each span on disk as it ends, and empties the queue from a thread."""

from __future__ import annotations

import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING, Final
from weakref import WeakSet

import msgspec
from msgspec.structs import astuple

from spangate.jsonutil import Json
from spangate.otlp.destination import Destination, PermanentSendError, RetryableSendError
from spangate.otlp.disk_queue import MAX_QUEUE_BYTES, DiskQueue
from spangate.tracing import losses
from spangate.tracing import otel_internals as internals
from spangate.trajectory import Span

if TYPE_CHECKING:
    from spangate.otlp.transports import Transport

INTERVAL_S: Final = 0.25
MAX_BACKOFF_S: Final = 4.0
# At exit, a collector that has taken nothing for this long is left. One that is taking a
# backlog gets longer.
MAX_EXIT_STALL_S: Final = 1.5
MAX_EXIT_WAIT_S: Final = 10.0

_encode: Final = msgspec.msgpack.Encoder().encode
_log: Final = logging.getLogger("spangate")


class Sender:
    def __init__(
        self,
        destination: Destination,
        resource: Callable[[], dict[str, Json]],
        most_bytes: int = MAX_QUEUE_BYTES,
    ) -> None:
        self.destination = destination
        self._spool = DiskQueue(_folder(destination), lambda: _encode(resource()), most_bytes)
        self._transport: Transport | None = None
        self._stopped = self._warned = False
        self._start_afresh()
        self._start()  # now, for what earlier processes left and what forked children will
        _senders.add(self)

    def _start_afresh(self) -> None:
        self._started = False
        self._wake = threading.Event()
        self._changed = threading.Condition()
        self._asked = self._answered = 0  # flushes
        self._failing = False
        self._progress_at = 0.0
        self._not_before = 0.0  # the end of the wait that the collector has asked for

    def _after_fork(self) -> None:
        self._spool.after_fork()
        self._start_afresh()
        # gRPC does not survive a fork, so the parent sends for this child.
        self._stopped |= self.destination.grpc and self._transport is not None

    def _start(self) -> None:
        self._started = True
        if self._stopped:
            return
        try:
            threading.Thread(target=self._work, name="spangate-otlp", daemon=True).start()
        except RuntimeError:  # the interpreter is shutting down
            self._stopped = True
        # Its children skip `atexit`.
        if (processes := sys.modules.get("multiprocessing")) and processes.parent_process():
            from multiprocessing.util import Finalize

            Finalize(None, lambda: self.settle(self.request_flush()), exitpriority=0)

    def add(self, span: Span | bytes) -> None:
        """Queue a redacted row, or a whole encoded request."""
        filled = self._spool.append(_encode(astuple(span) if type(span) is Span else span))
        if not self._started:
            self._start()
        if filled and not self._failing:
            self._wake.set()

    def request_flush(self) -> int:
        """Have everything sent at once. Returns the ticket to wait for."""
        self._spool.finish()
        with self._changed:
            self._asked += 1
            self._progress_at = time.monotonic()
            self._wake.set()
            return self._asked

    def wait(self, ticket: int, timeout_s: float, patience_s: float = float("inf")) -> bool:
        """Whether all that this process had queued has gone."""
        files, deadline = self._spool.own_files(), time.monotonic() + timeout_s
        with self._changed:
            while self._started and not self._stopped:
                # Another process may be in the middle of sending one of our files.
                if self._answered >= ticket and (self._failing or not any(map(Path.exists, files))):
                    break
                until, now = min(deadline, self._progress_at + patience_s), time.monotonic()
                if until <= max(now, self._not_before):
                    break
                self._changed.wait(until - now)
        return not any(map(Path.exists, files))

    def settle(self, ticket: int) -> None:
        """The short wait of a process that is ending."""
        self.wait(ticket, MAX_EXIT_WAIT_S, MAX_EXIT_STALL_S)

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    def _work(self) -> None:
        internals.suppress_instrumentation()
        with suppress(OSError):
            self._spool.expire()
        pause = backoff = INTERVAL_S
        while True:
            self._wake.wait(pause)
            self._wake.clear()
            if self._stopped:
                return
            if (pause := self._not_before - time.monotonic()) > 0:
                continue  # not even a flush may cut that wait short
            ticket = self._asked
            try:
                self._send_all()
                self._failing, backoff = False, INTERVAL_S
            except Exception as error:
                self._failing, backoff = True, min(2 * backoff, MAX_BACKOFF_S)
                self._not_before = time.monotonic() + getattr(error, "wait_s", 0)
                self._warn(
                    str(error) if isinstance(error, RetryableSendError) else type(error).__name__
                )
            pause = backoff
            with self._changed:
                self._answered = ticket
                self._changed.notify_all()

    def _warn(self, cause: str) -> None:
        if not self._warned:
            self._warned = True
            _log.warning(
                "Cannot send to the collector at %s (%s). Spans wait on disk until it is back.",
                self.destination.address,
                cause,
            )

    def _send_all(self) -> None:
        if not self._failing:  # in an outage, files fill up rather than multiply
            self._spool.finish()
        for path in self._spool.files():
            with self._spool.claim(path) as records:
                if records and len(records) > 1:
                    self._send(records)
                    self._progress_at = time.monotonic()

    def _send(self, records: list[bytes]) -> None:
        with _importing:  # here, so that the application does not wait for protobuf and TLS
            from spangate.otlp import encoder as encoding
            from spangate.otlp import transports

            self._transport = self._transport or transports.connect(self.destination)
        try:
            body = encoding.encode(records)
        except (ValueError, TypeError, AttributeError) as fault:  # damaged on the disk
            losses.count("spans not sent", fault, len(records) - 1)
            return
        try:
            if rejected := transports.count_rejected_spans(self._transport(body)):
                losses.count("spans not sent", "the collector rejected them", rejected)
        except PermanentSendError as refusal:
            losses.count("spans not sent", f"the collector said {refusal}", len(records) - 1)


def _folder(destination: Destination) -> Path:
    """One for each collector and set of credentials, so that no span reaches another's."""
    name = blake2b(_encode([destination[:3], Span.__struct_fields__]), digest_size=12).hexdigest()
    if chosen := os.environ.get("SPANGATE_QUEUE"):
        return Path(chosen).absolute() / name
    from platformdirs import user_cache_path

    try:
        queue = user_cache_path("spangate", appauthor=False) / "queue"
        queue.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # a container with no home that can be written
        from tempfile import mkdtemp

        queue = Path(mkdtemp(prefix="spangate-queue-"))
    return queue / name


_senders: Final[WeakSet[Sender]] = WeakSet()
_importing: Final = threading.RLock()
_held: list[threading.RLock] = []


def _before_fork() -> None:
    """A child must not inherit a half-imported module or a file that is half opened."""
    locks = [_importing, *(sender._spool.lock for sender in _senders)]
    for lock in locks:
        lock.acquire()
    _held[:] = locks


def _after_fork() -> None:
    for lock in _held[::-1]:
        lock.release()


def _after_fork_in_child() -> None:
    _after_fork()
    for sender in _senders:
        sender._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
