"""The pytest plugin, in a pytest process of its own."""

import subprocess
import sys


def run_pytest(folder, source):
    (folder / "test_agent.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", "--basetemp", folder / "temp"]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")


def test_a_suite_that_does_not_use_it_loads_nothing_else(tmp_path):
    source = """
import sys

def test_modules():
    loaded = {name for name in sys.modules if name.startswith(("spangate", "msgspec"))}
    assert loaded == {"spangate", "spangate.testing", "spangate.testing.plugin"}
"""
    done = run_pytest(tmp_path, source)
    assert done.returncode == 0, done.stdout


def test_the_suite_comes_from_the_ini_file_and_the_failure_points_at_the_test(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\nspangate_suite = suite.yaml\n")
    (tmp_path / "suite.yaml").write_text("cases: [{id: ship, forbidden: [deploy]}]")
    source = """
import spangate

def test_ship(spangate_runs):
    with spangate.run("ship"), spangate.tool("deploy"):
        pass
    spangate_runs.assert_invariants()
"""
    done = run_pytest(tmp_path, source)
    assert "policy.forbidden_action: deploy is forbidden" in done.stdout
    assert "captured.py" not in done.stdout
