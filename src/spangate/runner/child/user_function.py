"""What an agent and a `python` check have in common: how each is imported and called."""

from __future__ import annotations

import os
import random
import sys
import time
import traceback
from importlib import import_module
from typing import Any

from spangate.errors import InputError
from spangate.runner.protocol import TrialFolder, TrialJob
from spangate.runner.task import Task
from spangate.suite.user_code import import_reference


def import_function(reference: str, folder: str) -> Any:
    """Import MODULE:FUNCTION. If that fails, the `InputError` names the module's line."""
    try:
        return import_reference(reference, folder)
    except InputError as error:
        frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
        module = next((frame for frame in frames if frame.name == "<module>"), None)
        if module is None:
            raise
        raise InputError(str(error), file=module.filename, line=module.lineno) from None
    except SystemExit:
        remedy = 'Put its start-up code under `if __name__ == "__main__":`'
        raise InputError(f"importing `{reference}` ends the program", remedy=remedy) from None


def build_task(job: TrialJob, folder: TrialFolder, **more: Any) -> Task:
    """Return the task that the job's function or command is given."""
    return Task(
        id=job.case.id,
        goal=job.case.goal or "",
        input=job.case.input,
        trial=job.trial,
        seed=job.seed,
        workspace=folder.workspace,
        tools=job.case.tools,
        budget=job.case.budget,
        **{"params": job.params, **more},
    )


def enter_trial(job: TrialJob, folder: TrialFolder) -> None:
    """Give this process the trial's working directory, seed and clock."""
    os.chdir(folder.workspace)
    os.environ["PWD"] = str(folder.workspace)
    random.seed(job.seed)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(job.seed)
    if job.clock is not None:
        _freeze_clock(job.clock)


def _freeze_clock(timestamp: float) -> None:
    """Freeze the date and time that the function sees. Spans and timeouts keep real time."""
    import time_machine

    for name in ("opentelemetry.sdk.trace", "opentelemetry.sdk.util"):
        import_module(name)  # now, so that the loop below reaches them
    time_machine.travel(timestamp, tick=False).start()
    for name, module in list(sys.modules.items()):
        is_tracing = name.startswith(("spangate.tracing.", "opentelemetry."))
        if is_tracing and vars(module).get("time_ns") is time.time_ns:
            vars(module)["time_ns"] = time_machine.escape_hatch.time.time_ns
