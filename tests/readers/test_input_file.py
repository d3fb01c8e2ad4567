"""Files as users save them, and the limits on their size and depth."""

import gzip
import io
import json
import subprocess
import sys
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spangate.errors import InputError
from spangate.json_record import MAX_DEPTH, MIB
from spangate.readers import input_file
from spangate.readers.input_file import open_input, read_json, read_text
from tests.readers import exports, samples
from tests.readers.formats.coding_agents import test_openhands, test_swe_agent
from tests.readers.samples import RESULTS, lines, otlp_span, request, save

RECORDS = {
    "otlp": [request(otlp_span(1)), request(otlp_span(2, name="Zürich → 東京"))],
    "jaeger": [samples.JAEGER],
    **exports.RECORDS,
    "atif": [samples.ATIF],
    "results": RESULTS,
    "step log": samples.STEP_LOG,
    "messages": samples.CHAT,
    "tau-bench": [samples.TAU, {**samples.TAU, "trial": 1}],
    "tau2-bench": [samples.TAU2],
    "mini-swe-agent 1": [samples.produced("mini-swe-agent-1.17.5")],
    "mini-swe-agent 2": [samples.produced("mini-swe-agent-2.4.6-calls")],
    "mini-swe-agent messages": samples.produced("mini-swe-agent-2.4.6-responses")["messages"],
    "Claude Code": samples.produced_lines("claude-code-1.0.98/session.jsonl"),
    "Claude Code 2": samples.produced_lines("claude-code-2.1.358/fork.jsonl"),
    "Claude Code stream": samples.produced_lines("claude-code-stream/2.1.358.jsonl"),
    "Codex": samples.produced_lines("codex-0.177.4/session.jsonl"),
    "Codex script": samples.produced_lines("codex-0.177.4/script-sub-agent.jsonl"),
    "Codex 0.20": samples.produced_lines("codex-0.20.0/session.jsonl"),
    "Codex exec": samples.produced_lines("codex-exec/0.177.4.jsonl"),
    "Gemini CLI": samples.produced_lines("gemini-cli-0.72.0/session.jsonl"),
    "SWE-agent": [test_swe_agent.SAMPLE],
    "OpenHands": test_openhands.EVENTS,
    "OpenHands rows": test_openhands.ROWS,
    "OpenHands SDK": test_openhands.SDK_EVENTS,
    "AutoGen": [samples.produced("autogen-0.7.5")],
    "AG2": samples.produced("ag2-0.9.9"),
}
LAYOUTS = {
    "byte-order mark": lambda rows: "\ufeff" + lines(rows),
    "mark on an empty line": lambda rows: "\ufeff\r\n" + lines(rows),
    "files with marks joined": lambda rows: "".join("\ufeff" + lines([row]) for row in rows),
    "CRLF": lambda rows: lines(rows).replace("\n", "\r\n"),
    "CR": lambda rows: lines(rows).replace("\n", "\r"),
    "blank lines": lambda rows: "\n \n" + lines(rows).replace("\n", " \n\t\n"),
    "no last line end": lambda rows: lines(rows).rstrip(),
    "a list": json.dumps,
    "an indented list": lambda rows: "\ufeff\n" + json.dumps(rows, indent=2).replace("\n", "\r\n"),
    "a list, an item a line": lambda rows: "[" + ",\n".join(map(json.dumps, rows)) + "]",
    "indented, in a row": lambda rows: "\n".join(json.dumps(row, indent=2) for row in rows),
    "sorted keys": lambda rows: "\n".join(json.dumps(row, sort_keys=True) for row in rows),
    "gzip": lambda rows: gzip.compress(lines(rows).encode()),
}


def summarize(spans):
    return [(span.span_id, span.run_id, span.name, span.input, span.output) for span in spans]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", RECORDS)
