"""The secrets that this process holds in its environment."""

from __future__ import annotations

import os
from typing import Final

from spangate.redaction.detectors.by_name.sensitive_names import classify_name
from spangate.redaction.detectors.value_heuristics import is_placeholder
from spangate.text import lazy_regex

_SECRET_NAME: Final = lazy_regex(
    r"SECRET|PASSW|CREDENTIAL|API_?KEY|(?:^|_)(?:TOKEN|KEY|PASS|PAT)(?:_|$)|_PWD$|_AUTH$"
)
_ABOUT_A_SECRET: Final = lazy_regex(
    r"PUBLIC|^GIT_CONFIG_KEY|_(?:FILE|PATH|DIR|URL|URI|ENDPOINT|HOST|NAME|ID|TYPE|MODE|REGION|MODEL"
    r"|LIMIT|LENGTH|TTL|TIMEOUT|EXPIRY|HEADER|PREFIX|BACKEND|PROVIDER|STORE|HELPER|VERSION)$"
)
_PATH: Final = lazy_regex(r"(?:~|\.{1,2})?(?:/[a-z0-9_.-]+)+/?|/(?:Users|home)/.*|[A-Za-z]:\\.*")
_URL_PASSWORD: Final = lazy_regex(r"[\w+]{1,32}://[^\s/:]*:([^\s/]+)@")


def environment_secrets() -> frozenset[str]:
    values = set()
    for name, value in os.environ.copy().items():
        if "@" in value and (url := _URL_PASSWORD.match(value)):
            values.add(url[1])
        elif _is_secret_name(name.upper()) and not _PATH.fullmatch(value):
            values.add(value.strip())
    return frozenset(filter(_is_distinctive, values))


def _is_secret_name(name: str) -> bool:
    if not _SECRET_NAME.search(name) or _ABOUT_A_SECRET.search(name):
        return False
    return not name.endswith(("_KEY", "_TOKEN")) or classify_name(name) is not None


def _is_distinctive(value: str) -> bool:
    """A password such as `postgres` cannot be told from the word, which has to stay."""
    is_word = value.isalpha() and (value.islower() or value.istitle())
    shortest = 12 if is_word else 8 if value.isdigit() else 6
    return len(value) >= shortest and not is_placeholder(value)
