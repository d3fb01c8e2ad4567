"""Where spans go inside one of the runner's trials, whatever store the agent asks for."""

from __future__ import annotations

import os
import threading
from typing import Final

from spangate.store import records
from spangate.store.locks import BINARY
from spangate.tracing import losses
from spangate.tracing.storing import StoreWriter, Tier, to_store
from spangate.trajectory import Span

VARIABLE: Final = "SPANGATE_TRIAL_FILE"


class TrialFile(StoreWriter):
    """A journal that all of a trial's processes append to. The runner makes it and stores it."""

    def __init__(self, location: str, tier: Tier = "full") -> None:
        self.location, self.tier = location, tier
        self._writer = threading.local()  # threads write as processes do: each on its own

    def add(self, span: Span) -> bool:
        if getattr(self._writer, "pid", None) != os.getpid():
            self._writer.pid = os.getpid()
            self._writer.encoder = records.Encoder(int.from_bytes(os.urandom(7), "big"))
        encoder = self._writer.encoder
        # Opened for each span, since an agent may close descriptors that it does not know.
        try:
            descriptor = os.open(self.location, os.O_WRONLY | os.O_APPEND | BINARY)
            try:
                os.write(descriptor, encoder.encode([to_store(span, self.tier)]))
            finally:
                os.close(descriptor)
        except OSError as fault:
            encoder.forget()
            losses.count("spans not stored", fault)
            return False
        return True

    def seal(self) -> bool:
        return True

    def close(self) -> None:
        pass