def test_the_layout_of_a_file_changes_nothing(spans, kind, layout):
    clean = summarize(spans(lines(RECORDS[kind])))
    assert clean
    assert summarize(spans(LAYOUTS[layout](RECORDS[kind]))) == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "file: the file is empty"),
        ("\ufeff\n\n", "file: the file is empty"),
        ("name,price\na,1\n", "file: not JSON, nor in any other format"),
        ('{"cases": []}', "file:1: this JSON is not in a format"),
        ("My results\n" + lines(RESULTS), "file:1: not valid JSON"),
        (lines(RESULTS).replace("false", "False"), "file:2: .*in lower case"),
        (lines(RESULTS) + "// the end\n", "file:4: .*no comments"),
        (lines(RESULTS).encode("utf-16"), "file:1: not UTF-8"),
        (lines(RESULTS).encode("utf-16-le"), "file:1: not UTF-8"),
        (lines(RESULTS).encode("cp1252", "replace"), "file:1: not UTF-8"),
        (gzip.compress(lines(RESULTS).encode())[:-9], "file: the compressed data is cut off"),
        ("```json\n" + json.dumps(RESULTS, indent=2) + "\n```", "file:1: .*Markdown fence"),
        (lines(RESULTS).replace("case_id", "Case_ID"), "file:1: .*must be written `case_id`"),
        (b"PK\x03\x04", "file: zip files are not read"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_file_that_cannot_be_read_says_why(spans, content, message):
    with pytest.raises(InputError, match=message):
        spans(content)


def test_an_error_does_not_quote_the_file(spans):
    with pytest.raises(InputError) as caught:
        spans(request(otlp_span(startTimeUnixNano="hunter2")))
    assert "startTimeUnixNano" in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_hand_written_files(tmp_path):
    path = save(tmp_path, '\ufeff\r\n{"a":\r\n"東京"}\r\n')
    assert read_text(path) == '\n{"a":\n"東京"}\n'
    assert read_json(path) == {"a": "東京"}
    line = 2 if sys.version_info >= (3, 13) else 3  # the comma's, or that of what follows it
    with pytest.raises(InputError, match=rf"file:{line}: .*Remove the comma"):
        read_json(save(tmp_path, '{\n"a": 1,\n}'))
    with pytest.raises(InputError, match="no such file"):
        read_text(tmp_path / "absent")
    with pytest.raises(InputError, match="this is a folder"):
        read_text(tmp_path)


def test_standard_input_may_be_gzip():
    script = "from spangate.readers.result_rows import *; print(len(read_results('-')))"
    data = gzip.compress(lines(RESULTS).encode())
    assert subprocess.check_output([sys.executable, "-c", script], input=data).strip() == b"3"


@pytest.mark.parametrize("depth", [MAX_DEPTH, 900, 100_000])
def test_nesting_beyond_the_limit_is_refused(spans, depth):
    def nested(levels):
        return '{"case_id": "a", "trial": 1, "x": ' + "[" * levels + "]" * levels + "}"

    assert spans(nested(MAX_DEPTH - 1))
    with pytest.raises(InputError, match="file:1: values are nested deeper than the limit"):
        spans(nested(depth))


@pytest.mark.parametrize("indent", [None, 1])
def test_a_record_beyond_the_limit_is_refused(spans, monkeypatch, indent):
    monkeypatch.setattr(input_file, "MAX_RECORD_BYTES", 2 * MIB)
    with pytest.raises(InputError, match="larger than the limit"):
        spans(json.dumps(request(otlp_span(name="x" * 3 * MIB)), indent=indent))


def test_lines_may_add_up_to_more_than_a_record(spans, monkeypatch):
    monkeypatch.setattr(input_file, "MAX_RECORD_BYTES", 2 * MIB)
    content = lines(request(otlp_span(number, x="x" * 700_000)) for number in range(1, 6))
    assert len(spans(content)) == 5
    with pytest.raises(InputError, match="file:6: "):
        spans(content + "oops\n")


@pytest.mark.parametrize("filler", [b"\n", b"x"])
def test_a_gzip_bomb_is_refused(spans, filler):
    bomb = gzip.compress(b'{"resourceSpans": []}\n') + gzip.compress(filler * MIB) * 10_000
    with pytest.raises(InputError, match="decompresses beyond the limit"):
        spans(bomb)


@given(st.text("ab \r\n", max_size=40), st.integers(1, 9), st.integers(1, 9))
def test_lines_and_their_numbers_are_the_same_for_any_block_size(content, block, head):
    data = content.encode()
    with patch.multiple(input_file, BLOCK_BYTES=block, HEAD_BYTES=head):
        lines = [
            (n, line.strip()) for n, line in input_file.InputFile("file", io.BytesIO(data)).lines()
        ]
        assert input_file.InputFile("file", io.BytesIO(data)).read_all() == data
    stripped = enumerate(map(bytes.strip, data.split(b"\n")), 1)
    assert lines == [(number, line) for number, line in stripped if line]


def test_a_text_reader_sees_no_byte_order_mark_and_keeps_blank_lines(tmp_path):
    (path := tmp_path / "log.csv").write_bytes(b'\xef\xbb\xbfrun,result\r\n1,"a\r\n\r\nb"\r\n')
    with open_input(path) as file:
        assert file.head.startswith(b"run,")
        assert file.read_text() == 'run,result\n1,"a\n\nb"\n'


def test_zstd_is_read_as_gzip_is(spans):
    content = lines(RESULTS).encode()
    frames = b"".join(pa.compress(part, "zstd", True) for part in (content[:9], content[9:]))
    assert spans(frames) == spans(content)
    for damaged in (frames[:-5], frames[:4] + b"\xff" * 20):
        with pytest.raises(InputError, match="file: the compressed data is cut off or damaged"):
            spans(damaged)
    with pytest.raises(InputError, match="beyond the limit"):
        spans(pa.compress(b"\n" * 2**27, "zstd", True))
