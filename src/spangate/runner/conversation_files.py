"""Carries the agent's messages out of a trial, and the user's replies into it.

Each side appends lines to one file and follows the other. Unlike a socket, that works in the
sandbox, on every system and under a path of any length.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Final

import msgspec
from msgspec import Struct

from spangate.runner.protocol import TrialFolder

_POLL_INTERVAL_S: Final = 0.005


class Utterance(Struct, frozen=True, omit_defaults=True):
    """A message of the agent's, or the user's reply to it."""

    id: str  # the same for both, as several threads or processes may ask at once
    text: str | None = None  # None if the user is done
    error: str | None = None  # why the user's model gave no reply


def send_message(folder: TrialFolder, text: str) -> Utterance:
    """Give the runner a message for the user, and wait for the reply."""
    message = Utterance(os.urandom(8).hex(), text)
    with folder.replies.open("rb") as file:
        append_utterance(folder.messages, message)
        replies = follow_utterances(file, threading.Event())
        return next(reply for reply in replies if reply.id == message.id)


def append_utterance(file: Path, utterance: Utterance) -> None:
    """Add a line to one of the two files."""
    with file.open("ab", buffering=0) as opened:
        opened.write(msgspec.json.encode(utterance) + b"\n")


def follow_utterances(file: BinaryIO, stop: threading.Event) -> Iterator[Utterance]:
    """Yield each line of a growing file once it is whole, until told to stop."""
    line = b""
    while not stop.is_set():
        line += file.readline()
        if not line.endswith(b"\n"):
            stop.wait(_POLL_INTERVAL_S)
            continue
        with suppress(ValueError, msgspec.DecodeError):  # an agent can write anything to its file
            yield msgspec.json.decode(line, type=Utterance)
        line = b""
