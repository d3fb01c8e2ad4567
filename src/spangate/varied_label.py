"""The label `varied`, which holds the values of `run --vary`: "model=a, style=brief".

It is never pruned, and each of its names is read as a label too.
"""

from __future__ import annotations

from collections.abc import Mapping


def format_varied(values: Mapping[str, str]) -> str:
    """Return the label for a value of each name."""
    escapes = str.maketrans({"%": "%25", ",": "%2C"})
    return ", ".join(f"{name}={value.translate(escapes)}" for name, value in values.items())


def parse_varied(label: str) -> dict[str, str]:
    """Return the value of each name in a label."""
    pairs = (pair.partition("=") for pair in label.split(", "))
    return {name: text.replace("%2C", ",").replace("%25", "%") for name, _, text in pairs if text}
