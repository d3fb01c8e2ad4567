"""What the benchmarks share: peers' environments, CPU timing and tables."""

import os
import shutil
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

CACHE = Path.home() / ".cache" / "spangate-bench"
SPANGATE = str(Path(sys.executable).parent / "spangate")

# Users have bytecode. Without it, every side would pay for compiling on each start.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


class PeerNotInstalled(Exception):
    """A peer could not be installed, which costs only its own figures."""


def environment(name, *requirements):
    """The `bin` folder of a virtual environment that holds these requirements alone."""
    folder, wanted = CACHE / name, "\n".join(requirements)
    stamp = folder / "requirements.txt"
    if not stamp.exists() or stamp.read_text(encoding="utf-8") != wanted:
        python = folder / "bin" / "python"
        uv = [python, "-m", "uv", "pip", "install", "--quiet", "--compile-bytecode"]
        for step in (
            [sys.executable, "-m", "venv", "--clear", folder],
            [python, "-m", "pip", "install", "--quiet", "uv"],  # pip cannot resolve every peer
            [*uv, "--python", python, *requirements],
        ):
            if subprocess.run(step, check=False).returncode:
                raise PeerNotInstalled(f"{name} could not be installed, so it has no figures.\n")
        stamp.write_text(wanted, encoding="utf-8")
    return folder / "bin"


@dataclass(frozen=True)
class Cost:
    cpu_s: float
    peak_mib: float


def forget_cards(command, cwd=None):
    """Delete the cache of each store that a command names, so that it grades every run."""
    for word in command:
        if os.path.isfile(Path(cwd or "", word, "_format")):  # noqa: PTH113 - a word may be no path
            shutil.rmtree(Path(cwd or "", word, "_cache"), ignore_errors=True)


def cost(command, *, repeats=3, env=None, exit_codes=(0,), cwd=None):
    """The median user and system time of a command and its children, and its peak memory.

    No cached card counts, but the work of caching them does.
    """
    usages = []
    for _ in range(repeats):
        forget_cards(command, cwd)
        process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, env={**os.environ, **(env or {})}, cwd=cwd
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in exit_codes:
            raise subprocess.CalledProcessError(process.returncode, command)
        usages.append(usage)
    return Cost(
        statistics.median(usage.ru_utime + usage.ru_stime for usage in usages),
        max(usage.ru_maxrss for usage in usages) / 1024,
    )


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
