"""The task that an agent is called with."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spangate.suite import Budget


@dataclass(frozen=True, kw_only=True)
class Task:
    """One attempt at one case. The agent returns its answer, or calls `finish`."""

    id: str
    goal: str = ""
    input: Any = None  # the case's
    params: Mapping[str, Any] = field(default_factory=dict)  # from --vary
    trial: int = 1
    seed: int = 0
    workspace: Path = field(default_factory=Path.cwd)  # also the working directory
    tools: tuple[str, ...] | None = None  # None where the case lists none
    budget: Budget = field(default_factory=Budget)
    on_finish: Callable[..., None] | None = field(default=None, repr=False)
    on_ask: Callable[[str], str | None] | None = field(default=None, repr=False)

    def ask(self, text: str) -> str | None:
        """Say something to the user. Return the reply, or None if the user is done or absent."""
        return None if self.on_ask is None else self.on_ask(text)

    async def ask_async(self, text: str) -> str | None:
        """Do as `ask` does, while the event loop goes on."""
        import asyncio

        return await asyncio.to_thread(self.ask, text)

    def finish(self, answer: Any = None, *, success: bool | None = None) -> None:
        """Record the answer, and claim success or give up. The claim is never evidence."""
        if self.on_finish is not None:
            self.on_finish(answer, success=success)
