"""The latency that the model proxy adds, beside the LiteLLM proxy, in front of one mock provider.

Every figure comes from the same agent under `spangate run`, which times its own calls. With
`--proxy` the guard and recording are on. LiteLLM has no database, callback or guardrail.
"""

import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from urllib.request import urlopen

from benchmarks.harness import SPANGATE, environment, print_table
from tests.proxy.mock_provider import KEY, MockProvider

LITELLM = "litellm[proxy]==1.108.22"
CALLS = {1: 100, 32: 15}  # of each kind in a trial, by the number of trials

AGENT = """
import http.client, json, os, time
from pathlib import Path
from urllib.parse import urlsplit

def solve(task):
    url, folder = urlsplit(os.environ["OPENAI_BASE_URL"]), Path(task.input["folder"])
    connection = http.client.HTTPConnection(url.netloc)
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    headers["Content-Type"] = "application/json"
    history = [
        {"role": ("user", "assistant")[n % 2], "content": f"Turn {n} says a few words. " * 40}
        for n in range(task.input["kilobytes"] - 1)
    ]

    def call(number, stream):
        last = {"role": "user", "content": f"Call {number} of trial {task.trial}. " * 40}
        body = json.dumps({"model": "gpt-4o", "messages": [*history, last], "stream": stream})
        start = time.perf_counter()
        connection.request("POST", url.path + "/chat/completions", body, headers)
        response = connection.getresponse()
        next(line for line in response if b"Hel" in line)
        waited = time.perf_counter() - start
        response.read()
        return waited

    def wait_for_the_others(stage):
        (folder / f"{stage}-{task.trial}").touch()
        while len(list(folder.glob(f"{stage}-*"))) < task.input["trials"]:
            time.sleep(0.05)

    call(0, False), call(0, True)
    times = []
    for stream in (False, True):
        wait_for_the_others(stream)
        times.append([call(number, stream) for number in range(1, 1 + task.input["calls"])])
    wait_for_the_others("end")
    (folder / f"{task.trial}.json").write_text(json.dumps(times))
    return "ok"
"""


@contextmanager
def serve_litellm(folder, upstream):
    """Yield its base URL."""
    model = {"model": "openai/gpt-4o", "api_base": upstream, "api_key": KEY}
    config = {
        "model_list": [{"model_name": "gpt-4o", "litellm_params": model}],
        "general_settings": {"master_key": f"sk-{KEY}"},
        "litellm_settings": {"telemetry": False},
    }
    (folder / "litellm.yaml").write_text(json.dumps(config), encoding="utf-8")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [environment("litellm", LITELLM) / "litellm", "--config", folder / "litellm.yaml"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    env = {"HOME": str(folder), "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR"}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health/liveliness"):
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def measure(folder, url, options, trials, kilobytes):
    """The median milliseconds to a whole reply, and to a stream's first token."""
    results = Path(tempfile.mkdtemp(dir=folder))
    given = {"folder": str(results), "trials": trials, "kilobytes": kilobytes}
    case = {"id": "talk", "input": given | {"calls": CALLS[trials]}, "forbidden": ["delete_all"]}
    (folder / "suite.json").write_text(json.dumps([case]), encoding="utf-8")
    command = [SPANGATE, "run", "suite.json", "--agent", "agent:solve", "--store", results / "runs"]
    command += ["--trials", str(trials), "--jobs", str(trials), *options]
    env = {"PATH": os.defpath, "HOME": str(folder), "OPENAI_API_KEY": f"sk-{KEY}"}
    env["OPENAI_BASE_URL"] = url
    subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
    times = [json.loads((results / f"{n}.json").read_bytes()) for n in range(1, trials + 1)]
    return [1000 * statistics.median(t for each in times for t in each[kind]) for kind in (0, 1)]


def main():
    rows = []
    with tempfile.TemporaryDirectory() as name, MockProvider(["Hello there."]) as provider:
        folder, upstream = Path(name), f"{provider.url}/v1"
        (folder / "agent.py").write_text(AGENT, encoding="utf-8")
        with serve_litellm(folder, upstream) as litellm:
            for trials, kilobytes in product(CALLS, (1, 400)):
                ways = [(upstream, []), (upstream, ["--proxy"]), (litellm, [])]
                timings = [measure(folder, *way, trials, kilobytes) for way in ways]
                provider.requests.clear()
                for what, direct, *others in zip(("call", "first token"), *timings, strict=True):
                    ours, theirs = (each - direct for each in others)
                    figures = [f"{ms:.1f}" for ms in (direct, ours, theirs)]
                    rows.append([trials, f"{kilobytes} KB", what, *figures, f"{ours / theirs:.2f}"])
    header = ["Trials", "Request", "Time to the", "Direct, ms", "spangate adds", "LiteLLM adds"]
    print_table([*header, "Ratio"], rows)


if __name__ == "__main__":
    main()
