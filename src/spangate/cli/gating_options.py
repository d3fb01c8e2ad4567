"""The options that `check`, `flakes` and `gate` share, and how they print their verdict."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from spangate.cli import options

if TYPE_CHECKING:
    from spangate.report.document import Document

Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]

output = options.output("markdown", "junit")
sample = click.option("--sample", is_flag=True, help="Try it on built-in data.")
optional_sources = click.argument("sources", metavar="[SRC...]", nargs=-1, type=click.Path())


def source(flag: str, meaning: str) -> Decorator:
    """Return a repeatable option that names where trials come from."""
    text = f"{meaning}: a results file, store, trace file, folder or glob. Repeatable."
    return click.option(flag, multiple=True, type=click.Path(), metavar="SRC", help=text)


def where(flag: str) -> Decorator:
    """Return a repeatable LABEL=VALUE option, whose value is a dict."""
    text = "Take only the runs with this label, such as invocation=ID. Repeatable."
    return click.option(
        flag, multiple=True, metavar="LABEL=VALUE", callback=_parse_labels, help=text
    )


def thresholds(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that set the gate's thresholds. One that is not given is None."""
    text = "Block if a case has fewer.  [default: 3]"
    return adaptive_thresholds(click.option("--min-trials", type=int, help=text)(command))


def adaptive_thresholds(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add those of the thresholds that also apply where the gate chooses the trials."""
    rise = "Warn above this rise in {}.  [default: 0.20]"
    decorators = [
        click.option(
            "--tolerance", type=float, help="Warn from this drop in pass rate.  [default: 0.02]"
        ),
        click.option(
            "--min-score-drop",
            multiple=True,
            metavar="NAME=AMOUNT",
            callback=_parse_amounts,
            help="Let this score get worse by less than this. Repeatable.",
        ),
        click.option("--max-cost-increase", type=float, help=rise.format("cost")),
        click.option("--max-steps-increase", type=float, help=rise.format("steps")),
        click.option("--max-latency-increase", type=float, help=rise.format("latency")),
        click.option(
            "--allow-missing", is_flag=True, help="Let the candidate lack baseline cases or scores."
        ),
    ]
    for decorate in reversed(decorators):
        command = decorate(command)
    return command


def require_input_or_sample(sample: bool, inputs: Sequence[object], flags: str) -> None:
    """Require all `inputs` or, with --sample, none: a verdict on the wrong data would mislead."""
    if any(inputs) if sample else not all(inputs):
        raise click.UsageError(f"Give either {flags}, or --sample.", click.get_current_context())


def print_verdict(output: str, json_value: object, describe: Callable[[], Document]) -> None:
    """Print the JSON value, or the document in the format that `output` names."""
    from spangate.report.renderers import render

    if output == "json":
        options.print_json(json_value)
    else:
        options.print_lines(render(describe(), output))


def _parse_amounts(
    _: click.Context, __: click.Parameter, pairs: Sequence[str]
) -> dict[str, float] | None:
    try:
        amounts = {name: float(amount) for name, amount in (pair.rsplit("=", 1) for pair in pairs)}
    except ValueError:
        raise click.BadParameter("write it as NAME=AMOUNT, such as grounded=0.05") from None
    return amounts or None


def _parse_labels(_: click.Context, __: click.Parameter, pairs: Sequence[str]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("write it as LABEL=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)
