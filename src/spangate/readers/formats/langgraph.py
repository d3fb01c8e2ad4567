"""Reads a LangGraph graph's saved state: a thread, a snapshot or checkpoint of one, or a dump."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Final

from spangate.dialects.attributes import as_dict, as_list, get_first
from spangate.dialects.message_formats import unwrap_langchain
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text
from spangate.readers.formats.transcripts import read_chat
from spangate.readers.input_file import InputFile
from spangate.readers.registry import Reader
from spangate.readers.run_builder import RunBuilder

_STATE_KEYS: Final = ("values", "state", "channel_values", "checkpoint")
_KEPT_KEYS: Final = ("error", "tools")  # beside every key whose value is no list or object


class LangGraphReader(Reader):
    """Messages inside a state, where `transcripts.py` would not look for them."""

    title = "LangGraph states"
    precedence = 25

    def matches_record(self, record: JsonRecord) -> bool:
        """Match `messages` under a key such as `values`, and none beside it."""
        fields = record.fields()
        if "messages" in fields or not any(key in fields for key in _STATE_KEYS):
            return False
        return bool(_find_messages(record.value()))

    def read(self, file: InputFile) -> Iterator[RunBuilder]:
        """Yield a run for each thread. Of its checkpoints, the latest has all of its messages."""
        copies: Counter[str] = Counter()
        latest: dict[str, tuple[str, JsonRecord]] = {}
        for record in file.records(allow_cut=True):
            saved = record.value()
            if not isinstance(saved, dict) or not any(key in saved for key in _STATE_KEYS):
                raise record.error("this record has no state of a graph")
            if not _find_messages(saved):
                file.notify("states that have no messages were skipped")
            elif not (checkpoint := _find_address(saved, "checkpoint_id")):
                yield _read_state(record, saved, copies, file)
            else:
                thread = _find_address(saved, "thread_id") + _find_address(saved, "checkpoint_ns")
                if thread not in latest or checkpoint > latest[thread][0]:  # ids sort by time
                    latest[thread] = checkpoint, record
        for _, record in latest.values():
            yield _read_state(record, record.value(), copies, file)


def _find_messages(saved: Json) -> list[Json]:
    for key in _STATE_KEYS:
        state = as_dict(as_dict(saved).get(key))
        if messages := as_list(state.get("messages")) or (state and _find_messages(state)):
            return messages
    return []


def _find_address(saved: dict[str, Json], key: str) -> str:
    """Return one of the values that say where a state is kept, such as `thread_id`, or ""."""
    places = (saved, saved.get("checkpoint"), as_dict(saved.get("config")).get("configurable"))
    return next(filter(None, (as_text(as_dict(place).get(key)) for place in places)), "")


def _read_state(
    record: JsonRecord, saved: dict[str, Json], copies: Counter[str], file: InputFile
) -> RunBuilder:
    messages = _find_messages(saved)
    chat = {k: v for k, v in saved.items() if k in _KEPT_KEYS or not isinstance(v, (dict, list))}
    thread = _find_address(saved, "thread_id")
    chat.update(messages=messages, session_id=thread or saved.get("session_id"))
    errors = (as_dict(task).get("error") for task in as_list(saved.get("tasks")))
    if error := next(filter(None, errors), saved.get("status") == "error"):
        chat["error"] = chat.get("error") or error
    # A thread's id may be "1" in every run, and a prompt may be reused with its id. A reply's
    # id is new each time.
    plain = (unwrap_langchain(message) for message in messages if isinstance(message, dict))
    reply_id = next((message.get("id") for message in plain if message.get("type") == "ai"), None)
    case = [get_first(saved, "case_id", "task_id"), saved.get("trial")]
    run = read_chat(record, chat, copies, file, thread and reply_id and [thread, reply_id, case])
    is_unfinished = saved.get("next") or saved.get("status") in ("busy", "interrupted")
    if is_unfinished and not chat.get("error"):
        run.mark_incomplete("its graph had not finished", file)
    return run
