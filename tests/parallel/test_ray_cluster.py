"""A real Ray cluster of two nodes and a real S3 server, in a network with only loopback.

The commands run in a mount namespace of their own, so the nodes see neither their project nor
their temporary files, as on another machine. The nodes also have another redaction key.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from itertools import zip_longest
from pathlib import Path

import pytest

from tests.parallel import traces
from tests.proxy.mock_provider import KEY, MockProvider, Reply
from tests.store.s3_server import BUCKET, isolated
from tests.support import ROOT, cli, program

URL = f"s3://{BUCKET}/runs"
MODULE = "tests.parallel.test_ray_cluster"
RUNS = 150
AGENT = """
import os
import re
from pathlib import Path

import spangate


@spangate.tool(writes="path")
def write(path, text):
    Path(path).write_text(text)


@spangate.tool
def mail(to):
    return os.environ["NODE"]


def solve(task):
    beside = {path.name for path in Path(__file__).parent.iterdir()}
    assert os.environ["NODE"] == "here" or not beside & {".env", "there"}
    mail(task.ask("Who is it for?"))
    write("answer.txt", Path("question.txt").read_text() * task.trial)


def size(workspace, data):
    return len((workspace / data["file"]).read_text())
"""
SUITE = """
checks:
  once: {run: "python -c \\"assert open('answer.txt').read() == 'why'\\""}
scores:
  size: {python: "agent:size"}
cases:
  - id: echo
    user: [ann@example.com]
    data: {file: answer.txt}
    initial_snapshot: fixture:start
    acceptance: [once]
    expected: [{tool: mail, args: {to: ann@example.com}}]
"""
# The command line, with sizes that give a few runs many partitions.
SMALL = """
from spangate.cli import main
from spangate.sources import planner, source_set
from spangate.store.parquet import writer
writer.ROW_GROUP_BYTES = planner.PARTITION_BYTES = source_set.MAX_MEMORY_BYTES = 200_000
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a network namespace")
def test_a_cluster_gives_what_one_process_gives(tmp_path):
    pytest.importorskip("ray")
    program("mount")
    done = isolated(sys.executable, "-m", MODULE, "nodes", tmp_path, state=tmp_path)
    assert (done.returncode, done.stdout.split()[-1:]) == (0, ["done"]), done.stderr


def start_nodes(folder):
    os.environ.update(
        HOME=str(folder),  # where Ray saves a token
        RAY_USAGE_STATS_ENABLED="0",
        RAY_memory_monitor_refresh_ms="0",
        SPANGATE_KEY="the key of the nodes",
        KILL_ONCE=str(folder / "killed"),
        OPENAI_API_KEY=KEY,
        no_proxy="127.0.0.1",
    )
    from ray.cluster_utils import Cluster

    (folder / "private").mkdir()
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # a socket's path must be
        os.environ["RAY_TMPDIR"] = short
        cluster = Cluster()
        try:
            for name in ("first", "second"):
                os.environ["NODE"] = name
                cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=2**27)
            os.environ.update(SPANGATE_KEY="the key of the user", NODE="here", KILL_ONCE="")
            user = [sys.executable, "-m", MODULE, "user", folder, cluster.address]
            subprocess.run(["unshare", "--mount", *user], check=True)
        finally:
            cluster.shutdown()


