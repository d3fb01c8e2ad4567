"""Finds the local folders that this Python's installed packages come from."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit


class LocalInstall(NamedTuple):
    """A package that was installed from a folder, as by `pip install .`."""

    distribution: Distribution
    project: Path
    is_editable: bool


def find_local_installs() -> Iterator[LocalInstall]:
    """Yield each package whose installer recorded a folder as its origin."""
    for distribution in distributions():
        if origin := read_local_origin(distribution.read_text("direct_url.json")):
            yield LocalInstall(distribution, *origin)


def read_local_origin(direct_url: str | None) -> tuple[Path, bool] | None:
    """Return the folder that a `direct_url.json` names, if it does, and whether it is editable."""
    record = json.loads(direct_url or "{}")
    if "dir_info" not in record:
        return None
    project = Path(unquote(urlsplit(record.get("url", "")).path)).resolve()
    return project, bool(record["dir_info"].get("editable"))


def read_pth_lines() -> Iterator[str]:
    """Yield the lines of all `.pth` files. No installer knows of one written by hand."""
    for file in (file for entry in sys.path for file in Path(entry).glob("*.pth")):
        yield from file.read_text(errors="replace").splitlines()
