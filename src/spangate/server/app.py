"""Starts the server: its HTTP and gRPC ports, and the background jobs that run beside them."""

from __future__ import annotations

import gc
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, Final

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from spangate.alerts import Alert
from spangate.alerts.notifier import Notifier
from spangate.alerts.webhooks import DeliveryError, Webhook
from spangate.errors import InputError
from spangate.otlp.destination import PermanentSendError, RetryableSendError
from spangate.otlp.receiver import Ingester
from spangate.redaction import get_default_redactor
from spangate.report.commands.alerts import format_alert
from spangate.results.export import VerdictExporter
from spangate.scoring.card import Card
from spangate.server.access import HEALTH_PATH
from spangate.server.dashboard import Dashboard
from spangate.server.feedback_endpoints import FeedbackEndpoints
from spangate.server.listener import SHUTDOWN_GRACE_S, ListenAddress, build_http_server, listen
from spangate.server.live_export import LiveExporter
from spangate.server.live_grader import LiveGrader
from spangate.server.live_pages import LivePages
from spangate.server.maintenance import RetentionPeriods, StoreMaintainer
from spangate.server.otlp_endpoints import OtlpEndpoints
from spangate.server.prometheus import CONTENT_TYPE, PrometheusMetrics
from spangate.store.filesystem import S3Folder

_POLL_INTERVAL_S: Final = 0.5
_S3_POLL_INTERVAL_S: Final = 5.0  # every request to a bucket costs money
_MAX_BACKOFF_S: Final = 60.0
_EXPECTED_ERRORS: Final = (
    OSError,
    InputError,
    DeliveryError,
    PermanentSendError,
    RetryableSendError,
)

_log: Final = logging.getLogger("spangate")


def serve(
    live: LiveGrader,
    address: ListenAddress,
    retention: RetentionPeriods,
    webhooks: Sequence[Webhook],
    exporter: VerdictExporter | None = None,
    *,
    full_payloads: bool = False,
) -> None:
    """Serve until SIGTERM or SIGINT, then finish the open requests and seal the journal."""
    journal, metrics = live.store.journal(), PrometheusMetrics(live)
    ingester = Ingester(journal, get_default_redactor())
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(listen(address))
        cleanup.enter_context(journal)
        # One thread ingests for both protocols: each further one would keep a heap of its own.
        executor = cleanup.enter_context(ThreadPoolExecutor(1, "ingest"))
        otlp = OtlpEndpoints(ingester, executor, metrics)

        urls = [f"http://{address.format(listener.getsockname()[1])} (OTLP, dashboard)"]
        if address.grpc_port is not None:
            grpc = otlp.build_grpc_server(address.token)
            urls.append(f"{_start_grpc(grpc, address, address.grpc_port)} (OTLP/gRPC)")
            cleanup.callback(lambda: grpc.stop(SHUTDOWN_GRACE_S).wait())
        pages = LivePages(live, ingester, full_payloads=full_payloads)
        routes = [
            *otlp.build_http_routes(),
            *FeedbackEndpoints(ingester, live).build_routes(),
            *_build_status_routes(metrics),
            *Dashboard(pages.get_version, pages.build_data).build_routes(),
        ]
        http = build_http_server(routes, address.token)

        export = LiveExporter(exporter) if exporter else None
        if export:
            cleanup.callback(export.close)

        def on_graded(card: Card, replaced: list[Card]) -> None:
            metrics.count_run(card, replaced)
            if export:
                export.offer(card, replaced)

        stop = threading.Event()
        cleanup.callback(stop.set)
        start_job = partial(_start_job, stop=stop, metrics=metrics)
        maintainer = StoreMaintainer(live.store, journal, retention, live.request_reset)
        is_remote = isinstance(live.store.folder, S3Folder)
        interval_s = _S3_POLL_INTERVAL_S if is_remote else _POLL_INTERVAL_S
        start_job("grading", lambda: live.step(on_graded), interval_s)
        if export:
            start_job("export", export.step, _POLL_INTERVAL_S)
        cleanup.callback(live.judge.close)
        start_job("judging", lambda: live.judge.step(journal, metrics.count_judging), interval_s)
        start_job("upkeep", lambda: maintainer.step(time.monotonic(), ingester.stored), interval_s)
        for webhook in (None, *webhooks):
            start_job("webhook", _build_notify_job(live, webhook), _POLL_INTERVAL_S)

        # Spans form no cycles, yet the collector would walk them every few hundred allocations.
        gc.freeze()
        gc.set_threshold(100_000)
        _log.info("Serving %s on %s", live.store, " and ".join(urls))
        http.run([listener])


def _start_grpc(server: Any, address: ListenAddress, port: int) -> str:
    """Start the gRPC server, and return the "host:port" that it got."""
    try:
        port = server.add_insecure_port(address.format(port))
    except RuntimeError:
        raise InputError(
            f"cannot listen on {address.format(port)} for gRPC",
            remedy="Choose another --grpc-port, or pass --no-grpc",
        ) from None
    server.start()
    return address.format(port)


def _build_status_routes(metrics: PrometheusMetrics) -> list[Route]:
    async def report_health(request: Request) -> Response:
        return PlainTextResponse("ok\n")

    def report_metrics(request: Request) -> Response:
        return Response(metrics.render(), media_type=CONTENT_TYPE)

    return [Route(HEALTH_PATH, report_health), Route("/metrics", report_metrics)]


def _build_notify_job(live: LiveGrader, webhook: Webhook | None) -> Callable[[], None]:
    """Return a job that sends new alerts to the webhook, or to the log if there is none."""
    notifier = Notifier(live.store.folder.work_dir, webhook, live.policy)

    def notify() -> None:
        if not live.is_loading:
            notifier.notify(live.alerts, time.time(), webhook.send if webhook else _log_alert)

    return notify


def _log_alert(alert: Alert) -> None:
    _log.warning("%s", format_alert(alert))


def _start_job(
    name: str,
    job: Callable[[], bool | None],
    interval_s: float,
    stop: threading.Event,
    metrics: PrometheusMetrics,
) -> None:
    """Repeat a job on its own thread: at once if it returns True, and with backoff if it fails."""

    def loop() -> None:
        wait_s = 0.0
        while not stop.wait(wait_s):
            try:
                with metrics.track_job(name):
                    wait_s = 0 if job() else interval_s
            except Exception as error:
                if stop.is_set():
                    return
                wait_s = min(max(2 * wait_s, 1), _MAX_BACKOFF_S)
                if isinstance(error, DeliveryError):
                    wait_s = max(wait_s, error.retry_after_s)
                elif isinstance(error, RetryableSendError):
                    wait_s = max(wait_s, error.wait_s)
                is_bug = not isinstance(error, _EXPECTED_ERRORS)
                _log.warning(
                    "%s failed; next try in %.0f s: %s", name, wait_s, error, exc_info=is_bug
                )

    # Nobody waits for the thread: work that a job leaves half done is as safe as after a kill.
    threading.Thread(target=loop, name=name, daemon=True).start()
