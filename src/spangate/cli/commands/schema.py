from __future__ import annotations

import click

from spangate.cli import options as common


@click.command("schema")
def command() -> int:
    """Print the JSON Schema of a suite file, for editors."""
    from spangate.suite.json_schema import build_json_schema

    common.print_json(build_json_schema())
    return 0
