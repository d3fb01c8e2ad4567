"""`spangate promote`."""

from __future__ import annotations

from pathlib import Path

import click

from spangate.cli import options
from spangate.errors import ExitCode
from spangate.text import escape_controls, pluralize


@click.command("promote", short_help="Turn a failed run into a case of the suite.")
@click.argument("source", metavar="SRC", type=click.Path())
@click.argument("run_id", required=False)
@click.option(
    "--suite",
    "file",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The suite to add it to. It is created if missing.",
)
@click.option("--id", "case_id", metavar="NAME", help="The new case's id.  [default: CASE-RUN_ID]")
@options.join_sessions
@options.output()
def command(
    source: str,
    run_id: str | None,
    file: Path,
    case_id: str | None,
    join_sessions: bool,
    output: str,
) -> int:
    """Add a redacted case with the run's goal, its tool results and what must not recur."""
    from spangate.results.single_run import grade_single_run
    from spangate.runner.promotion import promote
    from spangate.suite import Suite

    is_new = not file.exists() or not file.read_bytes().strip()
    suite = Suite(folder=str(file.absolute().parent)) if is_new else Suite.load(file)
    run, card = grade_single_run([source], run_id, suite, join_sessions=join_sessions)
    added = promote(run, card, suite, file, case_id)
    if output == "json":
        recording = added.recording and str(added.recording)
        options.print_json(added._asdict() | {"recording": recording})
        return ExitCode.OK
    lines = [f"Added the case {added.case_id} to {file}."]
    if added.must_not_recur:
        lines.append(f"It fails if this recurs: {', '.join(added.must_not_recur)}.")
    if added.recording:
        lines.append(f"It replays {pluralize(added.calls, 'call')} from {added.recording}.")
    lines += [
        *added.notes,
        f"Try it: spangate run {file} --case {added.case_id} --agent MODULE:FUNCTION",
    ]
    options.print_lines(map(escape_controls, lines))
    return ExitCode.OK
