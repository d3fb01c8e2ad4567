"""The key behind pseudonyms and digests."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Final

import msgspec


def get_redaction_key() -> str:
    """The key in use; hand it to other processes as SPANGATE_KEY."""
    return os.environ.get("SPANGATE_KEY", "").strip() or _users_key()


@cache
def _users_key() -> str:
    from platformdirs import user_config_path

    fresh = os.urandom(32).hex()
    try:
        file = user_config_path("spangate", appauthor=False) / "key"
        if not file.exists():
            _publish(file, fresh)
        if saved := file.read_text(encoding="utf-8-sig").strip():
            return saved
        problem = f"{file} is empty"
    except (OSError, RuntimeError, UnicodeError) as error:  # RuntimeError: there is no home
        problem = str(error)
    logging.getLogger("spangate").warning(
        "No saved redaction key (%s), so pseudonyms hold for this process and its children only. "
        "Set SPANGATE_KEY to keep them stable.",
        problem,
    )
    return os.environ.setdefault("SPANGATE_KEY", fresh) or fresh


def _publish(file: Path, key: str) -> None:
    """Link a finished draft into place: of racing processes one wins, and none reads half a key."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = file.with_name(f"key.{os.urandom(8).hex()}")
    try:
        draft.touch(mode=0o600, exist_ok=False)
        draft.write_text(key + "\n", encoding="utf-8")
        with suppress(FileExistsError):
            os.link(draft, file)
    finally:
        draft.unlink(missing_ok=True)


# MERGED Keyed hashes, and the one spelling of a JSON value that they are taken over.


def _number(text: str) -> float | int:
    number = float(text)
    return int(number) if number.is_integer() else number


_parse_numbers: Final = msgspec.json.Decoder(float_hook=_number).decode
_dump_sorted: Final = msgspec.json.Encoder(order="sorted").encode


def make_keyed_hash(key: str) -> Callable[[bytes], str]:
    # A prefixed key is enough: a hash cut this short cannot be extended.
    keyed = sha256(sha256(key.encode(errors="backslashreplace")).digest()).copy

    def sign(data: bytes) -> str:
        state = keyed()
        state.update(data)
        return state.hexdigest()[:16]

    return sign


def canonical(json_text: str) -> bytes:
    try:
        return _dump_sorted(_parse_numbers(json_text))
    except (ValueError, RecursionError):
        return json_text.encode(errors="replace")
