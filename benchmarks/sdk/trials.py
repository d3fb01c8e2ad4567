"""Runs one scenario with one SDK against a fresh sink."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import PeerNotInstalled, environment
from benchmarks.sdk import peers
from benchmarks.sdk.sink import Collector, StoreSink

WORKER = Path(__file__).with_name("worker.py")
# Every SDK is timed with its bytecode cached, as it is after an install.
_NOT_INHERITED = ("OTEL_", "SPANGATE_", "PYTHONDONTWRITEBYTECODE")


@dataclass(frozen=True)
class Contender:
    title: str
    sdk: str
    python: str
    to_store: bool = False


@dataclass(frozen=True)
class Outcome:
    said: object  # the worker's last result
    sink: object
    exit_s: float  # from that result to the end of the process

    def named(self, name):
        return [span for span in self.sink.spans() if name in span.name]


def contenders():
    yield Contender("spangate, store", "spangate", sys.executable, to_store=True)
    yield Contender("spangate, OTLP", "spangate", sys.executable)
    for name, requirements in peers.REQUIREMENTS.items():
        title = f"{name} {requirements[0].partition('==')[2]}"
        try:
            python = environment(f"sdk-{name}", *requirements) / "python"
        except PeerNotInstalled as error:
            print(error, flush=True)
        else:
            yield Contender(title, name, str(python))


@contextmanager
def trial(contender, scenario, *numbers, down_s=0):
    """`down_s` is how long after the worker's first word the collector comes up; None is never."""
    with TemporaryDirectory() as folder, Collector() as collector:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        ours = {"SPANGATE_KEY": "benchmark", "SPANGATE_QUEUE": f"{folder}/queue"}
        if contender.to_store:
            sink, settings = StoreSink(f"{folder}/runs"), {"SPANGATE_STORE": f"{folder}/runs"}
        else:
            sink, settings = collector, peers.variables(collector.url)
        if down_s == 0:
            collector.listen()
        said, said_at = None, time.monotonic()
        with subprocess.Popen(
            [contender.python, WORKER, contender.sdk, scenario, *map(str, numbers)],
            env=inherited | ours | settings,
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
        ) as worker:
            for line in (line for line in worker.stdout if line.startswith("=")):
                said, said_at = json.loads(line[1:]), time.monotonic()
                if down_s:
                    time.sleep(down_s)
                    collector.listen()
        if worker.returncode > 0:
            raise RuntimeError(f"{contender.title} failed in the scenario {scenario}")
        yield Outcome(said, sink, time.monotonic() - said_at)
