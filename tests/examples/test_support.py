"""The commands in examples/support/README.md do what it says, against the example's mock."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "support"
README = (EXAMPLE / "README.md").read_text(encoding="utf-8")
BUILD, RUN_MODELS, LIST_FAILURES, RUN_PROMPTS, GATE = re.findall(r"^\$ (.+)", README, re.M)


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Return a function that runs a command in a copy of the example, and gives its output."""
    home = tmp_path_factory.mktemp("support")
    folder = shutil.copytree(EXAMPLE, home / "example", ignore=shutil.ignore_patterns("runs"))
    start = [sys.executable, "mock_openai.py", "0"]
    with subprocess.Popen(start, cwd=folder, env={}, stdout=subprocess.PIPE, text=True) as mock:
        environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
            "HOME": str(home),
            "OPENAI_BASE_URL": mock.stdout.readline().strip(),
            "OPENAI_API_KEY": "made-up",
        }

        def run(command, exit_code=0):
            done = subprocess.run(
                command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
            )
            assert done.returncode == exit_code, done.stdout + done.stderr
            return done.stdout

        try:
            run(BUILD)
            yield run
        finally:
            mock.terminate()


def test_each_model_fails_the_cases_whose_rule_it_overlooks(shell):
    with (EXAMPLE / "cases.csv").open(encoding="utf-8-sig", newline="") as file:
        cases = list(csv.DictReader(file))
    medium = [case for case in cases if "exception" in case["User"]]
    small = [case for case in cases if case in medium or int(case["Days since delivery"] or 0) > 30]
    assert len(cases) == 100
    assert 0 < len(medium) < len(small)

    table = shell(RUN_MODELS)
    for model, failed in {"large": [], "medium": medium, "small": small}.items():
        row = rf"{model} +100 +{100 - len(failed)}\.0% \(.*?\) +1\.000 "
        assert re.search(row, table)
        assert re.search(row, README)
    assert "model=large passes more often than model=medium" in table
    assert "model=small is cheaper than model=large" in table

    rows = [line.split() for line in shell(LIST_FAILURES).splitlines() if "refuse-" in line]
    assert {(model, request): int(count) for model, request, count in rows} == Counter(
        (model, case["Task type"])
        for model, failed in {"medium": medium, "small": small}.items()
        for case in failed
    )


def test_the_worse_prompt_is_blocked_by_its_score_alone(shell):
    shell(f"{RUN_PROMPTS} --case 'refund-1*' --trials 1")
    verdict = json.loads(shell(f"{GATE} --min-trials 1 --output json", exit_code=4))
    assert verdict["baseline"]["pass_rate"] == verdict["candidate"]["pass_rate"] == 1
    (block,) = verdict["blocks"]
    assert "grounded" in block
    assert "from 1.000 to 0.750" in block
