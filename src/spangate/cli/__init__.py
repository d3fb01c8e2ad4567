"""The command line. Each module in `commands` is one command, found by its file name."""

from __future__ import annotations

import atexit
import gc
import os
import pkgutil
import sys
from importlib import import_module
from typing import Final

import click

from spangate.cli import commands
from spangate.cli.safe_streams import escape_log_record, escape_standard_streams
from spangate.errors import ExitCode, InputError

COMMANDS_BY_JOB: Final = {
    "Start": ("demo", "init"),
    "Grade and read runs": ("eval", "show", "view", "report", "compare", "explain"),
    "Block a worse change": ("run", "gate", "bisect", "check", "flakes", "schema"),
    "Learn from production": ("serve", "alerts", "find", "review", "patterns", "promote"),
    "Store and share runs": ("import", "sql", "prune", "export", "mcp"),
}


class LazyCommandGroup(click.Group):
    """Imports only the command that is asked for, which keeps start-up short."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the commands' names, which are those of their files."""
        return sorted(module.name.rstrip("_") for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import and return one command, or None if there is no such command."""
        for module in pkgutil.iter_modules(commands.__path__):
            if module.name.rstrip("_") == cmd_name:
                command: click.Command = import_module(f"{commands.__name__}.{module.name}").command
                return command
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands by job. One that has no job yet comes last."""
        names = self.list_commands(ctx)
        others = [name for name in names if not any(name in v for v in COMMANDS_BY_JOB.values())]
        for job, own in {**COMMANDS_BY_JOB, "Other": others}.items():
            found = [command for name in own if (command := self.get_command(ctx, name))]
            if rows := [(f"{each.name:<8}", each.get_short_help_str(70)) for each in found]:
                with formatter.section(job):
                    formatter.write_dl(rows)


@click.group(cls=LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="spangate", message="spangate %(version)s")
@click.pass_context
def spangate(ctx: click.Context) -> None:
    """Trace AI agents, find the step where a run went wrong, and block regressions.

    Start with `spangate demo`. Exit codes: 0 fine, 2 warning, 3 bad input, 4 block.
    """
    import logging

    from spangate.cli.project_defaults import load_option_defaults

    logging.getLogger("spangate").addFilter(escape_log_record)
    name = str(ctx.invoked_subcommand)
    ctx.default_map = {name: load_option_defaults(spangate, ctx, name)}


def main() -> None:
    """Run the command line, and exit with the code that the command returns."""
    # Commands make many small objects and few cycles, so frequent collections find nothing.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Or numpy's idle threads spin for a tenth of a second on every core, as soon as it is imported.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    escape_standard_streams()
    try:
        sys.exit(spangate.main(prog_name="spangate", standalone_mode=False))
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "spangate"
        _exit_with_error(f"{error.format_message()}\nSee '{path} --help'.")
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough; the flush at exit must not complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError, click.ClickException) as error:
        _exit_with_error(str(error))
    except click.Abort:
        sys.exit(ExitCode.INTERRUPTED)


def _exit_with_error(message: str) -> None:
    print("error:", message, file=sys.stderr)
    sys.exit(ExitCode.BAD_INPUT)
