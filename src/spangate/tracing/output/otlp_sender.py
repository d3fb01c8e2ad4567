"""Sends spans to an OTLP collector: each is queued on disk as it ends, and a thread sends it.

The queue outlasts outages and the process itself, so a later process sends what this one left.
"""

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
from spangate.tracing import loss_counter, otel_internals
from spangate.tracing.output.otlp_queue import MAX_QUEUE_BYTES, DiskQueue
from spangate.trajectory import Span

if TYPE_CHECKING:
    from spangate.otlp.transports import Transport

INTERVAL_S: Final = 0.25
MAX_BACKOFF_S: Final = 4.0
# At exit we wait while the collector is working through a backlog, but not for one that stalls.
MAX_EXIT_STALL_S: Final = 1.5
MAX_EXIT_WAIT_S: Final = 10.0

_encode: Final = msgspec.msgpack.Encoder().encode
_log: Final = logging.getLogger("spangate")


class OtlpSender:
    """Queues spans for one collector, and sends them from a background thread.

    `resource` returns the attributes of the OTLP resource.
    """

    def __init__(self, destination: Destination, resource: Callable[[], dict[str, Json]]) -> None:
        self.destination = destination
        folder = _choose_queue_folder(destination)
        self._queue = DiskQueue(folder, lambda: _encode(resource()), MAX_QUEUE_BYTES)
        self._transport: Transport | None = None
        self._stopped = self._warned = False
        self._reset_thread_state()
        self._start()  # at once, to send what earlier processes left and forked children will
        _senders.add(self)

    def add(self, span: Span | bytes) -> None:
        """Queue a redacted span, or a whole encoded request."""
        filled = self._queue.append(_encode(astuple(span) if type(span) is Span else span))
        if not self._started:
            self._start()
        if filled and not self._failing:
            self._wake.set()

    def request_flush(self) -> int:
        """Ask the thread to send everything now, and return a ticket to pass to `wait`."""
        self._queue.close_batch()
        with self._changed:
            self._flushes_requested += 1
            self._progress_at = time.monotonic()
            self._wake.set()
            return self._flushes_requested

    def wait(self, ticket: int, timeout_s: float, max_stall_s: float = float("inf")) -> bool:
        """Wait for a flush, and return whether all that this process had queued has been sent."""
        batches, deadline = self._queue.list_own_batches(), time.monotonic() + timeout_s

        def is_sent() -> bool:
            return not any(map(Path.exists, batches))

        with self._changed:
            while self._started and not self._stopped:
                # Our thread being done is not enough: another process may be sending our batch.
                if self._flushes_done >= ticket and (self._failing or is_sent()):
                    break
                until, now = min(deadline, self._progress_at + max_stall_s), time.monotonic()
                if until <= max(now, self._retry_at):
                    break
                self._changed.wait(until - now)
        return is_sent()

    def wait_at_exit(self, ticket: int) -> None:
        """Wait for a flush only as long as a process that is exiting should."""
        self.wait(ticket, MAX_EXIT_WAIT_S, MAX_EXIT_STALL_S)

    def stop(self) -> None:
        """End the thread. What is still queued stays on disk."""
        self._stopped = True
        self._wake.set()

    def _reset_thread_state(self) -> None:
        self._started = False
        self._wake = threading.Event()
        self._changed = threading.Condition()
        self._flushes_requested = self._flushes_done = 0
        self._failing = False
        self._progress_at = 0.0
        self._retry_at = 0.0  # when the wait that the collector asked for ends

    def _reset_after_fork(self) -> None:
        self._queue.reset_after_fork()
        self._reset_thread_state()
        # gRPC does not survive a fork, so the parent sends for this child.
        self._stopped |= self.destination.grpc and self._transport is not None

    def _start(self) -> None:
        self._started = True
        if self._stopped:
            return
        try:
            threading.Thread(target=self._run, name="spangate-otlp", daemon=True).start()
        except RuntimeError:  # the interpreter is shutting down
            self._stopped = True
        # A child process of `multiprocessing` does not run `atexit` handlers.
        if (processes := sys.modules.get("multiprocessing")) and processes.parent_process():
            from multiprocessing.util import Finalize

            Finalize(None, lambda: self.wait_at_exit(self.request_flush()), exitpriority=0)

    def _run(self) -> None:
        otel_internals.suppress_instrumentation()
        with suppress(OSError):
            self._queue.drop_expired()
        pause = backoff = INTERVAL_S
        while True:
            self._wake.wait(pause)
            self._wake.clear()
            if self._stopped:
                return
            if (pause := self._retry_at - time.monotonic()) > 0:
                continue  # not even a flush may cut that wait short
            ticket = self._flushes_requested
            try:
                self._send_all()
                self._failing, backoff = False, INTERVAL_S
            except Exception as error:
                self._failing, backoff = True, min(2 * backoff, MAX_BACKOFF_S)
                self._retry_at = time.monotonic() + getattr(error, "wait_s", 0)
                self._warn_once(error)
            pause = backoff
            with self._changed:
                self._flushes_done = ticket
                self._changed.notify_all()

    def _warn_once(self, error: Exception) -> None:
        if not self._warned:
            self._warned = True
            _log.warning(
                "Cannot send to the collector at %s (%s). Spans wait on disk until it is back.",
                self.destination.address,
                str(error) if isinstance(error, RetryableSendError) else type(error).__name__,
            )

    def _send_all(self) -> None:
        if not self._failing:  # in an outage, let batches fill up rather than multiply
            self._queue.close_batch()
        for path in self._queue.list_batches():
            with self._queue.claim(path) as records:
                if records and len(records) > 1:
                    self._send(records)
                    self._progress_at = time.monotonic()

    def _send(self, records: list[bytes]) -> None:
        with _import_lock:  # imported here, so that the application never waits for protobuf
            from spangate.otlp import encoder, transports

            self._transport = self._transport or transports.connect(self.destination)
        try:
            body = encoder.encode_batch(records)
        except (ValueError, TypeError, AttributeError) as error:  # damaged on disk
            loss_counter.count("spans not sent", error, len(records) - 1)
            return
        try:
            if rejected := transports.count_rejected_spans(self._transport(body)):
                loss_counter.count("spans not sent", "the collector rejected them", rejected)
        except PermanentSendError as error:
            loss_counter.count("spans not sent", f"the collector said {error}", len(records) - 1)


def _choose_queue_folder(destination: Destination) -> Path:
    """Return a folder per collector and credentials, so that no span reaches another account."""
    identity = [destination.url, destination.grpc, destination.headers]
    name = blake2b(_encode([identity, Span.__struct_fields__]), digest_size=12).hexdigest()
    if chosen := os.environ.get("SPANGATE_QUEUE"):
        return Path(chosen).absolute() / name
    from platformdirs import user_cache_path

    try:
        queue = user_cache_path("spangate", appauthor=False) / "queue"
        queue.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # a container with no writable home
        from tempfile import mkdtemp

        queue = Path(mkdtemp(prefix="spangate-queue-"))
    return queue / name


_senders: Final[WeakSet[OtlpSender]] = WeakSet()
_import_lock: Final = threading.RLock()
_held_over_fork: list[threading.RLock] = []


def _before_fork() -> None:
    """Take all locks, so that a child inherits no half-imported module or half-opened file."""
    locks = [_import_lock, *(sender._queue.lock for sender in _senders)]
    for lock in locks:
        lock.acquire()
    _held_over_fork[:] = locks


def _after_fork() -> None:
    for lock in _held_over_fork[::-1]:
        lock.release()


def _after_fork_in_child() -> None:
    _after_fork()
    for sender in _senders:
        sender._reset_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
