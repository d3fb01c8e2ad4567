"""`spangate mcp`: let a coding agent ask why runs fail."""

from __future__ import annotations

import sys
from contextlib import closing, redirect_stdout

import click

from spangate.cli import options
from spangate.errors import ExitCode, InputError, require_extra


@click.command("mcp", short_help="Let a coding agent ask why runs fail, over MCP.")
@options.sources
@options.suite
@options.join_sessions
def command(sources: tuple[str, ...], suite: str | None, join_sessions: bool) -> int:
    """Serve read-only tools on the runs in SRC, over MCP on standard input and output.

    No reply is over 8 KB, and the runs are read again when SRC changes.
    """
    require_extra("mcp", "mcp")
    from spangate.mcp_server.server import serve_tools
    from spangate.mcp_server.tools import RunTools
    from spangate.suite import as_suite

    if "-" in sources:
        raise InputError("standard input carries MCP", remedy="Name a store, a file or a folder")
    with redirect_stdout(sys.stderr):  # a user's rules may print as they are imported
        tools = RunTools(sources, as_suite(suite), join_sessions=join_sessions)
    with closing(tools):
        serve_tools(tools)
    return ExitCode.OK
