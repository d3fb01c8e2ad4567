"""`spangate schema`: prints the JSON Schema of a suite file."""

from __future__ import annotations

import click

from spangate.cli import options
from spangate.errors import ExitCode


@click.command("schema")
def command() -> int:
    """Print the JSON Schema of a suite file, for editors."""
    from spangate.suite.model import build_json_schema

    options.print_json(build_json_schema())
    return ExitCode.OK
