"""`spangate flakes`: find the cases that pass some trials and fail others."""

from __future__ import annotations

import click

from spangate.cli import gating_options, options
from spangate.errors import ExitCode, InputError


@click.command("flakes", context_settings={"show_default": True})
@gating_options.optional_sources
@gating_options.source("--results", "The trials")
@options.suite
@options.join_sessions
@click.option("--k", type=click.IntRange(1), default=3, help="The k of pass@k and pass^k.")
@click.option("--min-trials", type=click.IntRange(2), default=3, help="Classify no case on fewer.")
@click.option(
    "--quarantine-out",
    type=click.Path(dir_okay=False),
    metavar="FILE",
    help="Write a quarantine stub for each flaky case. Use it on the baseline only.",
)
@gating_options.where("--where")
@gating_options.sample
@gating_options.output
def command(
    sources: tuple[str, ...],
    results: tuple[str, ...],
    suite: str | None,
    join_sessions: bool,
    k: int,
    min_trials: int,
    quarantine_out: str | None,
    where: dict[str, str],
    sample: bool,
    output: str,
) -> ExitCode:
    """Find the cases that pass some trials and fail others.

    Exit codes: 0 stable, 2 flaky cases, 4 too few trials, 3 bad input.
    """
    from spangate.demo import samples
    from spangate.gating.errored_trials import describe_errors
    from spangate.gating.flakes import find_flakes
    from spangate.gating.quarantine import write_stubs
    from spangate.gating.trial_sources import load_suite, load_trials
    from spangate.report.commands.flakes import describe_flakes

    sources += results
    gating_options.require_input_or_sample(sample, [sources], "--results")
    if quarantine_out:
        from spangate.report.overwrite_guard import guard_output_file

        guard_output_file(quarantine_out, "quarantine file", [*sources, suite])
    given = samples.build_trials("candidate") if sample else sources
    loaded = load_trials(given, load_suite(suite), where, join_sessions=join_sessions)
    trials = loaded.trials
    if trials and all(trial.errored for trial in trials):
        raise InputError(
            f"no case was evaluated, as every trial errored: {describe_errors(trials)}"
        )
    flakes = find_flakes(trials, k=k, min_trials=min_trials, notes=loaded.notes)
    if quarantine_out:
        write_stubs(quarantine_out, flakes.stubs)
    gating_options.print_verdict(output, flakes.as_json(), lambda: describe_flakes(flakes))
    return flakes.exit_code
