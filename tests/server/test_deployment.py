"""The Compose file, as far as it can be checked without a container engine."""

import json
import os
import re
import subprocess

from spangate.cli.commands.serve import command as serve
from tests.support import ROOT, program


def compose(**env):
    command = [program("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True)


def test_compose_is_pinned_unprivileged_and_on_loopback():
    services = json.loads(compose(SPANGATE_TOKEN="t").stdout)["services"]
    assert services.keys() == {"collector", "spangate", "prometheus"}
    for service in services.values():
        assert re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert service["user"] in ("10001:10001", "nobody")
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert service["healthcheck"]["test"]
        assert any(volume["type"] == "volume" for volume in service["volumes"])
    options = serve.make_context("serve", services["spangate"]["command"][1:]).params
    assert (options["full_days"], options["summary_days"]) == (7, 30)


def test_compose_demands_a_token():
    assert "SPANGATE_TOKEN" in compose(SPANGATE_TOKEN="").stderr
