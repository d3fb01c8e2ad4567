"""The digest by which a checkout is recognised."""

import shutil
import subprocess

import pytest

from spangate.runner import source_tree
from spangate.runner.source_tree import digest_tree
from spangate.store import Store
from tests.support import program


def git(folder, words):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([program("git"), *who, *words.split()], cwd=folder, check=True)


@pytest.fixture(params=["repository", "folder"])
def tree(project, request):
    project.write("main/agent.py", "pass")
    project.write("main/prompts/système.txt", "Be brief.")
    for words in ("init", "add .", "commit -m base") if request.param == "repository" else ():
        git(project.folder / "main", words)
    return project.folder / "main"


def test_any_change_to_a_file_changes_the_digest(tree):
    digests = [digest_tree(tree)]
    for change in (
        lambda: (tree / "prompts/système.txt").write_text("Be exact."),
        lambda: (tree / "prompts/new.txt").write_text(""),
        lambda: (tree / "agent.py").rename(tree / "other.py"),
        lambda: (tree / "other.py").unlink(),
    ):
        change()
        digests.append(digest_tree(tree))
    assert len(set(digests)) == 5


def test_a_copy_has_the_same_digest_whatever_running_it_left_behind(tree, project):
    copy = shutil.copytree(tree, project.folder / "copy", ignore=shutil.ignore_patterns(".git"))
    for name in ("__pycache__/a.pyc", "agent.log", "env/pyvenv.cfg", "base/agent.py"):
        project.write(f"main/{name}", "x")
    Store(tree / "results", create=True)
    assert digest_tree(tree, {tree / "base"}) == digest_tree(copy)


def test_committing_a_change_keeps_its_digest(tree):
    (tree / "agent.py").write_text("changed")
    before = digest_tree(tree)
    for words in ("init", "add .", "commit -m change"):
        git(tree, words)
    assert digest_tree(tree) == before


def test_too_many_files_to_read_give_no_digest(tree, project, monkeypatch):
    monkeypatch.setattr(source_tree, "MAX_FILES", 3)
    for name in "abcd":
        project.write(f"main/data/{name}", "x")
    assert digest_tree(tree) is None
