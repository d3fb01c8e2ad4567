from __future__ import annotations

import click

from spangate.cli import options as common
from spangate.errors import InputError


@click.command("explain", short_help="Say what a failure code means and what to do about it.")
@click.argument("code", required=False)
@common.suite
@common.output("markdown")
def command(code: str | None, suite: str | None, output: str) -> int:
    """Explain CODE, or list the codes of a category or all of them."""
    from difflib import get_close_matches

    from spangate.report.commands import explain as codes
    from spangate.rules.registry import load_rules
    from spangate.suite import Suite

    rules = load_rules(Suite.load(suite) if suite else Suite())
    name = (code or "").lower()
    pages = [
        codes.parse_explanation(rules[each])
        for each in sorted(rules)
        if name in ("", each, *each.split("."))
    ]
    if not pages:
        close = get_close_matches(name, rules, n=1)
        remedy = f"Did you mean {close[0]}?" if close else "`spangate explain` lists the codes"
        raise InputError(f"no rule has the code `{code}`", remedy=remedy)
    if output == "json":
        common.print_json(pages[0] if name in rules else {"codes": pages})
    elif output == "markdown":
        common.print_lines(codes.markdown_lines(pages))
    else:
        common.print_lines(
            codes.page_lines(pages[0]) if len(pages) == 1 else codes.list_lines(pages)
        )
    return 0
