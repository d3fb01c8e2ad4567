"""A project folder with a suite and an agent, in which `spangate` runs as a user runs it."""

import json
import textwrap

import pytest

import spangate
from spangate.errors import InputError
from spangate.runner.launch.sandbox import Sandbox
from tests.support import cli, program

PRELUDE = "import os, subprocess, sys, time\nfrom pathlib import Path\nimport spangate\n"


class Project:
    timeout_s = 120

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text), encoding="utf-8")
        return file

    def agent(self, source, name="agent"):
        self.write(f"{name}.py", PRELUDE + textwrap.dedent(source))

    def suite(self, *cases, **sections):
        cases = [{"id": case} if isinstance(case, str) else case for case in cases]
        self.write("suite.yaml", json.dumps({**sections, "cases": cases}))

    def cli(self, *args, **options):
        return cli(*args, cwd=self.folder, timeout=self.timeout_s, **options)

    def attempt(self, *args, agent="agent:solve", trials=1, **options):
        who = ["--agent", agent] if agent else []
        count = ["--trials", trials] if trials else []
        return self.cli("run", "suite.yaml", *who, *count, *args, **options)

    def run(self, *args, code=0, **options):
        """The JSON that `spangate run` prints."""
        done = self.attempt(*args, "--output", "json", **options)
        assert done.returncode == code, done.stderr
        return json.loads(done.stdout)

    def cards(self, *args, **options):
        """By case, for one trial of each."""
        cards = self.run(*args, **options)["runs"]
        for card in cards:
            card["codes"] = [finding["code"] for finding in card["findings"]]
        return {card["case_id"]: card for card in cards}

    def refusal(self, *args, **options):
        done = self.attempt(*args, **options)
        assert done.returncode == 3, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr

    def stored(self):
        return spangate.load(self.folder / "runs")


@pytest.fixture
def sandbox():
    """The option, where the kernel lets bubblewrap run."""
    program("bwrap")
    try:
        Sandbox()
    except InputError as refusal:
        pytest.skip(str(refusal))
    return "--sandbox"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
