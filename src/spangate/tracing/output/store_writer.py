"""Writes spans to a store at a tier, counting failures instead of raising them."""

from __future__ import annotations

import logging
import os
import threading
from typing import Final, Literal, get_args
from weakref import WeakSet

from msgspec.structs import replace

from spangate.errors import InputError
from spangate.file_locks import BINARY
from spangate.files import StrPath
from spangate.redaction.truncation import MAX_FULL_TIER_CHARS, truncate_json
from spangate.store import Journal, Store, tiers
from spangate.store.journal_format import JournalEncoder
from spangate.tracing import loss_counter
from spangate.trajectory import Span

Tier = Literal["meta", "summary", "full"]

TRIAL_FILE_VARIABLE: Final = "SPANGATE_TRIAL_FILE"

_writers: Final[WeakSet[StoreWriter]] = WeakSet()


def validate_tier(option: str, tier: Tier, choices: tuple[str, ...] = get_args(Tier)) -> Tier:
    """Return the value of a tier option, or raise if it is not one of the choices."""
    if tier not in choices:
        raise InputError(f"{option} must be one of: {', '.join(choices)}")
    return tier


def seal_all() -> bool:
    """Seal every store's journal, and return whether all succeeded.

    That includes the stores of exporters, since span processors do not pass a flush on to them.
    """
    return False not in [writer.seal() for writer in list(_writers)]


def cut_for_export(span: Span, tier: Tier) -> Span:
    """Return what a tier keeps of a span, with its message history written out as text."""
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
    """Appends spans to this process's journal in a store."""

    def __init__(self, location: StrPath, tier: Tier = "full") -> None:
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
        """Store a redacted span, and return whether that worked."""
        try:
            (self._journal or self._open()).append(cut_for_store(span, self.tier))
        except Exception as error:
            loss_counter.count("spans not stored", error)
            return False
        return True

    def seal(self) -> bool:
        """Convert the journal to Parquet, and return whether that worked."""
        try:
            if self._journal is not None:
                self._journal.seal()
        except Exception as error:
            logging.getLogger("spangate").warning(
                "Spans are still in the store's journal, because it could not be sealed (%s).",
                type(error).__name__,
            )
            return False
        return True

    def close(self) -> None:
        """Seal the journal, waiting only briefly. Spans can still be added afterwards."""
        if self._journal is not None:
            self._journal.close()


class TrialFileWriter(StoreWriter):
    """Replaces the store inside one of the runner's trials, whatever store the agent asks for.

    All of the trial's processes append to one journal file, which the runner creates and stores.
    """

    def __init__(self, location: str, tier: Tier = "full") -> None:
        self.location, self.tier = location, tier
        self._writer = threading.local()  # each thread has its own encoder, as a process does

    def add(self, span: Span) -> bool:
        """Append a redacted span to the trial's file, and return whether that worked."""
        if getattr(self._writer, "pid", None) != os.getpid():
            self._writer.pid = os.getpid()
            self._writer.encoder = JournalEncoder(int.from_bytes(os.urandom(7), "big"))
        encoder = self._writer.encoder
        # Opened for each span, since an agent may close descriptors that it does not know.
        try:
            descriptor = os.open(self.location, os.O_WRONLY | os.O_APPEND | BINARY)
            try:
                os.write(descriptor, encoder.encode([cut_for_store(span, self.tier)]))
            finally:
                os.close(descriptor)
        except OSError as error:
            encoder.forget()
            loss_counter.count("spans not stored", error)
            return False
        return True

    def seal(self) -> bool:
        """Do nothing: the runner stores the file."""
        return True

    def close(self) -> None:
        """Do nothing: the file is not kept open."""
