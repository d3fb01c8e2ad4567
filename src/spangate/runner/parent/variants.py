"""The variants of `run --vary`: each combination of values, with the label that its runs get."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from math import prod
from typing import Final, NamedTuple

from spangate.errors import InputError
from spangate.jsonutil import Json, as_text, digest_json
from spangate.redaction import get_default_redactor
from spangate.stored_names import LABELS, USUAL_LABELS
from spangate.varied_label import format_varied

MAX_VARIANTS: Final = 50  # with more, no difference could survive the correction
MAX_LABEL_CHARS: Final = 64  # labels are never pruned, so a whole prompt must not become one

_NAME: Final = r"\w[\w.-]*"
_RUNNER_LABELS: Final = frozenset(LABELS) - {*USUAL_LABELS, "commit"}


class Variant(NamedTuple):
    """One value for each name."""

    params: dict[str, Json]
    label: str  # `varied`, which is empty without --vary


def parse_vary(options: Iterable[str]) -> dict[str, list[Json]]:
    """Return the values in options such as `model=a,b`. One with a comma goes in double quotes."""
    vary: dict[str, list[Json]] = {}
    for option in options:
        name, _, text = (part.strip() for part in option.partition("="))
        try:
            values = next(
                csv.reader([re.sub('" +,', '",', text)], skipinitialspace=True, strict=True)
            )
        except csv.Error:  # a stray quote, or a line break outside quotes
            values = []
        if not values or not all(values := [value.strip() for value in values]):
            remedy = 'Write it as NAME=a,b,c or, with a comma in a value, as NAME="a, b",c'
            raise InputError(f"cannot read the values of --vary {name}", remedy=remedy)
        vary.setdefault(name, []).extend(values)
    return vary


def list_variants(vary: Mapping[str, Sequence[Json]]) -> list[Variant]:
    """Return every combination of the values, or raise if their runs could not be told apart."""
    if (count := prod(map(len, vary.values()))) > MAX_VARIANTS:
        raise InputError(f"--vary gives {count:,} variants, and the limit is {MAX_VARIANTS}")
    for name, values in vary.items():
        _check_values(name, values)
    combinations = (dict(zip(vary, chosen, strict=True)) for chosen in product(*vary.values()))
    return [
        Variant(params, format_varied({name: _label(name, params[name]) for name in vary}))
        for params in combinations
    ]


def _check_values(name: str, values: Sequence[Json]) -> None:
    if not re.fullmatch(_NAME, name):
        remedy = "Use letters, digits, dots, hyphens and underscores"
        raise InputError(f"`{name}` cannot be a name of --vary", remedy=remedy)
    if name in _RUNNER_LABELS:
        remedy = "Give --vary another name"
        raise InputError(f"the runner sets the label `{name}` itself", remedy=remedy)
    if not values:
        raise InputError(f"--vary {name} has no value")
    ((label, times),) = Counter(_label(name, value) for value in values).most_common(1)
    if times > 1:
        raise InputError(f"--vary repeats {name}={label}", remedy="For more trials, raise --trials")


def _label(name: str, value: Json) -> str:
    # Redacted with its name, which may show it to be a secret, and before it is cut.
    text = get_default_redactor().text(f"{name}={as_text(value)}").removeprefix(f"{name}=") or '""'
    return text if len(text) <= MAX_LABEL_CHARS else f"{text[:32]}…{digest_json(text, 3)}"
