"""Detectors for the exact values of the secret variables in this process's environment."""

from __future__ import annotations

import os
from typing import Final

import re2

from spangate.redaction.detectors.base import Detector
from spangate.redaction.detectors.by_name.name_classifier import classify_name
from spangate.redaction.detectors.value_heuristics import is_placeholder
from spangate.redaction.encodings import WHOLE_TEXT_ENCODINGS, DecodedText
from spangate.text import lazy_regex

_SECRET_VARIABLE: Final = lazy_regex(
    r"SECRET|PASSW|CREDENTIAL|API_?KEY|(?:^|_)(?:TOKEN|KEY|PASS|PAT)(?:_|$)|_PWD$|_AUTH$"
)
_DESCRIPTIVE_VARIABLE: Final = lazy_regex(  # `TOKEN_FILE`
    r"PUBLIC|^GIT_CONFIG_KEY|_(?:FILE|PATH|DIR|URL|URI|ENDPOINT|HOST|NAME|ID|TYPE|MODE|REGION|MODEL"
    r"|LIMIT|LENGTH|TTL|TIMEOUT|EXPIRY|HEADER|PREFIX|BACKEND|PROVIDER|STORE|HELPER|VERSION)$"
)
_PATH: Final = lazy_regex(r"(?:~|\.{1,2})?(?:/[a-z0-9_.-]+)+/?|/(?:Users|home)/.*|[A-Za-z]:\\.*")
_URL_WITH_PASSWORD: Final = lazy_regex(r"[\w+]{1,32}://[^\s/:]*:(?P<password>[^\s/]+)@")
_ESCAPED_IN_JSON: Final = lazy_regex(r'[\x00-\x1f"\\]')


def read_environment_secrets() -> frozenset[str]:
    """Return the values of secret-looking variables, and the passwords in those that hold URLs."""
    values = set()
    for name in os.environ:
        value = os.environ.get(name, "")  # another thread may have removed it
        if "@" in value and (url := _URL_WITH_PASSWORD.match(value)):
            values.add(url["password"])
        elif _is_secret_variable(name.upper()) and not _PATH.fullmatch(value):
            values.add(value.strip())
    return frozenset(
        value for value in values if _is_long_enough(value) and not is_placeholder(value)
    )


def make_exact_detector(secret: str) -> Detector:
    """Return a detector for one exact value, as it is written and as the scanner decodes it."""
    decoded = secret.encode(errors="replace")
    for encoding in WHOLE_TEXT_ENCODINGS:
        decoded = DecodedText(decoded, encoding).text
    pattern = "|".join(map(_escape, {secret, decoded.decode(errors="replace")}))
    longest_part = max(_ESCAPED_IN_JSON.split(secret), key=len)
    # After a backslash, the first letter may have been decoded as part of an escape.
    trigger = longest_part[1:65] if "\\" in secret else longest_part[:64]
    return Detector("secret", f"({pattern})", trigger=_escape(trigger))


def _is_secret_variable(name: str) -> bool:
    if not _SECRET_VARIABLE.search(name) or _DESCRIPTIVE_VARIABLE.search(name):
        return False
    return not name.endswith(("_KEY", "_TOKEN")) or classify_name(name) is not None  # CACHE_KEY


def _is_long_enough(value: str) -> bool:
    """Reject a password such as `postgres`, which would take the ordinary word with it."""
    is_word = value.isalpha() and (value.islower() or value.istitle())
    return len(value) >= (12 if is_word else 8 if value.isdigit() else 6)


def _escape(text: str) -> str:
    escaped: bytes = re2.escape(text.encode(errors="replace"))
    return escaped.decode()
