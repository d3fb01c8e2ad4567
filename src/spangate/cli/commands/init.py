"""`spangate init`."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

import click

from spangate.cli import options
from spangate.errors import ExitCode, InputError
from spangate.files import write_atomically
from spangate.text import escape_controls

_WORKFLOW = ".github/workflows/spangate.yml"
# Where each file goes, and its name in `runner/starter`.
_FILES = {
    "suite.yaml": "suite.yaml",
    "agent.py": "agent.py.txt",
    "fixtures/greeting/greeting.py": "greeting.py.txt",
    "fixtures/greeting/tests/greeting_check.py": "greeting_check.py.txt",
    _WORKFLOW: "workflow.yml",
}
_PROJECT_FILE = "pyproject.toml"
_PROXY_SETTING = b"""\
[tool.spangate.run]
proxy = true # traces and guards the agent's model calls, whatever framework makes them
"""
_INSTALL_PLACEHOLDER = (
    'pip install "git+https://FILL-IN/spangate.git" # FILL IN: the URL of your clone'
)


@click.command("init", short_help="Write a starter suite, agent and CI job.")
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> int:
    """Write into FOLDER a suite, an agent and a CI job that run as they are, with the proxy on."""
    from importlib.resources import files

    if existing := [name for name in _FILES if (folder / name).exists()]:
        remedy = "Nothing was written. Name another folder: spangate init FOLDER"
        raise InputError("already exists", file=folder / existing[0], remedy=remedy)
    install_url = _find_install_url()
    install = f"pip install {shlex.quote(install_url)}" if install_url else _INSTALL_PLACEHOLDER
    for name, source in _FILES.items():
        text = (files("spangate.runner") / "starter" / source).read_bytes()
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, text.replace(b"pip install SOURCE", install.encode()))
    written = [*_FILES, _PROJECT_FILE] if (has_proxy := _turn_proxy_on(folder)) else _FILES
    written = [*written, *_ignore_store(folder)]
    lines = ["Wrote:", *(f"  {folder / name}" for name in written), "", "Next:"]
    if folder != Path():
        lines.append(f"  cd {folder}")
    lines.append("  spangate run suite.yaml --agent agent:solve --trials 3 --store runs")
    if not has_proxy:
        lines += ["", f"In {folder / _PROJECT_FILE}, set `proxy = true` under [tool.spangate.run]."]
    if not install_url:
        lines += ["", f"In {folder / _WORKFLOW}, fill in where CI gets spangate from."]
    options.print_lines(map(escape_controls, lines))
    return ExitCode.OK


def _turn_proxy_on(folder: Path) -> bool:
    """Add the setting to the project's file, unless that has ours already. Return if it was."""
    file = folder / _PROJECT_FILE
    text = file.read_bytes() if file.exists() else b""
    if re.search(rb"(?m)^[ \t]*(?:\[?[ \t]*tool[ \t]*\.[ \t]*)?spangate\b|^tool[ \t]*=", text):
        return False  # a second table of one name is not valid TOML
    write_atomically(file, (text + b"\n" if text else b"") + _PROXY_SETTING)
    return True


def _ignore_store(folder: Path) -> list[str]:
    """Keep the runs and their recordings out of git. Return the file's name if it changed."""
    file = folder / ".gitignore"
    text = file.read_bytes() if file.exists() else b""
    if re.search(rb"(?m)^/?runs/?\s*$", text):
        return []
    write_atomically(
        file, (text.rstrip(b"\n") + b"\n" if text else b"__pycache__/\n") + b"/runs/\n"
    )
    return [file.name]


def _find_install_url() -> str | None:
    """Return the remote URL that this copy was installed from, as PEP 610 records it."""
    import json
    from importlib.metadata import distribution
    from urllib.parse import urlsplit

    record = json.loads(distribution("spangate").read_text("direct_url.json") or "{}")
    url = urlsplit(record.get("url", "file:"))
    if url.scheme == "file" or url.query:  # a query may be a signature, which is a secret
        return None
    if url.username != "git" or url.password:
        url = url._replace(netloc=url.netloc.rpartition("@")[2])
    vcs, subdirectory = record.get("vcs_info"), record.get("subdirectory")
    location = f"{vcs['vcs']}+{url.geturl()}@{vcs['commit_id']}" if vcs else url.geturl()
    return f"{location}#subdirectory={subdirectory}" if subdirectory else location
