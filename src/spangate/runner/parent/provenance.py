"""What produced a trial: keyed digests of the code and the settings that decide its outcome.

Each trial is stored with them, so that `--reuse-baseline` can tell which are of the same agent.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Final, TypeAlias

from spangate.jsonutil import Json, dump
from spangate.redaction import get_default_redactor
from spangate.runner.launch.local_installs import read_local_origin
from spangate.runner.parent.plan import RunPlan
from spangate.runner.project_modules import digest_modules
from spangate.runner.source_tree import digest_tree

# A digest for each part. Stores keep the parts' names; None is unknown, and equals nothing.
Provenance: TypeAlias = dict[str, str | None]

_DIGITS: Final = 12
_UPSTREAM_VARIABLE: Final = re.compile(
    r"(AZURE_|GOOGLE_)?(OPENAI|ANTHROPIC|GEMINI|OLLAMA)_\w*(URL|BASE|ENDPOINT|HOST)"
)


def build_provenance(
    plan: RunPlan, checks: Json, *, is_on_ray: bool
) -> dict[tuple[str, int], Provenance]:
    """Return that of each side and variant that could become a baseline.

    `checks` is whatever decides a verdict and is not in the suite's own text.
    """
    if plan.replay_model or not any(plan.agents.values()):
        return {}
    homes = {side: plan.find_home(side) for side in plan.agents}
    trees = {home: digest_tree(home, {*homes.values()} - {home}) for home in {*homes.values()}}
    options = [plan.proxy, plan.sandbox, plan.enforce is not False, plan.clock, float(plan.timeout)]
    common = {
        "key": "",
        "packages": _describe_packages(plan, [*trees]),
        "checks": checks,
        "upstream": {k: v for k, v in os.environ.items() if _UPSTREAM_VARIABLE.fullmatch(k)},
        "options": [*options, plan.faults, is_on_ray],
    }
    found = {}
    for side, agent in plan.agents.items():
        tree = agent and trees[homes[side]]
        source = [tree, digest_modules(agent, homes[side])] if agent and tree else None
        for number, variant in enumerate(plan.variants if agent else ()):
            parts = common | {"agent": agent, "source": source, "params": variant.params}
            found[side, number] = {name: _digest(value) for name, value in parts.items()}
    return found


def _digest(value: Json) -> str | None:
    return None if value is None else get_default_redactor().digest(dump(value))[:_DIGITS]


def _describe_packages(plan: RunPlan, homes: list[Path]) -> Json:
    """Return the version of Python and of each package, and the content of those in folders."""
    entries = {Path(entry).resolve() for entry in (*sys.path[1:], *plan.import_path)}
    folders = set(filter(_is_source_folder, entries))

    def is_ours(folder: Path) -> bool:  # its files are in the source tree
        return any(folder.is_relative_to(home) or home.is_relative_to(folder) for home in homes)

    packages = []
    for name, origin in _iter_installed(entries):
        project, is_editable = read_local_origin(origin) or (None, False)
        if project and is_editable and not any(f.is_relative_to(project) for f in folders):
            folders.add(project)
        if not (project and is_ours(project)):
            packages.append([name, None if project else origin])
    trees = [digest_tree(folder) for folder in folders if not is_ours(folder)]
    return (
        None
        if None in trees
        else [sys.version_info[:2], sorted(packages, key=str), sorted(map(str, trees))]
    )


def _iter_installed(entries: set[Path]) -> Iterator[tuple[str, str]]:
    """Yield each package's name and version, with its `direct_url.json`, which may name a commit.

    It reads no metadata, as `importlib.metadata` would, since every invocation waits for this.
    """
    for folder in (found for entry in entries for found in entry.glob("*.dist-info")):
        origin = folder / "direct_url.json"
        yield folder.name, origin.read_text(encoding="utf-8") if origin.exists() else ""


def _is_source_folder(folder: Path) -> bool:
    is_pythons = any(
        folder.is_relative_to(Path(p).resolve()) for p in (sys.prefix, sys.base_prefix)
    )
    return folder.is_dir() and not is_pythons and not folder.name.endswith("-packages")
