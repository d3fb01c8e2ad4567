"""Damaged files give spans or an `InputError`, and nothing else. FUZZ_ROUNDS runs it longer."""

import copy
import gzip
import json
import os
import random
from collections import defaultdict
from pathlib import Path

import msgspec
import pytest

from spangate.assembly.runs import assemble_runs
from spangate.errors import InputError
from spangate.scoring.grader import Grader
from spangate.suite import Suite
from spangate.trajectory import Span
from tests.readers.formats.traces.test_console_exporter import printed
from tests.readers.samples import CHAT, lines
from tests.readers.test_input_file import RECORDS
from tests.support import CAPTURES

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "150"))
GRADER = Grader(Suite())
ODD_VALUES = [
    *(None, True, False, 0, -1, 0.5, 2**63, 10**400, 1e308, float("nan"), float("-inf")),
    *("", "0", "nan", "x", "\ud800", "\0", "{", '{"a": "\\ud800"}', "[" * 3000, "assistant"),
    *([], [None], [[]], ["user", "x"], {}, {"role": "tool"}, {"type": "tool_use"}, {"a": {}}),
]
ODD_BYTES = [b"", b"\n", b"\0", b"\xff", b'"', b"\\", b"{", b"]", b",", b"9" * 5000, b"\x12\x7f"]


def first_lines(capture, name="trace.otlp.jsonl"):
    return [json.loads((CAPTURES / capture / name).read_bytes().splitlines()[0])]


VALUES = {
    **RECORDS,
    "capture": first_lines("strands"),
    "logs": first_lines("openai-v2-log-events", "logs.otlp.jsonl"),
    "console": list(
        map(json.loads, printed(formatter=lambda s: s.to_json(None) + "\n").splitlines())
    ),
    "record": [{"case_id": "a", "reward": 1, "tools": [{"name": "search"}], "messages": CHAT}],
    "agentdojo": [{"user_task_id": "a", "utility": True, "duration": 1, "messages": CHAT}],
}
PRODUCED = Path(__file__).with_name("produced")
PRODUCED_LOGS = sorted(str(file.relative_to(PRODUCED)) for file in PRODUCED.rglob("*.json*"))
PROTOBUF = (CAPTURES / "pydantic-ai-no-content" / "trace.pb").read_bytes()
FILES = {
    **{kind: lines(rows).encode() for kind, rows in RECORDS.items()},
    "list": json.dumps(RECORDS["results"], indent=1).encode(),
    "console": printed().encode(),
    "protobuf": PROTOBUF,
    "csv": b'case_id;trial;passed;cost_usd;trajectory\r\na;1;TRUE;0,25;"[]"\r\nb;2;;;\r\n',
    "zip": next(PRODUCED.glob("*.eval")).read_bytes(),
    "prefixed": (len(PROTOBUF).to_bytes(4, "big") + PROTOBUF) * 2,
    "gzip": gzip.compress(lines(CHAT).encode(), mtime=0),
}


def places(value):
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def reads_or_refuses(spans, content):
    try:
        found = spans(content)
    except InputError as error:
        assert "file" in str(error)
        return
    # MessagePack holds each field to its type, and each number to 64 bits, as the store does.
    plain = [msgspec.structs.replace(span, history=None) for span in found]
    msgspec.msgpack.decode(msgspec.msgpack.encode(plain), type=list[Span])
    list(GRADER.grade(assemble_runs(found)))


@pytest.mark.parametrize("kind", VALUES)
def test_odd_values(spans, kind):
    chance = random.Random(kind)
    for _ in range(ROUNDS):
        rows = json.loads(json.dumps(VALUES[kind]))
        for _ in range(chance.randint(1, 2)):
            holder, key = chance.choice(list(places(rows)))
            if isinstance(holder, dict) and chance.random() < 0.2:
                del holder[key]
            else:
                holder[key] = copy.deepcopy(chance.choice(ODD_VALUES))
        reads_or_refuses(spans, "\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("kind", FILES)
def test_odd_bytes(spans, kind):
    chance = random.Random(kind)
    for _ in range(ROUNDS):
        data = bytearray(FILES[kind])
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(len(data) + 1)
            end = start + chance.choice([0, 1, 1, 1, 8, len(data)])
            data[start:end] = chance.choice([*ODD_BYTES, *[chance.randbytes(1)] * 8])
        reads_or_refuses(spans, bytes(data))


def shorten(record):
    """Cut the middle out of long texts, so that a log is quick to read."""
    for key, text in record.items():
        if isinstance(text, str) and len(text) > 300 and not text.startswith(("{", "[", '"')):
            record[key] = text[:150] + text[-150:]
    return record


def fuzz_log(file, spans):
    """Put odd values into a log, by key, so that a rare key is hit as often as a common one."""
    data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    texts = data.splitlines()[:60] if ".jsonl" in file.name else [data]
    text = json.dumps([json.loads(each, object_hook=shorten) for each in texts])
    chance = random.Random(file.name)
    for _ in range(ROUNDS // 15):
        records, by_key = json.loads(text), defaultdict(list)
        for holder, key in places(records):
            by_key[key if isinstance(key, str) else ""].append((holder, key))
        for same_key in chance.choices(list(by_key.values()), k=chance.randint(1, 3)):
            holder, key = chance.choice(same_key)
            if isinstance(holder, dict) and chance.random() < 0.2:
                holder.pop(key, None)
            else:
                holder[key] = copy.deepcopy(chance.choice(ODD_VALUES))
        reads_or_refuses(spans, "\n".join(map(json.dumps, records)))


@pytest.mark.parametrize("name", PRODUCED_LOGS)
def test_odd_values_in_logs(spans, name):
    fuzz_log(PRODUCED / name, spans)
