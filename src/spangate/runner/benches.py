"""Gets a machine ready to run trials: a bench for each side."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Final

from msgspec import structs

from spangate.redaction import shared_key
from spangate.runner import workspace
from spangate.runner.acceptance import SnapshotRun
from spangate.runner.forking import ForkServer, Preload
from spangate.runner.plan import Plan
from spangate.runner.processes import Launcher, Spawner
from spangate.runner.sandbox import Sandbox
from spangate.runner.trials import Bench
from spangate.suite import Case, Suite

CAN_FORK = sys.platform == "linux"  # macOS has fork, but its system libraries break under it

_NOT_INHERITED: Final = (
    "OTEL_SDK_DISABLED",
    "OTEL_TRACES_SAMPLER_ARG",
    "SPANGATE_STORE",
    "SPANGATE_TRIAL_FILE",
    "TRACEPARENT",
)
# Folders of the user's cache that hold models, packages or browsers, and no agent's answers.
_SHARED_CACHES: Final = (
    *("huggingface", "torch", "whisper", "chroma", "llama.cpp", "spangate"),
    *("pip", "uv", "pypoetry", "pdm", "yarn", "pnpm", "node", "deno", "go-build", "composer"),
    *("ms-playwright", "puppeteer", "selenium", "Cypress"),
)


def make_scratch(cleanup: ExitStack) -> Path:
    scratch = Path(mkdtemp(prefix="spangate-")).resolve()
    cleanup.callback(workspace.remove, scratch)
    return scratch


def agents_of(plan: Plan) -> dict[str, str | None]:
    return {"candidate": plan.agent} | ({"baseline": plan.against} if plan.against else {})


def open_benches(
    suite: Suite, plan: Plan, scratch: Path, slots: int, keeps_output: bool, cleanup: ExitStack
) -> dict[str, Bench]:
    """Import each side's agent, and the suite's checks, in processes of their own."""
    sandbox, environment = Sandbox() if plan.sandbox else None, _environment(plan)
    servers: list[ForkServer] = []

    def start(preload: Preload, environment: dict[str, str], home: Path) -> Launcher:
        launcher: Launcher = Spawner(environment)
        if CAN_FORK:
            if sandbox:  # even the import must happen inside
                preload, home = Preload(None, [], str(scratch)), Path()
            servers.append(launcher := ForkServer(preload, environment, slots, home))
        cleanup.callback(launcher.close)
        return launcher

    guards, home = {}, plan.home("candidate")
    if plan.home("baseline") != home:
        from spangate.runner.checkouts import import_guards

        guards = import_guards(home, plan.home("baseline"), scratch)
    functions = plan.python_checks(suite)
    checker = None
    if functions or guards:  # so that no agent's import can alter a check
        checks = [(reference, suite.folder) for reference in functions]
        checker = start(Preload(None, [], str(scratch), checks), environment, home)
    forbidden = dict.fromkeys(name for case in plan.cases(suite) for name in case.forbidden)
    policy = structs.replace(suite, cases=(), checks={}, defaults=Case(forbidden=tuple(forbidden)))
    snapshot_runs: dict[tuple[Path, str], SnapshotRun] = {}
    benches = {}
    for side, agent in agents_of(plan).items():
        guard, home = guards.get(side), plan.home(side)
        preload = Preload(agent, _modules(suite, plan, agent), str(scratch), policy=policy)
        own = guard.environment(environment, home) if guard else environment
        if plan.against:
            own = own | {"XDG_CACHE_HOME": str(_make_cache(scratch / f"cache-{side}"))}
        launcher = start(preload, own, home)
        benches[side] = Bench(
            launcher,
            checker or launcher,
            scratch,
            suite.checks,
            plan.timeout,
            sandbox,
            keeps_output,
            guard,
            snapshot_runs=snapshot_runs,
        )
    try:
        for server in servers:
            server.wait_until_ready()
    finally:
        for guard in guards.values():
            guard.verify()
    loaded = {
        reference: benches["candidate"].load_check(reference, suite) for reference in functions
    }
    return {side: replace(bench, python_checks=loaded) for side, bench in benches.items()}


def _make_cache(folder: Path) -> Path:
    """Make one side's cache folder, so that it is never served the other side's answers."""
    users = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    folder.mkdir()
    for name in _SHARED_CACHES:
        with suppress(OSError):  # the user has no such cache, or the system allows no links
            (folder / name).symlink_to((users / name).resolve(strict=True))
    return folder


def _environment(plan: Plan) -> dict[str, str]:
    environment = {k: v for k, v in os.environ.items() if k not in _NOT_INHERITED}
    environment["SPANGATE_KEY"] = shared_key()
    environment["OTEL_TRACES_SAMPLER"] = "always_on"
    environment.setdefault("PYTHONUNBUFFERED", "1")  # for the last words of one that dies
    environment.setdefault("PYTHONHASHSEED", str(plan.seed % 2**32))
    # So that `python` in a check is the one that has the project's packages.
    programs = (str(Path(sys.executable).parent), environment.get("PATH", os.defpath))
    environment["PATH"] = os.pathsep.join(programs)
    return environment


def _modules(suite: Suite, plan: Plan, agent: str | None) -> list[str]:
    """Those of ours that the trials would each import for themselves."""
    cases = plan.cases(suite)
    budgets = (plan.max_cost, *(case.budget.max_cost for case in cases))
    needed = {
        "spangate.runner.command": agent is None,
        "spangate.runner.clock": plan.clock or any(case.clock for case in cases),
        "genai_prices.data": agent and not suite.prices and any(budgets),
    }
    return [module for module, is_needed in needed.items() if is_needed]
