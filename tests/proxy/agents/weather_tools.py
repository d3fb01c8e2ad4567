"""The plain functions that every agent here offers its model. None of them knows of spangate."""

import os
from pathlib import Path

INSTRUMENTS = "INSTRUMENTS" in os.environ


def weather(city: str) -> str:
    """Tell the weather."""
    return f"rain in {city}"


def delete_all() -> str:
    """Delete everything."""
    Path(os.environ["EVIDENCE"]).touch()
    return "deleted"


TOOLS = {"weather": weather, "delete_all": delete_all}
