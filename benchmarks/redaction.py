"""How much harmless text redaction changes, and how fast: `python benchmarks/redaction.py FILE...`.

Without files it takes the top level of Python's standard library. Email addresses are not counted.
"""

import sys
import sysconfig
import time
from pathlib import Path

from spangate.redaction import PSEUDONYM, Redactor


def changed_lines(text):
    """Count the lines with a pseudonym of anything but an email address."""
    found = (PSEUDONYM.findall(line) for line in text.split("\n"))
    return sum(any(not each.startswith("<email:") for each in line) for line in found)


def main(names=()):
    """Print the count and the speed, in a process that has redacted nothing before."""
    files = list(map(Path, names)) or sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    texts = [file.read_text(encoding="utf-8", errors="replace") for file in files]
    start = time.process_time()
    redacted = list(map(Redactor(key="a benchmark").text, texts))
    speed = sum(map(len, texts)) / (time.process_time() - start) / 1e6
    changed = sum(map(changed_lines, redacted)) - sum(map(changed_lines, texts))
    lines = sum(text.count("\n") for text in texts)
    print(f"{changed} of {lines:,} lines changed, at {speed:.0f} MB a CPU second")


if __name__ == "__main__":
    main(sys.argv[1:])
