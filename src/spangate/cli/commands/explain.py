"""`spangate explain`: prints the documentation of failure codes."""

from __future__ import annotations

import click

from spangate.cli import options
from spangate.errors import ExitCode, InputError


@click.command("explain", short_help="Say what a failure code means and what to do about it.")
@click.argument("code", required=False)
@options.suite
@options.output("markdown")
def command(code: str | None, suite: str | None, output: str) -> int:
    """Explain CODE, or list the codes of a category or all of them."""
    from difflib import get_close_matches

    from spangate.report.commands.explain import describe_rules, render_codes_page
    from spangate.report.renderers import render
    from spangate.rules.registry import RuleDoc, load_rules
    from spangate.suite import as_suite

    rules = load_rules(as_suite(suite or None))
    query = (code or "").lower()
    codes = [each for each in sorted(rules) if query in ("", each, *each.split("."))]
    if not codes:
        close = get_close_matches(query, rules, n=1)
        remedy = f"Did you mean {close[0]}?" if close else "`spangate explain` lists the codes"
        raise InputError(f"no rule has the code `{code}`", remedy=remedy)
    docs = [RuleDoc.from_rule(rules[each]) for each in codes]
    if output == "json":
        options.print_json(docs[0] if query in rules else {"codes": docs})
    elif output == "markdown":
        options.print_lines(render_codes_page(docs))
    else:
        options.print_lines(render(describe_rules(docs)))
    return ExitCode.OK
