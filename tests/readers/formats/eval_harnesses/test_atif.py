"""ATIF as Harbor writes it: its error flags, and runs that span several files."""

import copy
import gzip

import pytest

import spangate
from spangate.errors import InputError
from spangate.json_record import JsonRecord
from tests.readers.samples import ATIF, of_kind, save


def trajectory(tool="ls", answer="Done", subagent=None, **keys):
    made = copy.deepcopy(ATIF) | keys
    made["steps"][1]["tool_calls"][0]["function_name"] = tool
    made["steps"][2]["message"] = answer
    if subagent:
        made["steps"][1]["observation"]["results"][0]["subagent_trajectory_ref"] = [subagent]
    return made


def calls(run):
    return [call.name for call in run.tool_calls]


@pytest.mark.parametrize("place", ["result", "step"])
@pytest.mark.parametrize("flag", ["tool_result_is_error", "is_error"])
@pytest.mark.parametrize(("content", "failed"), [("x.py", True), ("Error: a log's line", False)])
def test_an_error_flag_decides(spans, place, flag, content, failed):
    made = trajectory()
    step = made["steps"][1]
    (result,) = step["observation"]["results"]
    result["content"] = content
    (result if place == "result" else step)["extra"] = {flag: failed}
    assert of_kind(spans(made), "tool")[0].ok is not failed


@pytest.fixture
def folder(tmp_path):
    """A run in three parts, the second of which delegates to a sub-agent."""
    first = trajectory("read", "So far", continued_trajectory_ref="trajectory.cont-1.json")
    second = trajectory("edit", "More", {"trajectory_path": "agents/helper.json"})
    second["continued_trajectory_ref"] = "/logs/agent/trajectory.cont-2.json"
    third = trajectory("test", "Fixed", final_metrics={"total_cost_usd": 2})
    third["steps"][0]["is_copied_context"] = True
    (tmp_path / "agents").mkdir()
    save(tmp_path, first, "trajectory.json")
    save(tmp_path, second, "trajectory.cont-1.json")
    save(tmp_path, third, "trajectory.cont-2.json")
    save(tmp_path, trajectory("search", "Found"), "agents/helper.json")
    return tmp_path


@pytest.mark.parametrize("source", ["trajectory.json", ".", "**/*.json"])
def test_linked_files_are_one_run(folder, source):
    (run,) = spangate.load(folder / source)
    assert calls(run) == ["read", "edit", "search", "test"]
    assert (run.complete, run.goal, run.answer, run.recorded_cost) == (True, "Fix it", "Fixed", 2)


def test_a_compressed_trajectory_has_its_linked_files_too(folder):
    head = folder / "trajectory.json"
    save(folder, gzip.compress(head.read_bytes()), "trajectory.json.gz")
    head.unlink()
    assert [len(run.tool_calls) for run in spangate.load(folder)] == [4]


@pytest.mark.parametrize("lost", ["trajectory.cont-2.json", "agents/helper.json"])
def test_a_run_without_one_of_its_files_is_incomplete(folder, lost, caplog):
    (folder / lost).unlink()
    (run,) = spangate.load(folder)
    assert (run.complete, len(run.tool_calls)) == (False, 3)
    assert "trajectory.cont-1.json: the run is incomplete" in caplog.text


def test_a_damaged_linked_file_is_refused_by_name(folder):
    save(folder, '{"schema_version": "ATIF-v1.7", "steps": 3}', "trajectory.cont-2.json")
    with pytest.raises(InputError, match=r"cont-2\.json:1: not a valid ATIF"):
        spangate.load(folder / "trajectory.json")


def test_a_linked_file_of_several_trajectories_is_refused(folder):
    save(folder, [trajectory("a"), trajectory("b")], "trajectory.cont-2.json")
    with pytest.raises(InputError, match=r"cont-2\.json, which must hold one trajectory"):
        spangate.load(folder)


@pytest.mark.parametrize("path", ["../other.json", "{}/other.json", "link.json", "s3://b/o", "\0"])
def test_a_reference_reaches_nothing_outside_its_folder(tmp_path, path):
    inside = tmp_path / "inside"
    inside.mkdir()
    (inside / "link.json").symlink_to(save(tmp_path, trajectory("private"), "other.json"))
    head = save(inside, trajectory(continued_trajectory_ref=path.format(tmp_path)))
    (run,) = spangate.load(head)
    assert (calls(run), run.complete) == (["ls"], False)


def test_files_that_refer_to_each_other_are_read_once(tmp_path):
    save(tmp_path, trajectory("a", continued_trajectory_ref="b.json"), "a.json")
    looped = trajectory("b", "Done", {"trajectory_path": "b.json"})
    save(tmp_path, looped | {"continued_trajectory_ref": "a.json"}, "b.json")
    assert [calls(run) for run in spangate.load(tmp_path)] == [["a", "b"]]


def test_a_trajectory_as_a_run(spans):
    root, _, turn, tool, _ = spans(ATIF)
    assert (root.input, root.output, root.session) == ("Fix it", "Done", "s-1")
    assert (root.cost_usd, root.duration_s) == (0.5, 4)
    assert (turn.model, turn.input_tokens, turn.cached_tokens) == ("gpt-4.1", 90, 60)
    assert (tool.name, tool.input, tool.output) == ("ls", {"a": 1}, "x.py")


def test_an_atif_subagent_belongs_to_its_callers_run(spans):
    main, subagent = copy.deepcopy(ATIF), copy.deepcopy(ATIF)
    subagent["steps"][2]["message"] = "Found it"
    main["subagent_trajectories"] = [{**subagent, "trajectory_id": "t"}]
    reference = [{"trajectory_id": "t"}]
    main["steps"][1]["observation"]["results"][0]["subagent_trajectory_ref"] = reference
    found = spans(main)
    assert (
        " ".join(span.kind for span in found) == "run user model tool agent model tool model model"
    )
    assert (found[0].output, found[4].output) == ("Done", "Found it")


def test_a_trajectory_without_references_is_parsed_once(tmp_path, monkeypatch):
    paths = [save(tmp_path, trajectory(tool), f"{tool}.json") for tool in ("ls", "cat")]
    parsed, parse = [], JsonRecord.value
    monkeypatch.setattr(JsonRecord, "value", lambda self: parsed.append(self.file) or parse(self))
    assert len(spangate.load(*paths)) == 2
    assert sorted(parsed) == sorted(map(str, paths))
