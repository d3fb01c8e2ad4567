"""Freezes the date and time that an agent sees. Its spans and its timeouts keep real time."""

from __future__ import annotations

import sys
import time
from importlib import import_module

import time_machine


def freeze(timestamp: float) -> None:
    for name in ("opentelemetry.sdk.trace", "opentelemetry.sdk.util"):
        import_module(name)
    time_machine.travel(timestamp, tick=False).start()
    for name, module in list(sys.modules.items()):
        traces = name.startswith(("spangate.tracing.", "opentelemetry."))
        if traces and vars(module).get("time_ns") is time.time_ns:
            vars(module)["time_ns"] = time_machine.escape_hatch.time.time_ns
