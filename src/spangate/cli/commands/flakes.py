"""`spangate flakes`."""

from __future__ import annotations

import click

from spangate.cli import gating_options as verdicts
from spangate.cli import options as common
from spangate.errors import InputError


@click.command("flakes", context_settings={"show_default": True})
@verdicts.more_sources
@verdicts.source("--results", "The trials")
@common.suite
@click.option("--k", type=click.IntRange(1), default=3, help="The k of pass@k and pass^k.")
@click.option("--min-trials", type=click.IntRange(2), default=3, help="Refuse to judge on fewer.")
@click.option(
    "--quarantine-out",
    type=click.Path(dir_okay=False),
    metavar="FILE",
    help="Write a quarantine stub for each flaky case. Use it on the baseline only.",
)
@verdicts.where("--where")
@verdicts.sample
@verdicts.output
def command(
    sources: tuple[str, ...],
    results: tuple[str, ...],
    suite: str | None,
    k: int,
    min_trials: int,
    quarantine_out: str | None,
    where: dict[str, str],
    sample: bool,
    output: str,
) -> int:
    """Find the cases that pass some trials and fail others.

    Exit codes: 0 stable, 2 flaky cases, 4 too few trials to judge, 3 bad input.
    """
    from spangate.demo import samples
    from spangate.gating.errored_trials import describe_errors
    from spangate.gating.flakes import find_flakes
    from spangate.gating.quarantine import write_stubs
    from spangate.gating.trial_sources import load_suite, load_trials
    from spangate.report.commands.flakes import describe_flakes

    sources += results
    verdicts.require_one(sample, [sources], "--results")
    if quarantine_out:
        from spangate.report.overwrite_guard import guard_output_file

        guard_output_file(quarantine_out, "quarantine file", [*sources, suite])
    given = samples.candidate() if sample else sources
    trials, notes = load_trials(given, load_suite(suite), where, None)
    if trials and all(trial.errored for trial in trials):
        raise InputError(
            f"no case was evaluated, as every trial errored: {describe_errors(trials)}"
        )
    flakes = find_flakes(trials, k=k, min_trials=min_trials, notes=notes)
    if quarantine_out:
        write_stubs(quarantine_out, flakes.stubs)
    verdicts.show(output, flakes.as_json(), lambda: describe_flakes(flakes))
    return flakes.exit_code
