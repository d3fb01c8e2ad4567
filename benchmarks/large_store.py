"""What a user waits for on a large store: the first command, and each one after it.

`python -m benchmarks.large_store [SPANS]` sets the size. Times are by the wall clock, on all cores.
"""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

from benchmarks import corpus, growth
from benchmarks.harness import SPANGATE, forget_cards, print_table

SPANS = 1_000_000
AFTER_THE_FIRST = {
    "`eval`": ["eval"],
    "`compare`": ["compare", "--by", "prompt_version"],
    "`alerts`": ["alerts"],
    "`flakes`": ["flakes"],
    "`sql` on `runs`": ["sql", "SELECT count(*), avg(cost_usd) FROM runs"],
    "`patterns`": ["patterns"],
    "`find`, no match": ["find", "A-1004"],
    "`find`, 100 runs": ["find", "module7.py"],
}


def time_command(name, store, *words):
    started = time.perf_counter()
    done = subprocess.run([SPANGATE, name, store, *words], check=False, capture_output=True)
    if done.returncode not in (0, 2):
        sys.exit(done.stderr.decode())
    return time.perf_counter() - started


@contextmanager
def start_server(*words):
    """Yield the server's address."""
    with subprocess.Popen([SPANGATE, *words], stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(filter(None, (re.search(r"http://[\d.:]+", x) for x in server.stderr)))[0]
        finally:
            server.terminate()


def time_pages(name, *words):
    def read_page(path):
        with urlopen(f"{home}/{path}") as reply:
            return reply.read().decode()

    started = time.perf_counter()
    with start_server(*words) as home:
        while "Latest runs" not in (page := read_page("")) or "still being graded" in page:
            time.sleep(0.1)
        yield f"`{name}`, until its overview shows", time.perf_counter() - started
        times = []
        for path in ("runs", "runs?q=module7&sort=-cost", "failures", "?prompt_version=v1"):
            started = time.perf_counter()
            read_page(path)
            times.append(time.perf_counter() - started)
        yield f"`{name}`, the slowest of four pages", max(times)


def time_all(folder, spans):
    file, store, report = folder / "traces.jsonl", folder / "store", folder / "report.html"
    growth.write(file, spans)
    time_command("import", file, "--into", store)
    yield "the first `eval`", time_command("eval", store)
    for title, (name, *words) in AFTER_THE_FIRST.items():
        yield title, time_command(name, store, *words)
    yield from time_pages("view", "view", store, "--no-browser")
    yield from time_pages("serve", "serve", store, "--port", "0", "--no-grpc")
    time_command("import", corpus.write(folder / "more.jsonl", 100), "--into", store)
    yield "`eval` after 100 more runs", time_command("eval", store)
    forget_cards([store])
    yield "the first `report`", time_command("report", store, "-o", report)


def main():
    with tempfile.TemporaryDirectory() as folder:
        times = list(time_all(Path(folder), int(sys.argv[1]) if sys.argv[1:] else SPANS))
    rows = [(name, f"{each:.2f}", f"{each / times[0][1]:.2f}") for name, each in times]
    print_table(["Work", "Seconds", "Share of the first `eval`"], rows)


if __name__ == "__main__":
    main()
