"""Puts the server together: two ports, one intake, and the jobs that run beside them."""

from __future__ import annotations

import gc
import logging
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Final

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from spangate.alerts.notifier import Notifier
from spangate.alerts.webhooks import DeliveryError, Webhook
from spangate.errors import InputError
from spangate.otlp.receiver import Ingester
from spangate.redaction import get_default_redactor
from spangate.report.commands.alerts import format_alert
from spangate.server import dashboard
from spangate.server import otlp_endpoints as otlp_http
from spangate.server.access import OPEN_PATH, AccessMiddleware, is_loopback
from spangate.server.live_grader import LiveGrader
from spangate.server.maintenance import RetentionPeriods, StoreMaintainer
from spangate.server.otlp_endpoints import build_grpc_server
from spangate.server.prometheus import CONTENT_TYPE, PrometheusMetrics
from spangate.store.filesystem import S3Folder

_PAUSE_S: Final = 0.5
_REMOTE_PAUSE_S: Final = 5.0  # each look at a bucket is a request that someone pays for
_LONGEST_PAUSE_S: Final = 60.0
_GRACE_S: Final = 3

_log: Final = logging.getLogger("spangate")


@dataclass(frozen=True)
class ListenAddress:
    host: str
    port: int
    grpc_port: int | None
    token: str | None

    def __post_init__(self) -> None:
        if self.token is None and not is_loopback(self.host):
            raise InputError(
                f"listening on '{self.host}' would open the store to the network without a token",
                remedy="Set SPANGATE_TOKEN, for one from: openssl rand -hex 32",
            )

    def with_port(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"


def serve(
    live: LiveGrader,
    address: ListenAddress,
    retention: RetentionPeriods,
    webhooks: Sequence[Webhook],
) -> None:
    """Until SIGTERM or SIGINT. Then it answers what it has begun, and seals the journal."""
    journal, metrics = live.store.journal(), PrometheusMetrics(live)
    intake = Ingester(journal, get_default_redactor())
    stop = threading.Event()
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(_listen(address))
        cleanup.enter_context(journal)
        # One thread for both protocols: each further one would keep a heap of its own.
        worker = cleanup.enter_context(ThreadPoolExecutor(1, "intake"))
        places = [f"http://{address.with_port(listener.getsockname()[1])} (OTLP, dashboard)"]
        if address.grpc_port is not None:
            grpc = build_grpc_server(intake, worker, metrics, address.token)
            places.append(f"{_start_grpc(grpc, address, address.grpc_port)} (OTLP/gRPC)")
            cleanup.callback(lambda: grpc.stop(_GRACE_S).wait())

        routes = [*otlp_http.build_http_routes(intake, worker, metrics), *_status_routes(metrics)]
        http = _http_server(
            AccessMiddleware(Starlette(routes=[*routes, *dashboard.routes(live)]), address.token)
        )
        cleanup.callback(stop.set)
        upkeep = StoreMaintainer(live.store, journal, retention, live.start_over)
        pause_s = _REMOTE_PAUSE_S if isinstance(live.store.folder, S3Folder) else _PAUSE_S
        repeat = partial(_repeat, stop=stop, metrics=metrics)
        repeat("grading", lambda: live.step(metrics.graded), pause_s)
        repeat("upkeep", lambda: upkeep.step(time.monotonic(), intake.stored), pause_s)
        for webhook in (None, *webhooks):
            repeat("webhook", _announcer(live, webhook), _PAUSE_S)
        # Spans form no cycles, yet the collector would walk them every few hundred objects.
        gc.freeze()
        gc.set_threshold(100_000)
        _log.info("Serving %s on %s", live.store, " and ".join(places))
        http.run([listener])


def _listen(address: ListenAddress) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        raise InputError(
            f"cannot listen on {address.with_port(address.port)}: {error.strerror}",
            remedy="Choose another --port or --host",
        ) from None
    # Its connections inherit this. Without it, each reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _start_grpc(server: Any, address: ListenAddress, port: int) -> str:
    try:
        port = server.add_insecure_port(address.with_port(port))
    except RuntimeError:
        raise InputError(
            f"cannot listen on {address.with_port(port)} for gRPC",
            remedy="Choose another --grpc-port, or give --no-grpc",
        ) from None
    server.start()
    return address.with_port(port)


def _http_server(app: AccessMiddleware) -> uvicorn.Server:
    server = uvicorn.Server(
        uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_level="error",
            server_header=False,
            timeout_keep_alive=120,  # longer than a Collector keeps an idle connection
            timeout_graceful_shutdown=_GRACE_S,
        )
    )
    # uvicorn raises the signal again once it has stopped, which must not cut our cleanup short.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    return server


def _status_routes(metrics: PrometheusMetrics) -> list[Route]:
    async def health(request: Request) -> Response:
        return PlainTextResponse("ok\n")

    def scrape(request: Request) -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE)

    return [Route(OPEN_PATH, health), Route("/metrics", scrape)]


def _announcer(live: LiveGrader, webhook: Webhook | None) -> Callable[[], None]:
    """Tells each episode once: to a webhook or, without one, to the log."""
    episodes = Notifier(live.store.folder.workspace, webhook, live.policy)

    def announce() -> None:
        if not live.loading:
            send = webhook.send if webhook else lambda a: _log.warning("%s", format_alert(a))
            episodes.tell(live.alerts, time.time(), send)

    return announce


def _repeat(
    name: str,
    job: Callable[[], bool | None],
    pause_s: float,
    stop: threading.Event,
    metrics: PrometheusMetrics,
) -> None:
    """Run a job again and again on a thread: at once if it returns True, later if it fails."""

    def loop() -> None:
        wait_s = 0.0
        while not stop.wait(wait_s):
            try:
                with metrics.working(name):
                    wait_s = 0 if job() else pause_s
            except Exception as error:
                if stop.is_set():
                    return
                expected = isinstance(error, OSError | InputError | DeliveryError)
                wait_s = min(max(2 * wait_s, 1), _LONGEST_PAUSE_S)
                if isinstance(error, DeliveryError):
                    wait_s = max(wait_s, error.wait_s)
                _log.warning(
                    "%s failed; next try in %.0f s: %s", name, wait_s, error, exc_info=not expected
                )

    # Whatever a job leaves half-done is as safe as after a kill, so none is waited for.
    threading.Thread(target=loop, name=name, daemon=True).start()
