"""`spangate serve`: receive OTLP, grade runs as they finish, and raise alerts."""

from __future__ import annotations

import logging
import os
import time
from typing import TYPE_CHECKING

import click

from spangate.cli import options
from spangate.cli.alert_options import add_alert_options, parse_duration
from spangate.errors import ExitCode, InputError, require_extra

if TYPE_CHECKING:
    from spangate.alerts import AlertPolicy
    from spangate.alerts.webhooks import Webhook

_PORT = click.IntRange(0, 65535)


def _parse_token(context: click.Context, option: click.Parameter, token: str | None) -> str | None:
    if token is None:
        return None
    if not (token := token.strip()):
        raise InputError(
            "the token is empty", remedy="Set SPANGATE_TOKEN, or give no --token on loopback"
        )
    if not (token.isascii() and token.isprintable()):
        raise InputError("the token is not valid in an HTTP header", remedy="Use printable ASCII")
    return token


@click.command("serve", short_help="Receive OTLP, grade runs live, and raise alerts.")
@click.argument("store", type=click.Path())
@click.option("--host", default="127.0.0.1", show_default=True, help="Others need a token.")
@click.option("--port", type=_PORT, default=4318, show_default=True, help="OTLP/HTTP, dashboard.")
@click.option("--grpc-port", type=_PORT, default=4317, show_default=True, help="OTLP/gRPC.")
@click.option("--no-grpc", is_flag=True, help="Open no gRPC port.")
@click.option(
    "--token",
    envvar="SPANGATE_TOKEN",
    show_envvar=True,
    callback=_parse_token,
    help="Require this token on every request except /healthz.",
)
@options.suite
@options.judge
@click.option(
    "--judge-sample-rate",
    type=options.NumberRange(0, 1),
    default=1.0,
    metavar="SHARE",
    help="The share of new runs that the judge sees.  [default: 1]",
)
@add_alert_options
@click.option("--export-otlp", metavar="URL", help="Send verdicts and scores here, like `export`.")
@click.option(
    "--summary-days",
    type=options.NumberRange(0),
    metavar="DAYS",
    help="Drop all payloads after this long.",
)
@click.option(
    "--full-days",
    type=options.NumberRange(0),
    metavar="DAYS",
    help="Drop whole payloads after this long.",
)
@click.option(
    "--quiet-after",
    default="60s",
    show_default=True,
    callback=parse_duration,
    metavar="TIME",
    help="Grade a run that has not ended after this much silence.",
)
@click.option(
    "--live-runs",
    type=click.IntRange(min=1),
    metavar="N",
    help="How many of the newest runs the dashboard covers.  [default: 10000]",
)
@click.option("--full-payloads", is_flag=True, help="Show full payloads, not summaries.")
def command(
    store: str,
    host: str,
    port: int,
    grpc_port: int,
    no_grpc: bool,
    token: str | None,
    suite: str | None,
    judge: str | None,
    judge_url: str | None,
    judge_sample_rate: float,
    policy: AlertPolicy,
    webhooks: list[Webhook],
    export_otlp: str | None,
    summary_days: float | None,
    full_days: float | None,
    quiet_after: float,
    live_runs: int | None,
    full_payloads: bool,
) -> int:
    """Store the spans that arrive over OTLP in STORE, which is created if it is missing.

    The HTTP port also has the dashboard, /v1/feedback, /metrics and /healthz. Port 0 picks one.
    Nothing is deleted unless you pass --summary-days or --full-days.
    """
    require_extra("server", "prometheus_client")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # or a port in use looks like a crash
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # can release its free memory
    from spangate.results.export import VerdictExporter
    from spangate.server.app import serve
    from spangate.server.listener import ListenAddress
    from spangate.server.live_grader import MAX_LIVE_RUNS, LiveGrader
    from spangate.server.maintenance import RetentionPeriods
    from spangate.store import Store

    address = ListenAddress(host.strip("[]"), port, None if no_grpc else grpc_port, token)
    # Before the store is created.
    loaded_suite, chosen_judge = options.load_suite_and_judge(suite, judge, judge_url)
    exporter = VerdictExporter(export_otlp) if export_otlp else None
    live = LiveGrader(
        Store(store, create=True),
        loaded_suite,
        policy,
        max_runs=live_runs or MAX_LIVE_RUNS,
        quiet_s=quiet_after,
        judge=chosen_judge,
        judge_sample_rate=judge_sample_rate,
        lists_features=True,
    )
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%SZ")
    logging.getLogger("spangate").setLevel(logging.INFO)
    retention = RetentionPeriods(summary_days, full_days)
    serve(live, address, retention, webhooks, exporter, full_payloads=full_payloads)
    return ExitCode.OK
