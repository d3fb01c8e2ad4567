"""Keeps the judge's replies, a file each, where only their owner can read them."""

from __future__ import annotations

import logging
from hashlib import sha256
from pathlib import Path

import msgspec
from platformdirs import user_cache_path

from spangate.files import write_atomically
from spangate.scoring.judge.questions import PROMPT_VERSION, Question, Reply


class Cache:
    def __init__(self, model: str, url: str) -> None:
        self._folder = user_cache_path("spangate") / "judge"
        self._judge = (model, url, PROMPT_VERSION)
        self._warned = False

    def get(self, question: Question) -> Reply | None:
        try:
            return msgspec.json.decode(self._file(question).read_bytes(), type=Reply)
        except (OSError, ValueError, msgspec.DecodeError):
            return None

    def put(self, question: Question, reply: Reply) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(self._file(question), msgspec.json.encode(reply), private=True)
        except OSError as error:
            if not self._warned:
                self._warned = True
                logging.getLogger("spangate").warning("cannot cache the judge's replies: %s", error)

    def _file(self, question: Question) -> Path:
        key = msgspec.json.encode((self._judge, question.messages()))
        return self._folder / f"{sha256(key).hexdigest()}.json"
