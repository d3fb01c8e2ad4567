"""Writes spans to a store at a tier, counting failures instead of raising them."""

from __future__ import annotations

import logging
import os
import threading
from typing import Final, Literal
from weakref import WeakSet

from msgspec.structs import replace

from spangate.errors import InputError
from spangate.file_locks import BINARY
from spangate.redaction.truncation import MAX_FULL_TIER_CHARS, truncate_json
from spangate.store import Journal, Store, tiers
from spangate.store import journal_format as records
from spangate.tracing import losses
from spangate.trajectory import Span

Tier = Literal["meta", "summary", "full"]

_writers: Final[WeakSet[StoreWriter]] = WeakSet()


def seal_all() -> bool:
    """Exporters' stores too: span processors do not pass a flush on to their exporters."""
    return False not in [writer.seal() for writer in list(_writers)]


def cut_for_export(span: Span, tier: Tier) -> Span:
    """Return what a tier keeps of a span, with its input as text, as it is sent elsewhere."""
    if tier != "full":
        return tiers.split_tiers(span)[0] if tier == "summary" else tiers.keep_meta(span)
    if span.history is None:
        return span
    text = span.history.text()
    if len(text) > MAX_FULL_TIER_CHARS:
        return replace(
            span, input_json=truncate_json(text, MAX_FULL_TIER_CHARS), input_cut=True, history=None
        )
    return replace(span, input_json=text, history=None)


def cut_for_store(span: Span, tier: Tier) -> Span:
    """Return what a store keeps of a span at a tier. Its history stays as it is."""
    return span if tier == "full" else cut_for_export(span, tier)


class StoreWriter:
    def __init__(self, location: str | os.PathLike[str], tier: Tier = "full") -> None:
        name = os.fspath(location)
        self.location = name if "://" in name else os.path.realpath(os.path.expanduser(name))  # noqa: PTH111
        self.tier = tier
        self._journal: Journal | None = None
        _writers.add(self)
        try:
            self._open()
        except (OSError, InputError) as error:  # each span tries again
            logging.getLogger("spangate").warning("Cannot open the store: %s", error)

    def _open(self) -> Journal:
        self._journal = Store(self.location, create=True).journal()
        return self._journal

    def add(self, span: Span) -> bool:
        try:
            (self._journal or self._open()).append(cut_for_store(span, self.tier))
        except Exception as fault:
            losses.count("spans not stored", fault)
            return False
        return True

    def seal(self) -> bool:
        try:
            if self._journal is not None:
                self._journal.seal()
        except Exception as fault:
            logging.getLogger("spangate").warning(
                "Spans wait in the store's journal, as they could not be sealed (%s).",
                type(fault).__name__,
            )
            return False
        return True

    def close(self) -> None:
        """Seal what a short wait allows. Spans can still be added."""
        if self._journal is not None:
            self._journal.close()


# MERGED Where spans go inside one of the runner's trials, whatever store the agent asks for.


TRIAL_FILE_VARIABLE: Final = "SPANGATE_TRIAL_FILE"


class TrialFileWriter(StoreWriter):
    """A journal that all of a trial's processes append to. The runner makes it and stores it."""

    def __init__(self, location: str, tier: Tier = "full") -> None:
        self.location, self.tier = location, tier
        self._writer = threading.local()  # threads write as processes do: each on its own

    def add(self, span: Span) -> bool:
        if getattr(self._writer, "pid", None) != os.getpid():
            self._writer.pid = os.getpid()
            self._writer.encoder = records.JournalEncoder(int.from_bytes(os.urandom(7), "big"))
        encoder = self._writer.encoder
        # Opened for each span, since an agent may close descriptors that it does not know.
        try:
            descriptor = os.open(self.location, os.O_WRONLY | os.O_APPEND | BINARY)
            try:
                os.write(descriptor, encoder.encode([cut_for_store(span, self.tier)]))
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
