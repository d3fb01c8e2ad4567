"""`spangate report`: grade runs and save the pages as one HTML file."""

from __future__ import annotations

from typing import Any

import click

from spangate.cli import gating_options, options
from spangate.errors import ExitCode


@click.command("report", short_help="Write one HTML file that opens offline.")
@options.sources
@click.option(
    "-o", "--out", default="report.html", show_default=True, metavar="FILE", help="Where to write."
)
@options.suite
@options.join_sessions
@options.judge
@click.option(
    "--baseline", multiple=True, metavar="SRC", help="Lead with the gate's verdict against this."
)
@gating_options.where("--baseline-where")
@gating_options.where("--candidate-where")
@click.option("--quarantine", type=click.Path(), metavar="FILE", help="As for `gate`.")
@gating_options.thresholds
@click.option("--max-cost", type=options.NumberRange(0), help="As for `alerts`.")
@click.option("--title", help="What to call these runs.  [default: the names of SRC]")
@click.option("--full-payloads", is_flag=True, help="Include full payloads, not summaries.")
@options.jobs
@options.output()
def command(sources: tuple[str, ...], out: str, output: str, **others: Any) -> int:
    """Grade the runs in SRC and write a report. It exits 0 whatever the verdict."""
    from spangate.report.html import write_report
    from spangate.report.overwrite_guard import guard_output_file
    from spangate.text import escape_controls

    guard_output_file(out, "report", [*sources, others["suite"]])  # before the suite is loaded
    chosen = others["suite"], others["judge"], others.pop("judge_url")
    others["suite"], others["judge"] = options.load_suite_and_judge(*chosen)
    given = {name: value for name, value in others.items() if value is not None}
    with options.progress("runs graded") as advance:
        path = write_report(out, *sources, progress=advance, **given)
    size = path.stat().st_size
    if output == "json":
        options.print_json({"report": str(path), "bytes": size})
    else:
        options.print_lines([escape_controls(f"Wrote {path} ({size / 1e6:.1f} MB)")])
    return ExitCode.OK
