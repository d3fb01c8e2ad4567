"""The redaction key, and the keyed hash behind pseudonyms and digests."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Final, TypeAlias

import msgspec

from spangate.jsonutil import canonical_json
from spangate.text import lazy_regex

KeyedHash: TypeAlias = Callable[[bytes], str]

RECORDING_KEY_FILE: Final = "recording-key"  # of the model proxy's recordings

_OPTIONAL_ESCAPE: Final = lazy_regex(r"\\[u/]")


def get_redaction_key() -> str:
    """Return the key in use. Pass it to other processes as `SPANGATE_KEY`."""
    return os.environ.get("SPANGATE_KEY", "").strip() or _load_saved_key()


def make_keyed_hash(key: str) -> KeyedHash:
    """Return a function that hashes bytes under this key, to 16 hex digits."""
    # The key as a prefix is enough: a hash that is cut this short cannot be extended.
    copy_keyed_state = sha256(sha256(key.encode(errors="backslashreplace")).digest()).copy

    def keyed_hash(data: bytes) -> str:
        state = copy_keyed_state()
        state.update(data)
        return state.hexdigest()[:16]

    return keyed_hash


def canonicalize(json_text: str) -> bytes:
    """Return the bytes to hash for JSON text: the same for any key order, spacing or `2.0`."""
    is_string = json_text.startswith('"') and json_text.endswith('"')
    if is_string and not _OPTIONAL_ESCAPE.search(json_text):  # it has one spelling
        return json_text.encode(errors="replace")
    try:
        return canonical_json(_parse_with_whole_floats_as_ints(json_text))
    except (ValueError, RecursionError):
        return json_text.encode(errors="replace")


def _parse_float(text: str) -> float | int:
    number = float(text)
    return int(number) if number.is_integer() else number


_parse_with_whole_floats_as_ints: Final = msgspec.json.Decoder(float_hook=_parse_float).decode


@cache
def _load_saved_key() -> str:
    """Return the key in the user's config folder, which the first call creates."""
    try:
        return read_key_file(find_key_file("key"))
    except (OSError, RuntimeError, ValueError) as error:  # RuntimeError: there is no home
        problem = str(error)
    logging.getLogger("spangate").warning(
        "No saved redaction key (%s), so pseudonyms hold for this process and its children only. "
        "Set SPANGATE_KEY to keep them stable.",
        problem,
    )
    new_key = os.urandom(32).hex()
    return os.environ.setdefault("SPANGATE_KEY", new_key) or new_key


def find_key_file(name: str) -> Path:
    """Return where a key that is made on first use is kept."""
    from platformdirs import user_config_path

    return user_config_path("spangate", appauthor=False) / name


def read_key_file(file: Path) -> str:
    """Return the key in a file, which is first made with a random one if it is absent."""
    if not file.exists():
        _create_key_file(file, os.urandom(32).hex())
    if key := file.read_text(encoding="utf-8-sig").strip():
        return key
    raise ValueError(f"{file} is empty")


def _create_key_file(file: Path, key: str) -> None:
    """Link a finished file into place: of racing processes one wins, and none reads half a key."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = file.with_name(f"key.{os.urandom(8).hex()}")
    try:
        draft.touch(mode=0o600, exist_ok=False)
        draft.write_text(key + "\n", encoding="utf-8")
        with suppress(FileExistsError):
            os.link(draft, file)
    finally:
        draft.unlink(missing_ok=True)
