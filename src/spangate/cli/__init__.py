"""The command line. Each module in `commands` is one command, found by its file name."""

from __future__ import annotations

import atexit
import gc
import os
import pkgutil
import sys
from importlib import import_module

import click

from spangate.cli import commands
from spangate.cli import safe_streams as streams
from spangate.errors import InputError

BAD_INPUT = 3
INTERRUPTED = 130


class Commands(click.Group):
    """Imports only the command that is asked for, which keeps start-up short."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name.rstrip("_") for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module in pkgutil.iter_modules(commands.__path__):
            if module.name.rstrip("_") == cmd_name:
                command: click.Command = import_module(f"{commands.__name__}.{module.name}").command
                return command
        return None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="spangate", message="spangate %(version)s")
@click.pass_context
def spangate(ctx: click.Context) -> None:
    """Trace AI agents, find the step where a run went wrong, and block changes for the worse.

    Start with `spangate demo`. Exit codes: 0 fine, 2 warning, 3 bad input, 4 block.
    """
    import logging

    from spangate.cli.project_defaults import load_option_defaults

    logging.getLogger("spangate").addFilter(streams.escape_log_record)
    name = str(ctx.invoked_subcommand)
    ctx.default_map = {name: load_option_defaults(spangate, ctx, name)}


def main() -> None:
    """Run a command. What it returns is the exit code."""
    # Commands make many small objects and few cycles, so frequent collections find nothing.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    streams.escape_standard_streams()
    try:
        sys.exit(spangate.main(prog_name="spangate", standalone_mode=False))
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "spangate"
        _refuse(f"{error.format_message()}\nSee '{path} --help'.")
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough; the flush at exit must not complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError, click.ClickException) as error:
        _refuse(str(error))
    except click.Abort:
        sys.exit(INTERRUPTED)


def _refuse(message: str) -> None:
    print("error:", message, file=sys.stderr)
    sys.exit(BAD_INPUT)
