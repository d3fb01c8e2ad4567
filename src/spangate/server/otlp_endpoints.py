"""OTLP over HTTP."""

from __future__ import annotations

import asyncio
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from http import HTTPStatus
from typing import Any, Final

import grpc
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from spangate.otlp.receiver import (
    JSON,
    MAX_BODY_BYTES,
    PROTOBUF,
    Ingester,
    RequestError,
    Signal,
    check_body_size,
    encode_success,
    parse_media_type,
)
from spangate.server.access import NO_TOKEN, build_error_response, has_token
from spangate.server.prometheus import PrometheusMetrics

BODY_WITHIN_S: Final = 60


def build_http_routes(
    intake: Ingester, worker: Executor, metrics: PrometheusMetrics
) -> list[Route]:
    async def export(signal: Signal, request: Request) -> Response:
        content_type = request.headers.get("content-type", "")
        encoding = request.headers.get("content-encoding", "")
        try:
            with ExitStack() as room:
                body = await _body(request, intake, room)
                work = worker.submit(intake.take, signal, body, content_type, encoding)
                receipt = await asyncio.wrap_future(work)
        except RequestError as refusal:
            metrics.refused("http", refusal)
            return build_error_response(refusal, request.headers)
        metrics.received("http", signal, receipt)
        media = parse_media_type(content_type) or JSON
        return Response(
            encode_success(signal, media, receipt.rejected, receipt.reason), media_type=media
        )

    async def no_metrics(request: Request) -> Response:
        problem = "spangate takes traces and logs, not metrics; set OTEL_METRICS_EXPORTER=none"
        return build_error_response(RequestError(HTTPStatus.NOT_FOUND, problem), request.headers)

    return [
        Route("/v1/traces", partial(export, "traces"), methods=["POST"]),
        Route("/v1/logs", partial(export, "logs"), methods=["POST"]),
        Route("/v1/metrics", no_metrics, methods=["POST"]),
    ]


async def _body(request: Request, intake: Ingester, room: ExitStack) -> bytes:
    """Room is taken as bytes arrive, so a client that stalls holds only what it has sent."""

    async def read() -> bytes:
        chunks, size = [], 0
        async for chunk in request.stream():
            check_body_size(size := size + len(chunk))
            room.enter_context(intake.reserve_memory(len(chunk)))
            chunks.append(chunk)
        return b"".join(chunks)

    check_body_size(int(request.headers.get("content-length", 0)))
    try:
        return await asyncio.wait_for(read(), BODY_WITHIN_S)
    except (asyncio.TimeoutError, ClientDisconnect):
        raise RequestError(
            HTTPStatus.SERVICE_UNAVAILABLE, "the body did not arrive in time"
        ) from None


# MERGED OTLP over gRPC. Messages stay bytes here, and are decoded like any HTTP body.


_METHODS: Final[dict[str, Signal]] = {
    "/opentelemetry.proto.collector.trace.v1.TraceService/Export": "traces",
    "/opentelemetry.proto.collector.logs.v1.LogsService/Export": "logs",
}
_THREADS: Final = 8
_OPTIONS: Final = (
    ("grpc.max_receive_message_length", MAX_BODY_BYTES),
    ("grpc.so_reuseport", 0),  # or a second server would silently get half of the spans
)


def build_grpc_server(
    intake: Ingester, worker: Executor, metrics: PrometheusMetrics, token: str | None
) -> Any:
    # No `maximum_concurrent_rpcs`: past it, gRPC answers with a code that clients do not retry.
    handler = _Exports(intake, worker, metrics, token)
    return grpc.server(ThreadPoolExecutor(_THREADS, "grpc"), [handler], options=_OPTIONS)


class _Exports(grpc.GenericRpcHandler):  # type: ignore[misc]
    def __init__(
        self, intake: Ingester, worker: Executor, metrics: PrometheusMetrics, token: str | None
    ) -> None:
        self._intake, self._worker, self._metrics, self._token = intake, worker, metrics, token

    def service(self, call: Any) -> Any:
        authorization = dict(call.invocation_metadata).get("authorization", "")
        if self._token and not has_token(authorization, self._token):
            # As a stream, so that it answers without reading the message.
            return grpc.stream_unary_rpc_method_handler(
                lambda _, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, NO_TOKEN)
            )
        signal = _METHODS.get(call.method)
        return signal and grpc.unary_unary_rpc_method_handler(partial(self._export, signal))

    def _export(self, signal: Signal, body: bytes, context: Any) -> bytes:
        try:
            with self._intake.reserve_memory(len(body)):
                receipt = self._worker.submit(self._intake.take, signal, body, PROTOBUF).result()
        except RequestError as refusal:
            self._metrics.refused("grpc", refusal)
            context.abort(grpc.StatusCode[refusal.grpc_code], str(refusal))
        self._metrics.received("grpc", signal, receipt)
        return encode_success(signal, PROTOBUF, receipt.rejected, receipt.reason)
