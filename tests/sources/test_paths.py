"""What folders, globs and pipes resolve to."""

import gzip
import json
import os
import subprocess
import sys
import threading

import pytest

from spangate.errors import InputError
from spangate.sources.paths import copy_pipes, resolve_paths
from spangate.sources.run_loader import load
from tests.readers import samples
from tests.readers.samples import RESULTS, lines, save
from tests.store.making import run_spans


def files_in(*paths):
    return resolve_paths(paths).files


def test_each_path_is_classified_once(tmp_path, store, folder):
    store.add(run_spans(1))
    (segment,) = folder.glob("*.parquet")
    copied = save(tmp_path, segment.read_bytes(), "copy.parquet")
    results, chat = save(tmp_path, lines(RESULTS), "a.jsonl"), save(tmp_path, samples.CHAT, "b")
    found = resolve_paths([tmp_path, segment, folder / "_format", folder / ".." / "a.jsonl", "-"])
    assert found.stores == [str(folder)]
    assert found.parquet_files == [str(copied.resolve())]
    assert found.results_files == [str(results)]
    assert found.trace_paths == [str(folder), str(copied.resolve()), str(chat), "-"]


def test_resolving_results_files_loads_no_trace_pipeline(tmp_path):
    for name in ("a.jsonl", "b.jsonl"):
        save(tmp_path, lines(RESULTS), name)
    code = (
        "import sys; from spangate.sources.paths import resolve_paths;"
        "print(len(resolve_paths(sys.argv[1:]).results_files), *sys.modules)"
    )
    count, *modules = subprocess.check_output(
        [sys.executable, "-c", code, tmp_path], text=True
    ).split()
    heavy = {f"spangate.{name}" for name in ("assembly", "dialects", "redaction", "parallel")}
    assert count == "2"
    assert heavy.union(["pyarrow", "numpy", "duckdb"]).isdisjoint(modules)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_classified_by_its_copy_and_named_in_errors(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=(lines(RESULTS) + "oops\n",), daemon=True).start()
    with pytest.raises(InputError, match=f"^{pipe}:4: "), copy_pipes([pipe]) as paths:
        assert resolve_paths(paths).results_files == paths
        load(*paths)
    assert not os.path.lexists(paths[0])


def test_files_without_runs_are_skipped_in_a_folder_unless_named(tmp_path, caplog):
    (tmp_path / "day [1]").mkdir()
    ours = [save(tmp_path, lines(RESULTS), "a.log"), save(tmp_path, samples.CHAT, "day [1]/b")]
    others = {
        "README.md": "# Runs\n\n{like: this}\n",
        "expected.json": {"runs": 1},
        "suite.json": [{"id": "a", "goal": "Refund"}],
        "suite.yaml": "cases:\n  - {id: a}\n",
        "logo.png": b"\x89PNG\r\n\x1a\n\x00",
        "new.jsonl": "",
        ".hidden.jsonl": lines(RESULTS),
    }
    for name, content in others.items():
        save(tmp_path, content, name)
    assert files_in(tmp_path, ours[0]) == list(map(str, ours))
    assert "README.md, expected.json, logo.png and 3 more" in caplog.text
    assert files_in(tmp_path / "day [1]") == [str(ours[1])]
    assert files_in(tmp_path / "README.md", "-") == [str(tmp_path / "README.md"), "-"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"resou'),
        ("a.log", '{"resourceSpans": [{'),
        ("a.jsonl", "My results\n" + lines(RESULTS)),
        ("a.jsonl", lines(RESULTS).encode("utf-16")),
        ("a.json.gz", gzip.compress(json.dumps(samples.ATIF).encode())[:-9]),
        ("a.jsonl.zst", b"\x28\xb5\x2f\xfd"),
        ("a.pb", b"\n\x05abc"),
    ],
    ids=range(7),
)
def test_a_broken_file_in_a_folder_is_an_error(tmp_path, name, content):
    save(tmp_path, lines(RESULTS), "good.jsonl")
    save(tmp_path, content, name)
    with pytest.raises(InputError, match=name):
        load(tmp_path)


def test_globs(tmp_path):
    (tmp_path / "deep").mkdir()
    paths = [save(tmp_path, lines(RESULTS), name) for name in ("a.jsonl", "deep/b.jsonl")]
    assert files_in(tmp_path / "**" / "*.jsonl") == list(map(str, paths))
    with pytest.raises(InputError, match="no file matches"):
        files_in(tmp_path / "*.pb")
    with pytest.raises(InputError, match="no such file"):
        files_in(tmp_path / "absent")


def test_a_folder_without_runs_is_an_error(tmp_path):
    with pytest.raises(InputError, match="there are no traces"):
        files_in(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "is_skipped"),
    [
        ("settings.json", '// mine\n{"url": "http://a", /* b */ "c": [1,], // d\n}', True),
        ("settings.json", '{\n  // mine\n  "theme": "dark"\n}', True),
        ("cut.jsonl", '{"type": "user", "mess', False),
        ("notes-so-far.jsonl", '{"note": 1}\n{"type": "user", "mess', True),
        ("tool-output.txt", '{"name": "a"} and 3 more', True),
        ("chat.json", '// mine\n[{"role": "user", "content": "Hi"}]', False),
        ("chat.json", '{"messages": [{"role": "user", "content": "Hi"},]}', False),
        ("chat.json", '{"messages": [{"role": "us', False),
        ("chat.out", '{"messages": [{"role" "user"}]}', False),
    ],
)
def test_what_lies_beside_an_agents_logs_is_skipped_but_a_broken_log_is_not(
    tmp_path, name, content, is_skipped
):
    (tmp_path / "log.json").write_text('[{"role": "user", "content": "Hi"}]')
    (tmp_path / name).write_text(content)
    assert (str(tmp_path / name) not in resolve_paths([tmp_path]).files) == is_skipped


def test_a_session_that_has_only_begun_gets_one_notice(tmp_path, caplog):
    (tmp_path / "log.json").write_text('[{"role": "user", "content": "Hi"}]')
    (tmp_path / "new.jsonl").write_text('{"type": "summary", "leafUuid": "u"}\n{"parentUuid": nu')
    assert len(load(tmp_path)) == 1
    assert caplog.text.count("new.jsonl: the last record is cut off") == 1
