"""The entry point of a trial's process: runs the job in the trial's folder, and exits.

A fork server calls `run_job`. Elsewhere it is `python -m spangate.runner.child.main FOLDER`.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from spangate.errors import InputError
from spangate.runner.child.python_agent import load_agent, post_settings, run_agent
from spangate.runner.protocol import ExitReport, TrialFolder
from spangate.suite import Suite
from spangate.suite.user_code import import_reference


def run_job(folder: TrialFolder) -> NoReturn:
    """Run the folder's job, write its exit report and end the process."""
    job, pid = folder.read_job(), os.getpid()

    def exit_with(report: ExitReport) -> NoReturn:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        if os.getpid() == pid:  # and not a process that the agent forked
            folder.write_exit_report(report)
        os._exit(0)  # at once: the agent's threads and exit handlers must not hold the trial open

    try:
        if job.check is not None:
            # Imported here, since each page that an agent's process holds makes its fork slower.
            from spangate.runner.child.python_check import run_check, run_score

            exit_with((run_score if job.check.score else run_check)(job, job.check, folder))
        if job.has_import_hook:
            _import_suite_code(job.suite)
        if job.proxy:
            from spangate.runner.child.proxy_access import enter_proxy

            enter_proxy(job.proxy, has_imported_agent=load_agent.cache_info().currsize > 0)
        if job.command is not None:
            post_settings(job)
            # Imported here, since a Python agent has no use for its HTTP server.
            from spangate.runner.child.command_agent import run_command

            exit_with(run_command(job, folder, exit_with))
        exit_with(run_agent(job, folder, exit_with))
    except InputError as error:
        exit_with(ExitReport(input_error=str(error)))


def _import_suite_code(suite: Suite) -> None:
    """Import the suite's rules past the import hook, as both sides share them, then hide them."""
    hook = getattr(sys.modules.get("sitecustomize"), "spangate_checkout", None)
    if hook is None:
        raise InputError(
            "--against-in cannot keep the two versions apart: Python did not load its import hook",
            remedy="Run each version in its own environment and compare the stores with `gate`",
        )
    comparers = [tool.same_args for tool in suite.tools.values() if tool.same_args]
    paths, loaded = list(sys.path), set(sys.modules)
    with hook.pause():
        for reference in (*suite.rules, *comparers):
            import_reference(reference, suite.folder)
    sys.path[:] = paths
    for name in sys.modules.keys() - loaded:
        if hook.to_own_path(getattr(sys.modules[name], "__file__", None) or os.__file__):
            del sys.modules[name]


if __name__ == "__main__":
    run_job(TrialFolder(Path(sys.argv[1])))
