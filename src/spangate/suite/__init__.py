"""The suite: cases, what is known about tools, and the checks that decide acceptance."""

from spangate.suite.model import Suite, as_suite, convert_spec, load_spec
from spangate.suite.sections import (
    ArgsMatch,
    Budget,
    Case,
    Check,
    Expected,
    Fault,
    FaultKind,
    Judge,
    Match,
    Pattern,
    Price,
    Score,
    SimulatedUser,
    Stages,
    Tool,
)

__all__ = [
    "ArgsMatch",
    "Budget",
    "Case",
    "Check",
    "Expected",
    "Fault",
    "FaultKind",
    "Judge",
    "Match",
    "Pattern",
    "Price",
    "Score",
    "SimulatedUser",
    "Stages",
    "Suite",
    "Tool",
    "as_suite",
    "convert_spec",
    "load_spec",
]
