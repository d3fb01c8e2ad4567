"""The options, output helpers and progress counter that commands share."""

from __future__ import annotations

import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from spangate.suite import Judge, Suite

F = TypeVar("F", bound=Callable[..., Any])


class NumberRange(click.FloatRange):
    """A `click.FloatRange` that refuses NaN, which no comparison with a limit would catch."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


POSITIVE = NumberRange(0, math.inf, min_open=True, max_open=True)

sources = click.argument("sources", metavar="SRC...", nargs=-1, required=True, type=click.Path())
suite = click.option(
    "--suite", type=click.Path(), metavar="FILE", help="The suite to grade by, in YAML or JSON."
)
join_sessions = click.option("--join-sessions", is_flag=True, help="Grade each session as one run.")
min_pass_rate = click.option(
    "--min-pass-rate", type=NumberRange(0, 1), help="Exit 4 below this share."
)
jobs = click.option(
    "--jobs", type=click.IntRange(1, 1024), help="Processes for large input.  [default: all cores]"
)


def judge(command: F) -> F:
    """Add `--judge` and `--judge-url` to a command."""
    url = "Its endpoint.  [default: the suite's, or OPENAI_BASE_URL]"
    model = "Let this model grade rubrics, and decide what rules cannot."
    command = click.option("--judge-url", metavar="URL", help=url)(command)
    return click.option("--judge", metavar="MODEL", help=model)(command)


def load_suite_and_judge(
    file: str | None, model: str | None, url: str | None
) -> tuple[Suite | None, Judge | None]:
    """Return the suite and the judge that the options name. The suite's judge fills in the rest."""
    if file is None and model is None and not url:
        return None, None  # and the gate on results files imports no more
    from spangate.suite import as_suite

    suite, judge = as_suite(file).choose_judge(model, url)
    return None if file is None else suite, judge


def output(*more: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return the `--output` option, which offers text, JSON and these further formats."""
    formats = click.Choice(["text", "json", *more], case_sensitive=False)
    return click.option("--output", type=formats, default="text", help="How to print the result.")


def print_lines(lines: Iterable[str]) -> None:
    """Print lines of text, without colors in a pipe or if NO_COLOR is set."""
    click.echo("\n".join(lines), color=False if os.environ.get("NO_COLOR") else None)


def print_json(document: object) -> None:
    """Print a value as indented JSON."""
    from spangate.jsonutil import encode_indented

    sys.stdout.buffer.write(encode_indented(document))


@contextmanager
def progress(noun: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield `advance(n)`, which counts on stderr once the work has taken a second."""
    on_terminal = sys.stderr.isatty()
    stream = sys.__stderr__ if on_terminal else sys.stderr  # the escaping stream would show `\r`
    done, due, shown = 0, time.monotonic() + 1, False

    def advance(amount: int) -> None:
        nonlocal done, due, shown
        done += amount
        if time.monotonic() >= due:
            what, space, how = noun.partition(" ")
            what = what.removesuffix("s") if (total or done) == 1 else what
            line = f"{done:,}{f' of {total:,}' if total else ''} {what}{space}{how}" + (
                "" if on_terminal else " so far"
            )
            print(line, end="\r" if on_terminal else "\n", file=stream, flush=True)
            due, shown = time.monotonic() + (0.2 if on_terminal else 10), True

    try:
        yield advance
    finally:
        if shown and on_terminal:
            print("\033[K", end="", file=stream, flush=True)
