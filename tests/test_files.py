import os
import resource
import stat
import subprocess
import sys

import pytest

from spangate.files import write_atomically
from tests.gating.builders import sides, write_trials
from tests.support import cli


def mode(file):
    return stat.S_IMODE(file.stat().st_mode)


def test_a_link_and_its_files_permissions_stay(tmp_path):
    (real := tmp_path / "real").write_text("old")
    real.chmod(0o640)
    (link := tmp_path / "link").symlink_to("real")
    write_atomically(link, b"new")
    assert (link.is_symlink(), real.read_text(), mode(real)) == (True, "new", 0o640)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_new_file_has_the_usual_permissions_unless_it_is_private(tmp_path):
    (tmp_path / "usual").touch()
    write_atomically(tmp_path / "new", b"")
    write_atomically(tmp_path / "private", b"", private=True)
    assert (mode(tmp_path / "new"), mode(tmp_path / "private")) == (mode(tmp_path / "usual"), 0o600)


def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_atomically(pipe, b"through")
    assert (os.read(reader, 99), pipe.is_fifo()) == (b"through", True)
    os.close(reader)


def test_standard_output_that_is_a_file_is_appended_to(tmp_path):
    (log := tmp_path / "log").write_text("before ")
    code = "from spangate.files import *; write_atomically('/dev/stdout', b'ours '); print('after')"
    with log.open("a") as output:
        subprocess.run([sys.executable, "-c", code], stdout=output, check=True)
    assert log.read_text() == "before ours after\n"


def test_an_error_names_the_file_and_not_its_draft(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/out\.json'$"):
        write_atomically(tmp_path / "absent/out.json", b"")


@pytest.mark.parametrize("command", ["eval --results", "flakes --quarantine-out", "report --out"])
def test_a_full_disk_leaves_the_old_output_whole(tmp_path, command):
    source = write_trials(tmp_path / "in.jsonl", sides([("2/3", "2/3")] * 100)[0])
    (folder := tmp_path / "outputs").mkdir()
    words = [*command.split(), folder / "out", source]
    cli(*words)
    before = (folder / "out").read_bytes()
    done = cli(*words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)))
    assert done.returncode == 3 and "Traceback" not in done.stderr
    assert [file.read_bytes() for file in folder.iterdir()] == [before]
