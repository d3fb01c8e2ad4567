"""Pairs each of the candidate's trials with the baseline's of the same case and number."""

from __future__ import annotations

from functools import cached_property

from msgspec.structs import replace

from spangate.gating.adaptive import TrialRequest
from spangate.runner.protocol import Pairing
from spangate.store import Store
from spangate.store.recording_files import list_recording_files
from spangate.trajectory import Run


class TrialPairs:
    """Holds what each of the baseline's trials has to share, until the candidate's has run."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._offers: dict[TrialRequest, tuple[str, Pairing]] = {}  # with the baseline's run id

    def record(self, request: TrialRequest, run: Run, offer: Pairing | None) -> None:
        """Take note of a finished trial. `offer` is None if it ran before a `--resume`."""
        if request.side == "candidate":
            self._offers.pop(request, None)
            return
        timed_out = run.spans[0].error_code == "TIMEOUT"
        offer = replace(offer or Pairing(), keeps_pace=timed_out)
        self._offers[request.partner] = run.run_id, offer

    def find_pairing(self, request: TrialRequest, *, has_time_limit: bool) -> Pairing:
        """Return what a trial is to be given. A candidate's without a baseline gets nothing."""
        if request.side == "baseline":
            return Pairing(is_baseline=True)
        run_id, offer = self._offers.get(request, ("", Pairing()))
        if run_id and offer.recording is None and (file := self._stored_files.get(run_id)):
            offer = replace(offer, recording=self._store.folder.read(file))
        return replace(offer, keeps_pace=offer.keeps_pace or has_time_limit)

    @cached_property
    def _stored_files(self) -> dict[str, str]:
        return list_recording_files(self._store.folder)
