"""The CPU of `spangate eval` on a folder of real agent logs, over that of parsing their JSON.

    python -m benchmarks.agent_logs [--mb 500] [--keep FOLDER] [FORMAT...]

Each format's public samples are copied until the folder has that size. Every copy has its own ids,
and its own ending on each long line of text, so that no cache finds a payload again.
"""

import argparse
import gzip
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import SPANGATE, cost, print_table

LOGS = Path(__file__).parent.parent.parent / "shared" / "data" / "agent-logs"
TARGET_RATIO = 6

MARK = "QZQZQZ"  # stands for a copy's six hex digits
ID_KEY = re.compile(r"(?i)(?:id|uuid)$")
# Brackets, tags and backslashes end the lines that give a result or a command its structure.
LONG_LINE_END = re.compile(r"(?m)^(?=.* )(.{31,}[^]>\\\r\n])(?=\r?$)")


def mark_payloads(value, ids, key=""):
    """A value with `MARK` on each long line of its texts. Its ids are added to `ids`."""
    if isinstance(value, dict):
        return {name: mark_payloads(item, ids, name) for name, item in value.items()}
    if isinstance(value, list):
        return [mark_payloads(item, ids, key) for item in value]
    if not isinstance(value, str):
        return value
    if ID_KEY.search(key) and len(value) >= 16 and value[-10:-4].isalnum():
        ids.add(value)
        return value
    if key == "tool_call_id" and 6 <= len(value) < 16:  # some samples have no longer id
        ids.add(value)
        return value
    if value.startswith(("{", "[", '"')):
        try:
            return json.dumps(mark_payloads(json.loads(value), ids, key), ensure_ascii=False)
        except ValueError:
            return value if value.endswith(("}", "]")) else LONG_LINE_END.sub(rf"\1 #{MARK}", value)
    return value if value[:4].isdigit() else LONG_LINE_END.sub(rf"\1 #{MARK}", value)


def make_template(sample):
    """A sample's bytes in their own layout, with `MARK` in its ids and payloads."""
    data = sample.read_bytes()
    data = gzip.decompress(data) if sample.suffix == ".gz" else data
    is_lines, ids = ".jsonl" in sample.name, set()
    indent = re.match(rb"[{\[]\r?\n( *)", data)
    layout = {"indent": len(indent[1])} if indent else {"separators": (",", ":")}
    text = "".join(
        json.dumps(mark_payloads(json.loads(record), ids), ensure_ascii=data.isascii(), **layout)
        + "\n"
        for record in (filter(None, data.splitlines()) if is_lines else [data])
    )
    for old in sorted(ids, key=lambda each: (-len(each), each)):
        text = text.replace(old, old[:-10] + MARK + old[-4:])
    return text.encode()


def grow(samples, folder, size):
    """Fill a folder with copies of the samples, and return the names of those that were copied."""
    templates = {name: make_template(LOGS / name) for name in samples}
    copied = []
    while size > 0:
        for name, template in templates.items():
            number = len(copied)
            data = template.replace(MARK.encode(), b"%06x" % (0xA00000 + number))
            (folder / f"{number}-{Path(name).name.removesuffix('.gz')}").write_bytes(data)
            copied.append(name)
            size -= len(data)
    return copied


def time_parsing(folder):
    """The CPU seconds of `json.loads` alone: reading and splitting the files is not counted."""
    seconds = 0.0
    for file in folder.iterdir():
        data = file.read_bytes()
        records = data.splitlines() if file.suffix == ".jsonl" else [data]
        start = time.process_time()
        for record in records:
            json.loads(record)
        seconds += time.process_time() - start
    return seconds


def check_counts(samples, facts):
    """Raise unless copies are read as their samples are, and as runs of their own."""
    with tempfile.TemporaryDirectory() as folder:
        size = sum(len(make_template(LOGS / name)) for name in samples)
        copied = grow(samples, Path(folder), size + 1)
        done = subprocess.run([SPANGATE, "eval", folder, "--output", "json"], capture_output=True)
    cards = json.loads(done.stdout or sys.exit(done.stderr.decode()))["runs"]
    found = len(cards), sum(card["tool_calls"] or 0 for card in cards)
    due = tuple(sum(facts[name][key] or 0 for name in copied) for key in ("runs", "tool_calls"))
    if found != due:
        sys.exit(f"{samples}: {found} runs and calls were read, and {due} were written")


def measure(samples, facts, folder, size):
    check_counts(samples, facts)
    copied = grow(samples, folder, size)
    parsing = time_parsing(folder)
    grading = cost([SPANGATE, "eval", str(folder)], repeats=1, exit_codes=(0, 1))
    ratio = grading.cpu_s / parsing
    return [
        f"{len(copied):,}",
        f"{parsing:.2f}",
        f"{grading.cpu_s:.2f}",
        f"{ratio:.1f}",
        "met" if ratio <= TARGET_RATIO else "missed",
        f"{grading.peak_mib:.0f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help="folders of the samples; by default all")
    parser.add_argument("--mb", type=float, default=100, help="the size for each format")
    parser.add_argument("--keep", type=Path, help="leave the logs in this folder, to profile on")
    options = parser.parse_args()
    if not LOGS.exists():
        print("Skipped: the public agent logs are absent.\n")
        return
    facts = json.loads((LOGS / "facts.json").read_bytes())
    texts = [name for name in facts if not name.endswith(".eval")]  # a zip holds no JSON to time
    rows = []
    for name in options.formats or dict.fromkeys(name.partition("/")[0] for name in texts):
        samples = [sample for sample in texts if sample.startswith(f"{name}/")]
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.keep or Path(scratch)) / name
            folder.mkdir(parents=True)
            rows.append([name, *measure(samples, facts, folder, options.mb * 1e6)])
    print(f"{options.mb:g} MB of each format. Memory is that of the largest process.\n")
    header = ["format", "files", "json.loads, s", "eval, s", "ratio", f"at most {TARGET_RATIO}"]
    print_table([*header, "peak MiB"], rows)


if __name__ == "__main__":
    main()
