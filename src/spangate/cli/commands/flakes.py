"""`spangate flakes`."""

from __future__ import annotations

import click

from spangate.cli import common, verdicts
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
    from spangate.gating import samples
    from spangate.gating.errored import error_causes
    from spangate.gating.flakes import find_flakes
    from spangate.gating.quarantine import write_stubs
    from spangate.gating.sources import load_side, load_suite
    from spangate.report.verdicts.flakes import flakes_page

    sources += results
    verdicts.require_one(sample, [sources], "--results")
    if quarantine_out:
        from spangate.gating.outputs import check_output

        check_output(quarantine_out, "quarantine file", [*sources, suite])
    given = samples.candidate() if sample else sources
    trials, notes = load_side(given, load_suite(suite), where, None)
    if trials and all(trial.errored for trial in trials):
        raise InputError(f"no case was evaluated, as every trial errored: {error_causes(trials)}")
    flakes = find_flakes(trials, k=k, min_trials=min_trials, notes=notes)
    if quarantine_out:
        write_stubs(quarantine_out, flakes.stubs)
    verdicts.show(output, flakes.as_json(), lambda: flakes_page(flakes))
    return flakes.exit_code
