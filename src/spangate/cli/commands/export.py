"""`spangate export`: send verdicts and scores to another back end."""

from __future__ import annotations

import click

from spangate.cli import options
from spangate.errors import ExitCode
from spangate.text import escape_controls, pluralize


@click.command("export", short_help="Send verdicts and scores to your own back end.")
@options.sources
@click.option("--otlp", required=True, metavar="URL", help="Its OTLP endpoint.")
@options.suite
@options.join_sessions
@options.jobs
@options.output()
def command(
    sources: tuple[str, ...],
    otlp: str,
    suite: str | None,
    join_sessions: bool,
    jobs: int | None,
    output: str,
) -> int:
    """Send each run's verdict, scores and rating as gen_ai.evaluation.result events on its trace.

    They are log records, or events on a small span if URL ends in /v1/traces. Headers, TLS and the
    protocol come from the OTEL_EXPORTER_OTLP_* variables. Exits 2 if some were rejected.
    """
    from spangate.results.evaluation import evaluate
    from spangate.results.export import VerdictExporter

    exporter = VerdictExporter(otlp)
    with options.progress("runs graded") as advance:
        evaluation = evaluate(
            *sources, suite=suite, join_sessions=join_sessions, jobs=jobs, progress=advance
        )
    report = exporter.send_all(evaluation.runs)
    if output == "json":
        options.print_json(report)
    else:
        sent = f"{pluralize(report.events, 'event')} on {pluralize(report.runs, 'run')}"
        rejected = f", which rejected {report.rejected:,}" if report.rejected else ""
        line = f"Sent {sent} to {exporter.destination.address}{rejected}."
        options.print_lines([escape_controls(line)])
    return ExitCode.WARNING if report.rejected else ExitCode.OK
