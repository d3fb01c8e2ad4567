"""`spangate promote`."""

from __future__ import annotations

from pathlib import Path

import click

from spangate.cli import options as common
from spangate.report.display import escape_controls
from spangate.text import pluralize


@click.command("promote", short_help="Turn a failed run into a case of the suite.")
@click.argument("source", metavar="SRC", type=click.Path())
@click.argument("run_id", required=False)
@click.option(
    "--suite",
    "file",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The suite to add it to; made if it is missing.",
)
@click.option("--id", "case_id", metavar="NAME", help="The new case's.  [default: CASE-RUN_ID]")
@common.output()
def command(source: str, run_id: str | None, file: Path, case_id: str | None, output: str) -> int:
    """Add a redacted case with the run's goal, its tool results and what must not recur."""
    from spangate.results.single_run import grade_single_run
    from spangate.runner.promotion import promote
    from spangate.suite import Suite

    is_new = not file.exists() or not file.read_bytes().strip()
    suite = Suite(folder=str(file.absolute().parent)) if is_new else Suite.load(file)
    done = promote(*grade_single_run([source], run_id, suite), suite, file, case_id)
    if output == "json":
        common.print_json(done._asdict() | {"recording": done.recording and str(done.recording)})
        return 0
    lines = [f"Added the case {done.case_id} to {file}."]
    if done.must_not_recur:
        lines.append(f"It fails if this recurs: {', '.join(done.must_not_recur)}.")
    if done.recording:
        lines.append(f"It replays {pluralize(done.calls, 'call')} from {done.recording}.")
    lines += [
        *done.notes,
        f"Try it: spangate run {file} --case {done.case_id} --agent MODULE:FUNCTION",
    ]
    common.print_lines(map(escape_controls, lines))
    return 0
