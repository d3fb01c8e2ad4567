"""How time and memory grow with ten times the spans, and what a second core gives.

`python -m benchmarks.growth [SPANS]` sets the larger size. The default takes a few minutes;
10000000 takes about 40 minutes and 12 GB of disk.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import corpus
from benchmarks.harness import SPANGATE, cost, forget_cards, print_table

SPANS = 1_200_000
TILE = 1000  # traces that are made once, and then repeated under new ids, times and cases
TRIALS = 8  # of each case, as far apart as they can lie
_FIRST_KILOSECOND = 1_767_000


def tile():
    """JSON lines with blanks. Texts are cut to 20 words, to spare the disk."""
    spans = []
    for number in range(TILE):
        start_ns = _FIRST_KILOSECOND * 10**12 + number * corpus.TRACE_NS
        trace = corpus.trace(number, start_ns=start_ns)
        for span in trace:
            span["traceId"] = f"<TILE>{number + 1:024x}"
        labels = {
            "spangate.case_id": {"stringValue": f"case-<GROUP>-{number}"},
            "spangate.prompt_version": {"stringValue": "<VERSION>"},
            "spangate.reward": {"intValue": f"<FAILS {number % TRIALS}>"},
        }
        trace[-1]["attributes"] += [{"key": key, "value": each} for key, each in labels.items()]
        spans += trace
    lines = (json.dumps(corpus.request(spans[n : n + 512])) for n in range(0, len(spans), 512))
    text = re.sub(r"((?:[a-z]+ ){20})(?:[a-z]+ )+", r"\1", "\n".join(lines) + "\n")
    return text.replace("call_", "call_<TILE>").encode()


def write(file, spans):
    """Returns how many spans there are. One trial of each case fails."""
    blank, tiles = tile(), round(spans / TILE / corpus.SPANS_PER_TRACE)
    groups = -(-tiles // TRIALS)
    forms = {}
    with Path(file).open("wb") as out:
        for number in range(tiles):
            trial, group = divmod(number, groups)
            if trial not in forms:
                rewards = {b"%d" % n: b"%d" % (n != trial) for n in range(TRIALS)}
                form = re.sub(rb"<FAILS (\d)>", lambda found, r=rewards: r[found[1]], blank)
                forms = {trial: form.replace(b"<VERSION>", b"v%d" % (trial % 2))}
            text = forms[trial].replace(b"<TILE>", b"%08x" % number)
            text = text.replace(b"<GROUP>", b"%d" % group)
            then, now = (b'Nano": "%d' % (_FIRST_KILOSECOND + n) for n in (0, number))
            out.write(text.replace(then, now))
    return tiles * TILE * corpus.SPANS_PER_TRACE


def commands(folder):
    """In an order in which each leaves what the next needs."""
    store = folder / "store"
    return {
        "import": ["import", folder / "traces.jsonl", "--jobs", "1", "--into", store],
        "eval": ["eval", store, "--jobs", "1"],
        "eval --output json": ["eval", store, "--jobs", "1", "--output", "json"],
        "compare": ["compare", store, "--jobs", "1", "--by", "prompt_version"],
        "report": ["report", store, "--jobs", "1", "-o", folder / "report.html"],
        "show": ["show", store, f"{1:032x}"],  # it failed, so its case's trials are read too
        "prune": ["prune", store],  # every span is old enough to lose its payloads
    }


def wall_s(*arguments):
    forget_cards(arguments)
    started = time.monotonic()
    subprocess.run([SPANGATE, *arguments], check=True, capture_output=True)
    return time.monotonic() - started


def speed_up(name, source):
    one, two = (wall_s("eval", source, "--jobs", jobs) for jobs in "12")
    return name, f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}"


def main():
    largest = int(sys.argv[1]) if sys.argv[1:] else SPANS
    sizes, costs, speed_ups = [], [], []
    for wanted in (largest // 10, largest):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            sizes.append(write(folder / "traces.jsonl", wanted))
            costs.append({})
            for job, arguments in commands(folder).items():
                if job == "prune" and SPANS / 2 <= wanted < SPANS * 2:
                    speed_ups += [
                        speed_up(f"{sizes[-1]:,} spans in {each}", folder / each)
                        for each in ("store", "traces.jsonl")
                    ]
                costs[-1][job] = cost([SPANGATE, *arguments], repeats=3 if job == "show" else 1)
    small, large = costs
    print_table(
        ["CPU time, peak memory", *(f"{size:,} spans" for size in sizes), "Growth of time"],
        [
            (
                f"`{job}`",
                *(f"{each[job].cpu_s:.2f} s, {each[job].peak_mib:.0f} MiB" for each in costs),
                f"{large[job].cpu_s / small[job].cpu_s:.1f}",
            )
            for job in small
        ],
    )
    if speed_ups:
        print_table(["`eval`, wall time", "`--jobs 1`", "`--jobs 2`", "Speed-up"], speed_ups)


if __name__ == "__main__":
    main()
