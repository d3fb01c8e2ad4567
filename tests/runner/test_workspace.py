"""Restoring files, whatever the agent has left in their place."""

import os

import pytest

from spangate.runner import workspace


@pytest.fixture
def copies(tmp_path):
    (tmp_path / "original/tests/deep").mkdir(parents=True)
    (tmp_path / "original/tests/deep/test_a.py").write_text("a")
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/test_a.py").write_text("precious")
    workspace.copy(tmp_path / "original", tmp_path / "work")
    return tmp_path / "original", tmp_path / "work", tmp_path / "outside"


@pytest.mark.parametrize("place", ["tests/deep/test_a.py", "tests/deep", "tests", "."])
@pytest.mark.parametrize("plant", ["link", "hard link", "pipe", "folder"])
def test_restoring_follows_nothing_that_was_planted(copies, place, plant):
    original, work, outside = copies
    path = work / place
    workspace.remove(path)
    {
        "link": lambda: path.symlink_to(outside / "test_a.py" if path.suffix else outside),
        "hard link": lambda: os.link(outside / "test_a.py", path),
        "pipe": lambda: os.mkfifo(path),
        "folder": lambda: path.mkdir(mode=0),
    }[plant]()
    workspace.make_accessible(work)
    workspace.restore(original, work, ["**/test_*.py"])
    assert workspace.find_changes(original, work) == []
    assert [file.read_text() for file in outside.iterdir()] == ["precious"]


def test_a_change_is_seen_although_size_and_time_are_kept(copies):
    original, work, _ = copies
    name = "tests/deep/test_a.py"
    (work / name).write_text("b")
    os.utime(work / name, ns=(0, (original / name).stat().st_mtime_ns))
    assert workspace.find_changes(original, work) == [name]
