"""Keeps a model's span open while its caller reads the stream that the call returned."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from io import IOBase
from operator import attrgetter
from typing import Any, Final

from spangate.tracing.calls.call import Call

# Where the helper that a client's `stream()` block yields keeps what it has received.
_SNAPSHOTS: Final = (
    attrgetter("current_message_snapshot"),
    attrgetter("current_completion_snapshot"),
    attrgetter("_state._completed_response"),
)


def proxy_stream(call: Call, result: Any) -> Any | None:
    """Return a proxy that ends the call when the stream ends, or None if `result` is no stream."""
    kind = type(result)
    manager = kind.__name__.endswith("StreamManager")
    sync = hasattr(kind, "__enter__" if manager else "__next__") and not issubclass(kind, IOBase)
    if hasattr(kind, "__aenter__" if manager else "__anext__"):
        return (_DualStream if sync else _AsyncStream)(call, result)
    return _Stream(call, result) if sync else None


class _StreamProxy:
    """Behaves like the stream, for `isinstance` too, and forwards what it does not record."""

    __slots__ = ("__weakref__", "_call", "_helper", "_source")

    def __init__(self, call: Call, source: Any) -> None:
        object.__setattr__(self, "_call", call)
        object.__setattr__(self, "_source", source)
        object.__setattr__(self, "_helper", None)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._source)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._source, name)
        if name in ("close", "aclose"):
            return partial(self._close, member)
        if name in ("send", "throw"):
            return partial(self._advance, member)
        if name in ("asend", "athrow"):
            return lambda *args: self._advance_async(member(*args))
        return member

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._source, name, value)

    def __repr__(self) -> str:
        return repr(self._source)

    def __del__(self) -> None:
        self._end()

    def _close(self, close: Callable[[], Any]) -> Any:
        self._end()
        return close()

    def _advance(self, resume: Callable[..., Any], *args: Any, chunk: bool = True) -> Any:
        try:
            value = resume(*args)
        except BaseException as error:
            self._end(error)
            raise
        return self._record(value, chunk)

    async def _advance_async(self, pending: Awaitable[Any], *, chunk: bool = True) -> Any:
        try:
            value = await pending
        except BaseException as error:
            self._end(error)
            raise
        return self._record(value, chunk)

    def _record(self, value: Any, chunk: bool) -> Any:
        """Record a chunk, or else the value that entering the stream gave, and return it."""
        if chunk:
            self._call.add_item(value)
        elif value is self._source:
            return self
        else:
            object.__setattr__(self, "_helper", value)
        return value

    def _end(self, error: BaseException | None = None) -> None:
        if not self._call.is_recording():
            return
        for snapshot in _SNAPSHOTS:
            with suppress(Exception):  # it is another client's, or no event has arrived
                if (response := snapshot(self._helper)) is not None:
                    self._call.set_output(response)
        if error is None or isinstance(error, StopIteration | StopAsyncIteration):
            self._call.end()
        else:
            self._call.end_with_error(error)


class _Stream(_StreamProxy):
    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return self._advance(self._source.__next__)

    def __enter__(self) -> Any:
        return self._advance(self._source.__enter__, chunk=False)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        self._end(error)
        return self._source.__exit__(kind, error, traceback)


class _AsyncStream(_StreamProxy):
    __slots__ = ()

    def __aiter__(self) -> AsyncIterator[Any]:
        return self

    def __anext__(self) -> Awaitable[Any]:
        return self._advance_async(self._source.__anext__())

    def __aenter__(self) -> Awaitable[Any]:
        return self._advance_async(self._source.__aenter__(), chunk=False)

    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        self._end(error)
        return await self._source.__aexit__(kind, error, traceback)


class _DualStream(_Stream, _AsyncStream):
    __slots__ = ()
