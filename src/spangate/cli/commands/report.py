"""`spangate report`: grade runs and save the pages as one HTML file."""

from __future__ import annotations

from typing import Any

import click

from spangate.cli import options, report_options
from spangate.errors import ExitCode


@click.command("report", short_help="Write one HTML file that opens offline.")
@options.sources
@click.option(
    "-o", "--out", default="report.html", show_default=True, metavar="FILE", help="Where to write."
)
@report_options.add_report_options
@click.option("--full-payloads", is_flag=True, help="Include full payloads, not summaries.")
@options.output()
def command(sources: tuple[str, ...], out: str, output: str, **others: Any) -> int:
    """Grade the runs in SRC and write a report. It exits 0 whatever the verdict."""
    from spangate.report.html import write_report
    from spangate.report.overwrite_guard import guard_output_file
    from spangate.text import escape_controls

    guard_output_file(out, "report", [*sources, others["suite"]])  # before the suite is loaded
    given = report_options.read_report_options(others)
    with options.progress("runs graded") as advance:
        path = write_report(out, *sources, progress=advance, **given)
    size = path.stat().st_size
    if output == "json":
        options.print_json({"report": str(path), "bytes": size})
    else:
        options.print_lines([escape_controls(f"Wrote {path} ({size / 1e6:.1f} MB)")])
    return ExitCode.OK
