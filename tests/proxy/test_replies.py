"""Reading streams in any pieces, and moving a recorded one to another trial's folder."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spangate.errors import InputError
from spangate.proxy import http_messages
from spangate.proxy.http_messages import ProxyRequest
from spangate.proxy.recordings import RecordedReply, Recording, RecordingKey
from spangate.proxy.replay import move_reply
from spangate.proxy.replies import ReplyReader
from tests.proxy import mock_provider
from tests.proxy.mock_provider import Reply, server_sent
from tests.proxy.serving import CHAT, HELLO, RECORDING_KEY
from tests.support import ROOT

EVENTS = [(b"content-type", b"text/event-stream")]
JSON_VALUES = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from(["message_start", "tool_use", "response.x"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(
                ["type", "choices", "delta", "tool_calls", "candidates", "message", "index"]
            ),
            inner,
            max_size=3,
        )
    ),
)


def cut(data, places):
    places = sorted(place % (len(data) + 1) for place in places)
    return [data[start:end] for start, end in zip([0, *places], [*places, None], strict=True)]


def read(pieces, headers=EVENTS):
    reader, released = ReplyReader(200, headers), b""
    for piece in pieces:
        reader.add(piece)
        released += reader.release()
    reader.finish()
    return reader, released


@given(
    api=st.sampled_from(sorted(set(mock_provider.APIS.values()), key=lambda api: api.__name__)),
    places=st.lists(st.integers(0, 10**4), max_size=30),
    line_end=st.sampled_from([b"\n", b"\r\n"]),
    is_compressed=st.booleans(),
)
def test_the_text_is_released_and_the_call_held_wherever_a_stream_is_cut(
    api, places, line_end, is_compressed
):
    _, events = api({"model": "m"}, Reply("ABCDWXYZ", calls=[("delete_all", {"a": "é"})]), 100)
    stream = b"".join(map(server_sent, events)).replace(b"\n", line_end)
    sent = gzip.compress(stream) if is_compressed else stream
    headers = [*EVENTS, (b"content-encoding", b"gzip")] if is_compressed else EVENTS
    reader, released = read(cut(sent, places), headers)

    assert b"ABCD" in released and b"WXYZ" in released and b"delete_all" not in released
    assert released + reader.get_rest() == stream
    assert reader.problem is None and "delete_all" in json.dumps(reader.response)


@given(st.lists(JSON_VALUES, max_size=4))
def test_any_events_are_read_or_called_unreadable(values):
    stream = b"".join(b"data: %b\n\n" % json.dumps(value).encode() for value in values)
    reader, released = read([stream])
    assert reader.response or reader.problem or reader.error
    assert released + reader.get_rest() == stream


def test_a_reply_that_inflates_past_the_limit_is_unreadable(monkeypatch):
    monkeypatch.setattr(http_messages, "MAX_BODY_BYTES", 2**20)
    reader, _ = read([gzip.compress(b" " * 2**22)], [(b"content-encoding", b"gzip")])
    assert (reader.problem, len(reader.body)) == ("it is over 1 MiB", 0)


@given(st.lists(st.integers(0, 100), max_size=12), st.sampled_from(["/n", "/tmp/new/longer/one"]))
def test_a_folder_is_moved_even_if_the_stream_sent_it_in_pieces(places, new):
    text = "Wrote /tmp/old/1/a.txt and /tmp/old/1/b.txt."
    deltas = [{"choices": [{"delta": {"content": piece}}]} for piece in cut(text, places)]
    stream = b"".join(map(server_sent, [*deltas, "[DONE]"]))
    moved = move_reply(RecordedReply("", 200, "text/event-stream", stream), "/tmp/old/1", new)
    reader, _ = read([moved.body])
    assert reader.response["messages"][0]["message"]["content"] == [text.replace("/tmp/old/1", new)]
    assert reader.has_ended


def test_a_recording_of_format_1_opens_and_still_matches_its_request():
    """Never regenerate this file: users have ones like it."""
    content = (ROOT / "tests" / "proxy" / "format-1.recording").read_bytes()
    request = ProxyRequest("POST", "", "openai", CHAT, "", [], json.dumps(HELLO).encode())
    (reply,) = RECORDING_KEY.decrypt(content, "file").replies
    assert (reply.request, reply.body) == (RECORDING_KEY.digest(request, "/a"), b'{"choices":[]}')


def test_a_damaged_recording_and_a_wrong_key_are_told_apart():
    content = RECORDING_KEY.encrypt(Recording("/trial", [RecordedReply("d", 200, "", b"secret")]))
    assert RECORDING_KEY.decrypt(content, "file").replies[0].body == b"secret"
    with pytest.raises(InputError, match="another key"):
        RecordingKey("wrong").decrypt(content, "file")
    with pytest.raises(InputError, match="newer format"):
        RECORDING_KEY.decrypt(content.replace(b" 1\n", b" 2\n", 1), "file")
    for damaged in (b"", content[:35], content[:-1], content[:-1] + bytes([content[-1] ^ 1])):
        with pytest.raises(InputError, match="damaged"):
            RECORDING_KEY.decrypt(damaged, "file")
