"""`spangate demo`."""

from __future__ import annotations

from pathlib import Path

import click

from spangate.cli import options
from spangate.errors import ExitCode
from spangate.text import escape_controls


@click.command("demo", short_help="See the whole job in seconds, with no key or network.")
@click.argument("folder", default="spangate-demo", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> int:
    """Run two versions of a small agent into FOLDER, gate the worse one, and bisect a run."""
    from spangate.demo import tour

    options.print_lines(tour.INTRODUCTION)
    with options.progress("trials") as advance:
        results, run_id = tour.run_demo(folder, advance)
    options.print_lines(tour.explain_results(folder, results, run_id))
    report = tour.write_demo_report(folder, results)
    options.print_lines(["", escape_controls(f"The report is in {report}")])
    return ExitCode.OK
