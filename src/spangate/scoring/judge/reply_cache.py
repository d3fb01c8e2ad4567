"""Keeps the judge's replies on this machine, so that runs in files are paid for once too."""

from __future__ import annotations

import logging
import re
from _thread import LockType
from hashlib import sha256
from pathlib import Path
from threading import Lock
from typing import Final
from weakref import WeakValueDictionary

import msgspec
from platformdirs import user_cache_path

from spangate.files import write_atomically
from spangate.scoring.judge.prompts import PROMPT_VERSION, JudgePrompt, JudgeReply

# The runner's folder for one trial. Records that differ in nothing else get one answer.
_TRIAL_FOLDER: Final = re.compile(r"spangate-\w{8}[/\\]+[0-9a-f]{16}")


class ReplyCache:
    """Keeps each reply in a file of the user's cache folder, which only they can read."""

    def __init__(self, model: str, url: str) -> None:
        self._folder = user_cache_path("spangate") / "judge"
        self._judge_key = (model, url, PROMPT_VERSION)
        self._has_warned = False
        self._locks, self._locking = WeakValueDictionary[Path, LockType](), Lock()

    def lock(self, prompt: JudgePrompt) -> LockType:
        """Return the lock to hold while asking, so that an equal prompt waits for the reply."""
        file = self._find_file(prompt)
        with self._locking:
            return self._locks.setdefault(file, Lock())

    def get(self, prompt: JudgePrompt) -> JudgeReply | None:
        """Return the reply to this prompt, or None if there is none."""
        try:
            return msgspec.json.decode(self._find_file(prompt).read_bytes(), type=JudgeReply)
        except (OSError, ValueError, msgspec.DecodeError):
            return None

    def put(self, prompt: JudgePrompt, reply: JudgeReply) -> None:
        """Keep a reply. A cache that cannot be written costs one warning."""
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(self._find_file(prompt), msgspec.json.encode(reply), private=True)
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                logging.getLogger("spangate").warning("cannot cache the judge's replies: %s", error)

    def _find_file(self, prompt: JudgePrompt) -> Path:
        prompt = msgspec.structs.replace(prompt, data=_TRIAL_FOLDER.sub("", prompt.data))
        key = msgspec.json.encode((self._judge_key, prompt.build_messages()))
        return self._folder / f"{sha256(key).hexdigest()}.json"
