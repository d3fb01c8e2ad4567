"""The redaction key, as a fresh process finds it."""

import os
import subprocess
import sys

import pytest

PRINT_KEY = "from spangate.redaction import get_redaction_key; print(get_redaction_key())"


needs_posix = pytest.mark.skipif(os.name != "posix", reason="moves the home folder")


def start(home, **variables):
    environment = {**os.environ, "SPANGATE_KEY": "", "HOME": str(home), "XDG_CONFIG_HOME": ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", PRINT_KEY], env=environment | variables, **pipes)


@needs_posix
def test_racing_processes_agree_on_one_owner_only_key(tmp_path):
    keys = {process.communicate()[0] for process in [start(tmp_path) for _ in range(4)]}
    (file,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert keys == {file.read_text()}
    assert file.stat().st_mode & 0o777 == 0o600


@needs_posix
def test_the_variable_wins_and_writes_nothing(tmp_path):
    assert start(tmp_path, SPANGATE_KEY="ours").communicate() == ("ours\n", "")
    assert not list(tmp_path.iterdir())


@needs_posix
def test_a_home_that_cannot_be_written_gives_a_key_and_a_notice(tmp_path):
    (tmp_path / "home").touch()
    key, notice = start(tmp_path / "home").communicate()
    assert len(key.strip()) == 64
    assert "SPANGATE_KEY" in notice
    assert key.strip() not in notice
