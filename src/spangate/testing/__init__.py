"""Test an agent's runs: the `spangate_runs` fixture for pytest, and `capture` for anything else."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spangate.testing.captured_runs import Captured, capture

__all__ = ["Captured", "capture"]


def __getattr__(name: str) -> Any:
    # On demand: pytest imports this package in every project where spangate is installed.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.captured_runs"), name)
