"""What `check`, `flakes` and `gate` share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from spangate.cli import options as common

if TYPE_CHECKING:
    from spangate.report.document import Document

Option = Callable[[Callable[..., Any]], Callable[..., Any]]

output = common.output("markdown", "junit")
sample = click.option("--sample", is_flag=True, help="Try it on built-in data.")
more_sources = click.argument("sources", metavar="[SRC...]", nargs=-1, type=click.Path())


def source(flag: str, text: str) -> Option:
    text = f"{text}: a results file, store, trace file, folder or glob. Repeatable."
    return click.option(flag, multiple=True, type=click.Path(), metavar="SRC", help=text)


def where(flag: str) -> Option:
    text = "Take only the runs with this label, such as invocation=ID. Repeatable."
    return click.option(flag, multiple=True, metavar="LABEL=VALUE", callback=_labels, help=text)


def _labels(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    if not all("=" in each for each in given):
        raise click.BadParameter("write it as LABEL=VALUE")
    return dict(each.split("=", 1) for each in given)


def require_one(sample: bool, given: Sequence[object], wanted: str) -> None:
    """Sample data in place of the user's would be a verdict on the wrong thing."""
    if any(given) if sample else not all(given):
        raise click.UsageError(f"Give either {wanted}, or --sample.", click.get_current_context())


def show(output: str, document: object, page: Callable[[], Document]) -> None:
    if output == "json":
        common.print_json(document)
    else:
        from spangate.report.renderers import render

        common.print_lines(render(page(), output))
