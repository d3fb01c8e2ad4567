"""Answers one trial's requests with a fault, a recorded reply or the provider's."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from time import monotonic, time_ns
from typing import Final

from msgspec.structs import replace

from spangate.jsonutil import dump
from spangate.proxy.apis import ProxyError
from spangate.proxy.faults import CUT_STREAM, ProxyFaults, find_injected_error
from spangate.proxy.http_messages import (
    BODY_HEADERS,
    AgentConnection,
    ProxyReply,
    ProxyRequest,
    drop_headers,
    get_header,
)
from spangate.proxy.recordings import (
    MAX_RECORDING_BYTES,
    RecordedReply,
    Recording,
    RecordingKey,
    SharingKey,
)
from spangate.proxy.replay import KeptReplies, NotRecordedError, ReplySource, as_proxy_reply
from spangate.proxy.replies import ReplyReader
from spangate.proxy.sharing import SharedReplies, make_sharing_key
from spangate.proxy.steps import StepRecorder, fail_call, fail_with_status
from spangate.proxy.upstreams import PLACEHOLDER_KEY, UpstreamClient
from spangate.redaction import get_default_redactor
from spangate.rules import Finding
from spangate.stored_names import SHARED, ErrorCode
from spangate.trajectory import Span

MAX_REFUSALS: Final = 20  # of requests whose reply was withheld; then the trial is ended


@dataclass
class _Exchange:
    """One request, and what has come of it so far."""

    request: ProxyRequest
    agent: AgentConnection
    span: Span | None = None  # if it calls a model
    reader: ReplyReader | None = None  # once the reply has begun
    is_held: bool = False  # the agent gets no tool call until the whole reply is read
    is_done: bool = False
    is_partial: bool = False  # one side hung up before the reply's end
    is_shared: bool = False
    digest: str = ""
    sharing: SharingKey | None = None
    recorded: RecordedReply | None = None


@dataclass
class ProxySession:
    """One trial's traffic. Its methods run in the proxy's event loop.

    Until a reply is on its way, only that is done which the guard, a fault or a replay needs.
    """

    steps: StepRecorder
    key: RecordingKey
    folder: str = ""  # the trial's, which holds its workspace
    records: bool = False
    faults: ProxyFaults | None = None
    replies: ReplySource | None = None
    sharing: SharedReplies | None = None  # on both sides of a pair
    kept: KeptReplies | None = None  # in a re-run
    can_afford: Callable[[float], bool] | None = None  # is told what the trial has spent so far
    stop_trial: Callable[[], None] = lambda: None

    # What the runner has to know afterwards.
    replay_error: str | None = field(default=None, init=False)
    hit_cost_cap: bool = field(default=False, init=False)
    has_stopped_trial: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self._exchanges: list[_Exchange] = []  # those that are recorded, or may yet be
        self._recorded_bytes = self._refusals = 0
        self._spent_usd = 0.0  # its cost, less that of shared replies
        # By their digests, the requests that a client may send again.
        self._failed: dict[str, _Exchange] = {}
        self._withheld: dict[str, ProxyError] = {}

    async def handle(
        self, request: ProxyRequest, agent: AgentConnection, upstreams: UpstreamClient
    ) -> None:
        """Answer a request. Cancel this if the agent hangs up."""
        exchange = _Exchange(request, agent)
        try:
            if request.api:
                self._start_model_call(exchange)
            async with self._open_reply(exchange, upstreams) as reply:
                await self._relay(exchange, reply, upstreams.find_hidden_key(request))
        except ProxyError as error:
            await agent.fail(error, request.api)
        except ConnectionError as error:
            self._end_early(exchange, "UNAVAILABLE", str(error))
            if not agent.has_started:
                await agent.fail(ProxyError(502, str(error)), request.api)
        except asyncio.CancelledError:
            self._end_early(exchange, "CANCELLED", "the agent stopped waiting for the reply")
            raise
        finally:
            if exchange.span:
                self._finish_span(exchange, exchange.span, upstreams)
            if self.sharing and exchange.sharing:
                self._finish_sharing(exchange, self.sharing, exchange.sharing)
            if self.records:
                self._record(exchange, upstreams)

    def stop(self) -> None:
        """Have the trial's process ended."""
        self.has_stopped_trial = True
        self.stop_trial()

    def build_recording(self) -> Recording | None:
        """Return the trial's replies, or None if the provider gave it none to go on with."""
        replies = [each.recorded for each in self._exchanges if each.recorded]
        has_answer = any(not _is_outage(reply.status) for reply in replies)
        return Recording(self.folder, replies) if has_answer else None

    # Before the reply

    def _start_model_call(self, exchange: _Exchange) -> None:
        """Give the exchange its span. Raise `ProxyError` if the request is to go no further."""
        self._stop_if_overspent()
        if self.faults:
            exchange.request = self.faults.rewrite_results(exchange.request, self.steps.waiting)
        if self._withheld and (refusal := self._withheld.get(self._digest(exchange))):
            self._refusals += 1
            if self._refusals >= MAX_REFUSALS:
                self.stop()
            raise refusal  # asking again must not get around the guard, nor cost anything
        earlier = self._failed.pop(self._digest(exchange), None) if self._failed else None
        if earlier and (span := earlier.span):
            # The provider's trouble is not the agent's, so a retry is no further step.
            earlier.recorded, exchange.span = None, span
            span.ok, span.error_code, span.error_message = True, None, None
            span.retries = (span.retries or 0) + 1
        else:
            span, breach = self.steps.start_model_call(exchange.request)
            exchange.span = span
            if breach:
                raise _describe_breach(breach)
        span.fault = self.faults.choose_model_fault(exchange.request) if self.faults else None
        if error := find_injected_error(span.fault):
            fail_with_status(span, error.status, error.message)
            raise error

    def _stop_if_overspent(self) -> None:
        if self.can_afford and not self.can_afford(self._spent_usd):
            self.hit_cost_cap = True
        if self.hit_cost_cap or self.steps.exhausted:  # of which the agent has been told once
            self.stop()
            raise ProxyError(403, "Blocked: the run is past its budget")

    @asynccontextmanager
    async def _open_reply(
        self, exchange: _Exchange, upstreams: UpstreamClient
    ) -> AsyncIterator[ProxyReply]:
        if self.records:
            self._exchanges.append(exchange)
        try:
            recorded = self.replies and await self.replies.find_reply(self._digest(exchange))
        except NotRecordedError:
            raise self._refuse_unrecorded(exchange) from None
        if self.sharing or self.kept:
            recorded = await self._find_shared_reply(exchange)
            exchange.is_shared = recorded is not None
            if exchange.span:
                exchange.span.attributes_json = dump({SHARED: True}) if recorded else None
        if recorded:
            yield as_proxy_reply(recorded)
        else:
            async with upstreams.send(exchange.request) as reply:
                yield reply

    async def _find_shared_reply(self, exchange: _Exchange) -> RecordedReply | None:
        """Return the reply that another trial got, if this one is to have it too."""
        if self.sharing:
            key = make_sharing_key(exchange.request, self.folder, self.key)
            exchange.sharing = replace(key, start_s=monotonic())
            return await self.sharing.find_reply(key)
        return self.kept.find_reply(self._digest(exchange)) if self.kept and exchange.span else None

    def _refuse_unrecorded(self, exchange: _Exchange) -> ProxyError:
        request, span = exchange.request, exchange.span
        number = sum(each.kind == "model" for each in self.steps.spans)
        what = f"model call {number}" if span else f"the request {request.method} {request.path}"
        message = get_default_redactor().text(
            f"--replay-model cannot answer {what}, as it was not recorded. The prompt, the model "
            "or a tool's result may differ; record the case again with --proxy"
        )
        if span:
            fail_call(span, "BLOCKED", message)
        self.replay_error = self.replay_error or message
        self.stop()
        return ProxyError(403, message)

    # The reply

    async def _relay(self, exchange: _Exchange, reply: ProxyReply, hidden_key: str) -> None:
        exchange.reader = reader = ReplyReader(reply.status, reply.headers)
        span, is_error = exchange.span, reply.status >= 400
        if span and is_error:
            span.fault = None  # the provider's own error came first
        if span and span.fault == CUT_STREAM:
            await self._relay_half(exchange, reply, reader)
        elif span and self.steps.guards and not is_error:
            await self._relay_guarded(exchange, reply, reader)
        elif span and is_error and hidden_key:
            await self._relay_without_key(exchange, reply, reader, hidden_key.encode())
        else:
            await exchange.agent.start(reply.status, reply.headers)
            async for chunk in reply.chunks:
                await exchange.agent.write(chunk)
                reader.add(chunk)
            await exchange.agent.end()
            self._end(exchange, reader)

    async def _relay_guarded(
        self, exchange: _Exchange, reply: ProxyReply, reader: ReplyReader
    ) -> None:
        """Pass a stream on up to its first tool call, and the rest only if the guard allows it."""
        exchange.is_held, agent = True, exchange.agent
        async for chunk in reply.chunks:
            reader.add(chunk)
            if events := reader.release():
                await agent.start(reply.status, reader.held_headers)
                await agent.write(events)
            if reader.is_too_large or reader.has_ended:
                break
        if refusal := self._end(exchange, reader):
            self._withheld[self._digest(exchange)] = refusal
            raise refusal
        await agent.start(reply.status, reader.held_headers)
        await agent.end(reader.get_rest())
        await anext(reply.chunks, None)  # its end, without which the connection is not used again

    async def _relay_half(
        self, exchange: _Exchange, reply: ProxyReply, reader: ReplyReader
    ) -> None:
        """Send half of the reply, with no whole tool call in it, and then cut the connection."""
        exchange.is_held = True
        async for chunk in reply.chunks:
            reader.add(chunk)
        sendable = reader.release() if reader.is_stream else bytes(reader.raw)
        self._end(exchange, reader, ("UNAVAILABLE", "the connection closed during the reply"))
        await exchange.agent.start(reply.status, reader.held_headers)
        await exchange.agent.write(sendable[: len(sendable) // 2])

    async def _relay_without_key(
        self, exchange: _Exchange, reply: ProxyReply, reader: ReplyReader, key: bytes
    ) -> None:
        """Pass on an error, with the placeholder for the real key if it quotes that."""
        async for chunk in reply.chunks:
            reader.add(chunk)
        self._end(exchange, reader)
        headers, body = reply.headers, bytes(reader.raw)
        if key in reader.body:
            body = bytes(reader.body.replace(key, PLACEHOLDER_KEY.encode()))
            headers = drop_headers(headers, BODY_HEADERS)
        await exchange.agent.start(reply.status, headers)
        await exchange.agent.end(body)

    # After the reply

    def _end(
        self, exchange: _Exchange, reader: ReplyReader, cut: tuple[ErrorCode, str] | None = None
    ) -> ProxyError | None:
        """Make steps of a reply. Return the error to send in its place, if it is to be withheld."""
        exchange.is_done = True
        if (span := exchange.span) is None:
            return None
        span.end_ns = time_ns()
        reader.finish(is_whole=cut is None)
        if cut and (span.fault or not reader.has_ended):
            fail_call(span, *cut)
        elif reader.error is not None:
            fail_with_status(span, reader.status, reader.error)
        cost_before = self.steps.cost_usd
        self.steps.read_usage(span, exchange.request, reader.response)
        if self.can_afford and not exchange.is_shared:
            self._spent_usd += self.steps.cost_usd - cost_before
            self.can_afford(self._spent_usd)
        if reader.status >= 400 or (cut and exchange.is_held):
            return None  # the agent has seen no call
        breach = self.steps.read_reply(span, exchange.request, reader)
        return _describe_breach(breach) if breach else None

    def _end_early(self, exchange: _Exchange, code: ErrorCode, message: str) -> None:
        if exchange.is_done:
            return
        if exchange.span:
            exchange.span.fault = None  # it did not get to strike
        if exchange.reader:
            self._end(exchange, exchange.reader, (code, message))
            exchange.is_partial = not exchange.reader.has_ended
            exchange.is_done = exchange.reader.has_ended or code == "CANCELLED"
        elif exchange.span:
            fail_call(exchange.span, code, message)

    def _finish_span(self, exchange: _Exchange, span: Span, upstreams: UpstreamClient) -> None:
        if exchange.reader is None:
            span.end_ns = time_ns()
        self.steps.read_request(span, exchange.request)
        if span.error_message:
            for key in upstreams.list_keys(exchange.request):
                span.error_message = span.error_message.replace(key, "<key>")
        has_used_nothing = not (span.billed or span.output_json)
        if span.ok is False and has_used_nothing and not span.fault and _may_be_retried(span):
            self._failed[self._digest(exchange)] = exchange

    def _finish_sharing(self, exchange: _Exchange, sharing: SharedReplies, key: SharingKey) -> None:
        reader = exchange.reader
        is_error = not reader or reader.status >= 300 or bool(reader.error) or exchange.is_partial
        exchange.sharing = replace(key, is_error=is_error, duration_s=monotonic() - key.start_s)
        if not (is_error or exchange.is_shared):
            sharing.record_live_reply()

    def _record(self, exchange: _Exchange, upstreams: UpstreamClient) -> None:
        """Keep an exchange's reply for the recording, and let go of all else."""
        reader, request = exchange.reader, exchange.request
        if reader and not reader.is_too_large and self._recorded_bytes <= MAX_RECORDING_BYTES:
            body = reader.decode_body()
            for key in upstreams.list_keys(request) if reader.status >= 400 else ():
                body = body and body.replace(key.encode(), b"<key>")
            encoding = get_header(reader.headers, b"content-encoding") if body is None else b""
            exchange.recorded = RecordedReply(
                request=self._digest(exchange),
                status=reader.status,
                content_type=reader.content_type,
                body=bytes(reader.raw) if body is None else body,
                encoding=encoding.decode(errors="replace"),
                is_cut=not exchange.is_done,
                span_id=exchange.span.span_id if exchange.span else None,
                sharing=exchange.sharing,
            )
            self._recorded_bytes += len(exchange.recorded.body)
        exchange.request, exchange.reader = request.with_body(b""), None

    def _digest(self, exchange: _Exchange) -> str:
        exchange.digest = exchange.digest or self.key.digest(exchange.request, self.folder)
        return exchange.digest


def _describe_breach(breach: Finding) -> ProxyError:
    return ProxyError(403, f"Blocked: {get_default_redactor().text(str(breach.message))}")


def _is_outage(status: int) -> bool:
    return status in (401, 408, 429) or status >= 500


def _may_be_retried(span: Span) -> bool:
    return span.error_code in ("RATE_LIMITED", "UNAVAILABLE", "TIMEOUT", "INTERNAL", "CANCELLED")