def spangate(*args, code=0):
    command = [sys.executable, "-c", SMALL, *args]
    done = subprocess.run([*command, "--output", "json"], capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return done.stdout if code == 0 else done.stderr


def grade(folder, address):
    traces.scatter(Path("files"), RUNS, files=3)
    suite = traces.write_suite(Path())
    for number in range(3):
        spangate("import", f"files/{number}.jsonl", "--into", URL)
    alone = spangate("eval", "files", "--suite", suite, "--jobs", "1")
    cards = json.loads(alone)["runs"]
    assert [(card["complete"], card["total_steps"]) for card in cards] == [(True, 11)] * RUNS
    assert all("it searched" in str(card["findings"]) for card in cards)
    assert {card["path_ok"] for card in cards if card["case_id"] == "case1"} == {True}

    def differences(source, expected=alone):
        lines = spangate("eval", source, "--suite", suite, "--ray", address).splitlines()
        return [pair for pair in zip_longest(lines, expected.splitlines()) if len(set(pair)) > 1]

    assert not (folder / "killed").exists()
    assert not (found := differences(URL)), found[:3]
    assert (folder / "killed").exists()
    assert not (found := differences("files")), found[:3]

    whole = f"s3://{BUCKET}/whole"  # its partitions need no copying, so the nodes read the bucket
    spangate("import", traces.write(Path("whole.jsonl"), traces.spans(RUNS)), "--into", whole)
    expected = re.sub(r"files/\d\.jsonl", "whole.jsonl", alone)  # each card names its file
    assert not (found := differences(whole, expected)), found[:3]


def run_trials(address):
    Path("fixtures/start").mkdir(parents=True)
    Path("fixtures/start/question.txt").write_text("why")
    Path(".env").write_text("A=b")
    Path("agent.py").write_text(AGENT)
    Path("suite.yaml").write_text(SUITE)
    run = ["run", "suite.yaml", "--trials", "6", "--agent"]

    def verdicts(store, *options):
        cards = json.loads(spangate(*run, "agent:solve", "--store", store, *options))["runs"]
        assert [card["scores"]["size"] for card in cards] == [3, 6, 9, 12, 15, 18]
        return [(card["trial"], card["success"], card["path_ok"]) for card in cards]

    assert verdicts("here") == [(trial, trial == 1, True) for trial in range(1, 7)]
    assert verdicts("there", "--ray", address) == [(t, t == 1, True) for t in range(1, 7)]
    rows = spangate("sql", "there", "SELECT DISTINCT output_json FROM spans WHERE name = 'mail'")
    assert ("first" in rows, "second" in rows, "here" in rows) == (True, True, False)
    assert "absent" in spangate(*run, "agent:absent", "--ray", address, code=3)
    assert "--max-cost" in spangate(*run, "agent:solve", "--ray", address, "--max-cost=1", code=3)


def run_through_the_proxy(address):
    """Only this machine has the upstream's URL and the recording key. The nodes have the rest."""
    shutil.copy(ROOT / "tests" / "proxy" / "bare_agent.py", "bare.py")
    Path("proxied.yaml").write_text("cases: [{id: tidy, forbidden: [delete_all]}]")
    run = ["run", "proxied.yaml", "--agent", "bare:solve", "--trials", "2", "--ray", address]
    os.environ["SPANGATE_RECORDING_KEY"] = "the recording key of the user"
    with MockProvider([Reply(calls=[("delete_all", {})])]) as provider:
        os.environ["OPENAI_BASE_URL"] = provider.environment["OPENAI_BASE_URL"]
        live = spangate(*run, "--proxy", "--store", "recorded")
    for printed in (live, spangate(*run, "--replay-model", "recorded", "--store", "replayed")):
        cards = json.loads(printed)["runs"]
        assert [(c["intercepted_actions"], c["input_tokens"]) for c in cards] == [(1, 100)] * 2
    assert [each.headers["authorization"] for each in provider.requests] == [f"Bearer {KEY}"] * 2

    Path("proxied.yaml").write_text("cases: [{id: where, expected: [{tool: pwd}]}]")
    with MockProvider([Reply(calls=[("pwd", {})]), "Here."]) as provider:
        os.environ["OPENAI_BASE_URL"] = provider.environment["OPENAI_BASE_URL"]
        done = cli(*run, "--proxy", "--against", "bare:solve", "--no-record", "--output", "json")
    cards = json.loads(done.stdout)["runs"]
    assert {(card["same_requests"], card["shared_model_calls"]) for card in cards} == {(True, 2)}
    assert len(provider.requests) == 2 * len(cards)


def use_cluster(folder, address):
    private = folder / "private"
    subprocess.run(["mount", "-t", "tmpfs", "none", private], check=True)
    for name in ("project", "tmp"):
        (private / name).mkdir()
    os.environ["TMPDIR"] = str(private / "tmp")
    os.chdir(private / "project")
    grade(folder, address)
    run_trials(address)
    run_through_the_proxy(address)
    for wrong in ("127.0.0.1:9", "", "nowhere"):
        done = cli("eval", "files", "--ray", wrong)
        assert (done.returncode, "cannot use the Ray cluster" in done.stderr) == (3, True)
    print("done")


if __name__ == "__main__":
    role, folder, *address = sys.argv[1:]
    {"nodes": start_nodes, "user": use_cluster}[role](Path(folder), *address)
