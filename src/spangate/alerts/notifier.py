"""Sends each alert once per episode, and records on disk what was sent.

An episode lasts from when an alert first fires until it has been quiet for a while.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Final

import msgspec
from platformdirs import user_state_path

from spangate.alerts.conditions import Alert, AlertPolicy
from spangate.alerts.webhooks import DeliveryError, Webhook
from spangate.alerts.window import SlidingWindow
from spangate.file_locks import hold_lock
from spangate.store import Store, is_store
from spangate.store.filesystem import LocalFolder

# These are multiples of the alert window.
_QUIET_WINDOWS: Final = 0.25  # an episode ends after this long without firing
_UNCHECKED_WINDOWS: Final = 2  # after this long without a check, other runs start a new episode
_REFRESH_WINDOWS: Final = 1 / 60  # how often the time of an ongoing episode is saved


class _Episode(msgspec.Struct):
    alert: Alert
    last_fired: float = msgspec.field(name="seen")


class _State(msgspec.Struct):
    """The content of a state file. The keys are stored, so they must not change."""

    episodes: list[_Episode] = []
    unsent: list[Alert] = msgspec.field(default_factory=list, name="untold")


class Notifier:
    """Tracks the episodes of one webhook, or of the log if `webhook` is None.

    Processes that share `folder` send nothing twice.
    """

    def __init__(self, folder: Path, webhook: Webhook | None, policy: AlertPolicy) -> None:
        self._folder, self._window_s = LocalFolder(folder), policy.window_s
        self._name = f"alerts-{webhook.id if webhook else 'log'}"
        self._saved = b""  # what the file holds, so that an unchanged state is not written again
        self._unsaved: _State | None = None  # a state that could not be written

    def notify(self, firing: Sequence[Alert], now: float, send: Callable[[Alert], None]) -> None:
        """Send the alerts that start an episode.

        If `send` raises, the next call tries that alert again, even if it has stopped firing.
        """
        self._folder.root.mkdir(parents=True, exist_ok=True)
        with hold_lock(self._folder.root / f"{self._name}.lock"):
            state = self._unsaved or self._load()
            self._update_episodes(state, firing, now)
            try:
                self._save(state)
            finally:  # alerts go out even when the disk is full
                self._send_unsent(state, send)

    def _update_episodes(self, state: _State, firing: Sequence[Alert], now: float) -> None:
        previous = {episode.alert.key: episode for episode in state.episodes}
        state.episodes = []
        for alert in firing:
            episode = previous.pop(alert.key, None)
            if episode is None or self._has_expired(episode, alert, now):
                state.unsent.append(alert)
                episode = _Episode(alert, now)
            elif now - episode.last_fired >= self._window_s * _REFRESH_WINDOWS:
                episode = _Episode(alert, now)
            state.episodes.append(episode)
        quiet_s = self._window_s * _QUIET_WINDOWS
        state.episodes += [each for each in previous.values() if now - each.last_fired < quiet_s]

    def _has_expired(self, episode: _Episode, alert: Alert, now: float) -> bool:
        """Return whether nobody has checked for so long that this alert is about other runs."""
        is_stale = abs(now - episode.last_fired) > self._window_s * _UNCHECKED_WINDOWS
        return is_stale and set(alert.run_ids).isdisjoint(episode.alert.run_ids)

    def _send_unsent(self, state: _State, send: Callable[[Alert], None]) -> None:
        while state.unsent:
            alert = state.unsent.pop(0)
            try:
                send(alert)
            except BaseException:
                state.unsent.append(alert)  # at the end, so that it cannot block the others forever
                raise
            finally:
                self._save(state)

    def _load(self) -> _State:
        try:
            self._saved = self._folder.read(f"{self._name}.json")
            return msgspec.json.decode(self._saved, type=_State)
        except (FileNotFoundError, msgspec.DecodeError):  # better to send twice than never
            self._saved = msgspec.json.encode(_State())
            return _State()

    def _save(self, state: _State) -> None:
        self._unsaved = state
        if (content := msgspec.json.encode(state)) != self._saved:
            self._folder.write(f"{self._name}.json", content, private=True)
            self._saved = content
        self._unsaved = None


def notify_webhooks(
    alerts: Sequence[Alert],
    webhooks: Sequence[Webhook],
    sources: Sequence[str],
    window: SlidingWindow,
) -> None:
    """Post the new alerts of `spangate alerts`. Its next run retries what was not delivered."""
    folder = _find_state_folder(sources)
    for webhook in webhooks:
        notifier = Notifier(folder, webhook, window.policy)
        try:
            notifier.notify(alerts, window.now_ns / 1e9, webhook.send_with_retries)
        except DeliveryError as error:
            logging.getLogger("spangate").warning("%s; the next run tries again", error)


def _find_state_folder(sources: Sequence[str]) -> Path:
    if len(sources) == 1 and is_store(sources[0]):
        return Store(sources[0]).folder.work_dir  # shared with a server of that store
    paths = repr(sorted(map(os.path.realpath, sources))).encode()
    return user_state_path("spangate") / "alerts" / sha256(paths).hexdigest()[:16]
