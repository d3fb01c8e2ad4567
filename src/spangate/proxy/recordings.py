"""The replies that a trial got, and their encryption. They are exact, so they are not redacted."""

from __future__ import annotations

import hmac
import os
import zlib
from contextlib import suppress
from functools import cache
from typing import Final

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from msgspec import Struct

from spangate.errors import InputError
from spangate.jsonutil import canonical_json, dump
from spangate.proxy.http_messages import ProxyRequest
from spangate.redaction.keyed_hashing import RECORDING_KEY_FILE, find_key_file, read_key_file
from spangate.store.layout import UPGRADE_REMEDY
from spangate.stored_names import RECORDING_KEY_VARIABLE

MAX_RECORDING_BYTES: Final = 256 * 2**20  # of one trial's replies; later ones are not kept

_MAGIC: Final = b"spangate recording 1\n"
_KEY_ID_BYTES: Final = 8
_NONCE_BYTES: Final = 12
# Fields of a request that say who asks, and often differ in every run.
_CALLER_FIELDS: Final = ("metadata", "user", "prompt_cache_key", "safety_identifier")


class SharingKey(Struct, frozen=True, omit_defaults=True):
    """What decides whether the baseline's reply can answer a request of the candidate's."""

    request: str = ""  # a stricter digest than replay's; "" if it must always reach the provider
    needs_same_folder: bool = False
    is_error: bool = False
    start_s: float = 0  # on the monotonic clock
    duration_s: float = 0


class RecordedReply(Struct, frozen=True, omit_defaults=True):
    """One reply. Later releases must be able to read it."""

    request: str  # its keyed digest
    status: int
    content_type: str
    body: bytes
    encoding: str = ""  # only a compression that the proxy cannot undo is kept
    is_cut: bool = False  # the connection broke after this much
    span_id: str | None = None  # of its model call; None for any other request
    sharing: SharingKey | None = None  # in a trial of a pair


class RecordedTurn(Struct, frozen=True):
    """One turn of a simulated user."""

    request: str  # the keyed digest of the conversation before it
    message: str | None
    done: bool
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None


class Recording(Struct, frozen=True):
    """The replies of one trial, in the order of their requests."""

    folder: str  # the trial's own, which its replies may name and the next trial's differs from
    replies: list[RecordedReply]
    user_turns: list[RecordedTurn] = []

    @property
    def model_replies(self) -> list[RecordedReply]:
        """The replies to its model calls."""
        return [reply for reply in self.replies if reply.span_id]


class RecordingKey:
    """Encrypts recordings with AES-GCM, and makes the digests of requests."""

    def __init__(self, secret: str) -> None:
        # Stretched, since a user may have typed it.
        stretcher = Scrypt(salt=_MAGIC, length=64 + _KEY_ID_BYTES, n=2**14, r=8, p=1)
        keys = stretcher.derive(secret.encode(errors="backslashreplace"))
        self._cipher_key, self._digest_key, self._header = (
            keys[:32],
            keys[32:64],
            _MAGIC + keys[64:],
        )

    def digest(self, request: ProxyRequest, folder: str) -> str:
        """Return what is equal for equal requests, the path of the trial's folder aside."""
        body = request.body
        with suppress(ValueError, RecursionError):
            fields = msgspec.json.decode(request.decode_body(), type=dict[str, object])
            body = canonical_json({k: v for k, v in fields.items() if k not in _CALLER_FIELDS})
        query = request.query_without_key
        target = dump([request.method, request.provider, request.path.removeprefix("/v1"), query])
        body = body.replace(dump(folder)[1:-1].encode(), b"\0") if folder else body
        return self.sign(target.encode() + body)

    def sign(self, content: bytes) -> str:
        """Return the keyed digest of some bytes."""
        return hmac.digest(self._digest_key, content, "sha256").hex()[:32]

    def encrypt(self, recording: Recording) -> bytes:
        """Return the content of a recording's file."""
        nonce, plain = os.urandom(_NONCE_BYTES), zlib.compress(msgspec.msgpack.encode(recording))
        return self._header + nonce + AESGCM(self._cipher_key).encrypt(nonce, plain, self._header)

    def decrypt(self, content: bytes, file: str) -> Recording:
        """Return the recording in a file's content. Raise `InputError` if it cannot be read."""
        header, rest = content[: len(self._header)], content[len(self._header) :]
        if header.startswith(_MAGIC[:-2]) and len(rest) > _NONCE_BYTES:
            if not header.startswith(_MAGIC):
                raise InputError("is of a newer format", file=file, remedy=UPGRADE_REMEDY)
            if header != self._header:
                raise InputError(
                    "this recording was encrypted with another key",
                    file=file,
                    remedy=f"Set {RECORDING_KEY_VARIABLE} to the key that it was made with",
                )
            with suppress(InvalidTag):
                nonce, sealed = rest[:_NONCE_BYTES], rest[_NONCE_BYTES:]
                plain = AESGCM(self._cipher_key).decrypt(nonce, sealed, header)
                return msgspec.msgpack.decode(zlib.decompress(plain), type=Recording)
        raise InputError("this recording is damaged", file=file, remedy="Record the case again")


def load_recording_key() -> RecordingKey:
    """Return the key in SPANGATE_RECORDING_KEY or else the saved one, which it makes if need be."""
    secret = os.environ.get(RECORDING_KEY_VARIABLE, "").strip()
    try:
        return _stretch(secret or read_key_file(find_key_file(RECORDING_KEY_FILE)))
    except (OSError, RuntimeError, ValueError) as error:  # RuntimeError: there is no home
        raise InputError(
            f"the key for recordings cannot be kept: {error}",
            remedy=f"Set {RECORDING_KEY_VARIABLE}, or add --no-record",
        ) from None


_stretch: Final = cache(RecordingKey)
