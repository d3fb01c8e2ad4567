"""`spangate promote`."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spangate.cli import options
from spangate.errors import ExitCode
from spangate.text import abbreviate, escape_controls, pluralize

if TYPE_CHECKING:
    from spangate.runner.promotion import Promotion
    from spangate.scoring.card import Card
    from spangate.suite import Suite
    from spangate.trajectory import Run


@click.command("promote", short_help="Turn runs into cases of the suite.")
@click.argument("source", metavar="SRC", type=click.Path())
@click.argument("run_ids", metavar="[RUN_ID]...", nargs=-1)
@click.option(
    "--suite",
    "file",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The suite to add them to. It is created if missing.",
)
@click.option("--id", "case_id", metavar="NAME", help="The new case's id.  [default: CASE-RUN_ID]")
@click.option("--says", multiple=True, metavar="TEXT", help="What a fixed agent has to say.")
@click.option("--live", is_flag=True, help="Replay nothing: the case calls the real tools.")
@click.option("--pattern", metavar="TEXT", help="Take the runs of this one of `patterns`.")
@click.option("--by", metavar="DIM", help="As for `patterns`.")
@options.join_sessions
@options.output()
def command(
    source: str,
    run_ids: tuple[str, ...],
    file: Path,
    case_id: str | None,
    says: tuple[str, ...],
    live: bool,
    pattern: str | None,
    by: str | None,
    join_sessions: bool,
    output: str,
) -> int:
    """Add a redacted case for each run, with its goal, its tool results and what must not recur.

    It carries over a review's step and note. --join-sessions takes the run's whole conversation.
    """
    from spangate.runner.promotion import name_case, promote
    from spangate.suite import Suite

    is_one_of_many = bool(pattern or run_ids[1:])
    if (pattern and run_ids) or (case_id and is_one_of_many) or (by and not pattern):
        problem = "Give run ids or --pattern. --id needs one run, and --by needs --pattern."
        raise click.UsageError(problem, click.get_current_context())
    is_new = not file.exists() or not file.read_bytes().strip()
    suite = Suite(folder=str(file.absolute().parent)) if is_new else Suite.load(file)
    named = {
        case_id or name_case(card, is_one_of_many=is_one_of_many): (run, card)
        for run, card in _find_runs(source, run_ids, suite, pattern, by, join_sessions)
    }
    # A pattern gains runs over time, and is then promoted again.
    skipped = named.keys() & {case.id for case in suite.cases} if pattern else set()
    new = ((name, *each) for name, each in named.items() if name not in skipped)
    added = promote(new, suite, file, says, is_live=live)
    if output == "json":
        cases = [
            each._asdict() | {"recording": each.recording and str(each.recording)} for each in added
        ]
        options.print_json(
            {"cases": cases, "skipped": len(skipped)} if is_one_of_many else cases[0]
        )
    else:
        options.print_lines(map(escape_controls, _describe_cases(added, len(skipped), file)))
    return ExitCode.OK


def _find_runs(
    source: str,
    run_ids: Sequence[str],
    suite: Suite,
    pattern: str | None,
    by: str | None,
    join_sessions: bool,
) -> Iterator[tuple[Run, Card]]:
    from spangate.results.single_run import grade_single_run

    if pattern:
        from spangate.results.patterns import read_pattern_runs

        return read_pattern_runs([source], suite, pattern, by, join_sessions=join_sessions)
    return (
        grade_single_run([source], run_id, suite, join_sessions=join_sessions)
        for run_id in run_ids or [""]
    )


def _describe_cases(added: Sequence[Promotion], skipped: int, file: Path) -> Iterator[str]:
    command = ["spangate", "run", str(file)]
    if len(added) == 1:
        yield from _describe_case(added[0], file)
        command += ["--case", added[0].case_id]
    elif added:
        names = abbreviate([each.case_id for each in added])
        yield f"Added {len(added):,} cases to {file}: {names}."
        notes = Counter(note for each in added for note in each.notes)
        yield from (f"In {count:,} of them: {note}" for note, count in notes.items())
    if skipped:
        yield f"Skipped {pluralize(skipped, 'run')} that the suite has a case of already."
    yield f"Try it: {shlex.join(command)} --agent MODULE:FUNCTION --min-pass-rate 1"


def _describe_case(added: Promotion, file: Path) -> Iterator[str]:
    yield f"Added the case {added.case_id} to {file}."
    if added.must_not_recur:
        yield f"It fails if this recurs: {', '.join(added.must_not_recur)}."
    for call in added.must_not_call:
        yield f"It fails if {call['tool']} is called with {call.get('args') or 'any arguments'}."
    if added.recording:
        yield f"It replays {pluralize(added.calls, 'call')} from {added.recording}."
    yield from added.notes
