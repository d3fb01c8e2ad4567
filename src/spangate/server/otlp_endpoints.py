"""The OTLP/HTTP routes and the OTLP/gRPC service. Both hand raw bytes to one `Ingester`."""

from __future__ import annotations

import asyncio
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any, Final

import grpc
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from spangate.otlp.destination import Signal
from spangate.otlp.receiver import (
    JSON,
    MAX_BODY_BYTES,
    PROTOBUF,
    Ingester,
    RequestError,
    check_body_size,
    encode_success,
    parse_media_type,
)
from spangate.otlp.transports import GRPC_METHODS
from spangate.server.access import TOKEN_HINT, build_error_response, has_token
from spangate.server.prometheus import PrometheusMetrics

_BODY_TIMEOUT_S: Final = 60
_GRPC_THREADS: Final = 8
_GRPC_OPTIONS: Final = (
    ("grpc.max_receive_message_length", MAX_BODY_BYTES),
    ("grpc.so_reuseport", 0),  # or a second server would silently get half of the spans
)


@dataclass(frozen=True)
class OtlpEndpoints:
    """Answers export requests in both protocols. The ingester runs on `executor`."""

    ingester: Ingester
    executor: Executor
    metrics: PrometheusMetrics

    def build_http_routes(self) -> list[Route]:
        """Return the OTLP/HTTP routes. `AccessMiddleware` checks their token."""
        return [
            Route("/v1/traces", partial(self._export_http, "traces"), methods=["POST"]),
            Route("/v1/logs", partial(self._export_http, "logs"), methods=["POST"]),
            Route("/v1/metrics", _reject_metrics, methods=["POST"]),
        ]

    def build_grpc_server(self, token: str | None) -> Any:
        """Return an OTLP/gRPC server that has no port yet."""
        handlers = {
            method: grpc.unary_unary_rpc_method_handler(partial(self._export_grpc, signal))
            for signal, method in GRPC_METHODS.items()
        }
        # No `maximum_concurrent_rpcs`: past it, gRPC answers with a code that clients do not retry.
        threads = ThreadPoolExecutor(_GRPC_THREADS, "grpc")
        return grpc.server(threads, [_GrpcRouter(handlers, token)], options=_GRPC_OPTIONS)

    async def _export_http(self, signal: Signal, request: Request) -> Response:
        content_type = request.headers.get("content-type", "")
        encoding = request.headers.get("content-encoding", "")
        try:
            with ExitStack() as reservations:
                body = await read_body(request, self.ingester, reservations)
                work = self.executor.submit(
                    self.ingester.ingest, signal, body, content_type, encoding
                )
                result = await asyncio.wrap_future(work)
        except RequestError as error:
            self.metrics.count_error("http", error)
            return build_error_response(error, request.headers)
        self.metrics.count_export("http", signal, result)
        media_type = parse_media_type(content_type) or JSON
        reply = encode_success(signal, media_type, result.rejected, result.reason)
        return Response(reply, media_type=media_type)

    def _export_grpc(self, signal: Signal, body: bytes, context: Any) -> bytes:
        try:
            with self.ingester.reserve_memory(len(body)):
                result = self.executor.submit(self.ingester.ingest, signal, body, PROTOBUF).result()
        except RequestError as error:
            self.metrics.count_error("grpc", error)
            context.abort(grpc.StatusCode[error.grpc_code], str(error))
        self.metrics.count_export("grpc", signal, result)
        return encode_success(signal, PROTOBUF, result.rejected, result.reason)


async def read_body(
    request: Request, ingester: Ingester, reservations: ExitStack, max_bytes: int = MAX_BODY_BYTES
) -> bytes:
    """Return a body. Memory is reserved as it arrives, so a stalled client holds little."""

    async def read() -> bytes:
        chunks, size = [], 0
        async for chunk in request.stream():
            check_body_size(size := size + len(chunk), max_bytes)
            reservations.enter_context(ingester.reserve_memory(len(chunk)))
            chunks.append(chunk)
        return b"".join(chunks)

    check_body_size(int(request.headers.get("content-length", 0)), max_bytes)
    try:
        return await asyncio.wait_for(read(), _BODY_TIMEOUT_S)
    except (asyncio.TimeoutError, ClientDisconnect):
        problem = "the body did not arrive in time"
        raise RequestError(HTTPStatus.SERVICE_UNAVAILABLE, problem) from None


class _GrpcRouter(grpc.GenericRpcHandler):  # type: ignore[misc]
    """Checks a call's token, and then picks the handler of its method."""

    def __init__(self, handlers: dict[str, Any], token: str | None) -> None:
        self._handlers, self._token = handlers, token

    def service(self, call: Any) -> Any:
        authorization = dict(call.invocation_metadata).get("authorization", "")
        if self._token and not has_token(authorization, self._token):
            # A stream handler can answer without reading the message.
            return grpc.stream_unary_rpc_method_handler(
                lambda _, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, TOKEN_HINT)
            )
        return self._handlers.get(call.method)


async def _reject_metrics(request: Request) -> Response:
    problem = "spangate takes traces and logs, not metrics; set OTEL_METRICS_EXPORTER=none"
    return build_error_response(RequestError(HTTPStatus.NOT_FOUND, problem), request.headers)
