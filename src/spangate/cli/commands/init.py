"""`spangate init`."""

from __future__ import annotations

import shlex
from pathlib import Path

import click

from spangate.cli import options as common
from spangate.errors import InputError
from spangate.files import write_atomically
from spangate.report.display import escape_controls

_JOB = ".github/workflows/spangate.yml"
# Where each file goes, and its name in `runner/starter`.
_FILES = {
    "suite.yaml": "suite.yaml",
    "agent.py": "agent.py.txt",
    "fixtures/greeting/greeting.py": "greeting.py.txt",
    "fixtures/greeting/tests/greeting_check.py": "greeting_check.py.txt",
    _JOB: "workflow.yml",
}
_TO_FILL_IN = 'pip install "git+https://FILL-IN/spangate.git" # FILL IN: the URL of your clone'


@click.command("init", short_help="Write a starter suite, agent and CI job.")
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> int:
    """Write into FOLDER a suite, an agent and a CI job that run as they are."""
    from importlib.resources import files

    if taken := [name for name in _FILES if (folder / name).exists()]:
        remedy = "Nothing was written. Name another folder: spangate init FOLDER"
        raise InputError("exists already", file=folder / taken[0], remedy=remedy)
    origin = _origin()
    install = f"pip install {shlex.quote(origin)}" if origin else _TO_FILL_IN
    for name, source in _FILES.items():
        text = (files("spangate.runner") / "starter" / source).read_bytes()
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, text.replace(b"pip install SOURCE", install.encode()))
    enter = [] if folder == Path() else [f"  cd {folder}"]
    written = [f"  {folder / name}" for name in _FILES]
    run = "  spangate run suite.yaml --agent agent:solve --trials 3 --store runs"
    todo = [] if origin else ["", f"In {folder / _JOB}, fill in where CI gets spangate from."]
    common.print_lines(map(escape_controls, ["Wrote:", *written, "", "Next:", *enter, run, *todo]))
    return 0


def _origin() -> str | None:
    """The remote URL that this copy was installed from, as PEP 610 records it."""
    import json
    from importlib.metadata import distribution
    from urllib.parse import urlsplit

    record = json.loads(distribution("spangate").read_text("direct_url.json") or "{}")
    url = urlsplit(record.get("url", "file:"))
    if url.scheme == "file" or url.query:  # a query is likely a signature, and no file's to keep
        return None
    if url.username != "git" or url.password:
        url = url._replace(netloc=url.netloc.rpartition("@")[2])
    vcs, inside = record.get("vcs_info"), record.get("subdirectory")
    origin = f"{vcs['vcs']}+{url.geturl()}@{vcs['commit_id']}" if vcs else url.geturl()
    return f"{origin}#subdirectory={inside}" if inside else origin
