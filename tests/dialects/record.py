"""Runs the framework examples against the scripted model, and records the spans that they send.

    python -m tests.dialects.record [NAME ...] && pytest tests/dialects/test_recipes.py

The frameworks are large and their requirements conflict, so each gets an environment of its own
in the user's cache. Delete it to move to the latest release.
"""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

from tests.dialects.scripted import scripted_provider
from tests.support import ROOT

EXAMPLES = {
    path.stem.removeprefix("with_"): path
    for path in sorted((ROOT / "examples" / "frameworks").glob("with_*"))
}
RECORDINGS = Path(__file__).parent / "recordings"
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}


def command_for(name):
    example, home = EXAMPLES[name], user_cache_path("spangate-frameworks") / name
    packages = json.loads(re.search(r"dependencies = (.*)", example.read_text("utf-8"))[1])
    if example.suffix == ".mjs":
        if not home.exists():
            subprocess.run(["npm", "install", "--prefix", home, *packages], check=True)
        return ["node", shutil.copy(example, home)]
    python = home / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not home.exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "-e", ROOT, *packages], check=True)
    return [python, example]


def record(name):
    command = command_for(name)
    with scripted_provider() as server, tempfile.TemporaryDirectory() as folder:
        settings = {
            "OPENAI_API_KEY": "unused",
            "OPENAI_BASE_URL": f"{server.url}/v1",
            "OTEL_EXPORTER_OTLP_ENDPOINT": server.url,
            "SPANGATE_KEY": "a key for recordings",
        }
        inherited = {key: os.environ[key] for key in ("PATH", "SYSTEMROOT") if key in os.environ}
        subprocess.run(command, cwd=folder, env=inherited | OFFLINE | settings, check=True)
    exports = [request.body for request in server.requests if request.path == "/v1/traces"]
    # Protobuf messages join end to end, and JSON requests a line each.
    joint = b"\n" if exports[0].startswith(b"{") else b""
    RECORDINGS.mkdir(exist_ok=True)
    (RECORDINGS / f"{name}.otlp.gz").write_bytes(gzip.compress(joint.join(exports), mtime=0))


if __name__ == "__main__":
    for name in sys.argv[1:] or EXAMPLES:
        record(name)
