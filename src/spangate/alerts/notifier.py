"""Tells each episode of an alert once, and remembers that on disk."""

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

# In windows.
_CALM: Final = 0.25  # without firing, after which an episode is over
_UNWATCHED: Final = 2  # without a look, after which other runs make a new episode
_SAVE_EVERY: Final = 1 / 60


class _Episode(msgspec.Struct):
    alert: Alert
    seen: float


class _State(msgspec.Struct):
    episodes: list[_Episode] = []
    untold: list[Alert] = []


class Notifier:
    """One listener's. Processes that share the folder tell nothing twice."""

    def __init__(self, folder: Path, listener: Webhook | None, policy: AlertPolicy) -> None:
        self._folder, self._window_s = LocalFolder(folder), policy.window_s
        self._name = f"alerts-{listener.name if listener else 'log'}"
        self._saved = b""
        self._unsaved: _State | None = None

    def tell(self, firing: Sequence[Alert], now: float, send: Callable[[Alert], None]) -> None:
        """Send what is new. If `send` raises, the alert waits for the next call, even if over."""
        self._folder.root.mkdir(parents=True, exist_ok=True)
        with hold_lock(self._folder.root / f"{self._name}.lock"):
            state = self._unsaved or self._load()
            self._update(state, firing, now)
            try:
                self._save(state)
            finally:  # a full disk is no reason for silence
                self._send_untold(state, send)

    def _send_untold(self, state: _State, send: Callable[[Alert], None]) -> None:
        while state.untold:
            alert = state.untold.pop(0)
            try:
                send(alert)
            except BaseException:
                state.untold.append(alert)  # last, so that it cannot hold up the others for good
                raise
            finally:
                self._save(state)

    def _update(self, state: _State, firing: Sequence[Alert], now: float) -> None:
        known = {episode.alert.subject: episode for episode in state.episodes}
        state.episodes = []
        for alert in firing:
            episode = known.pop(alert.subject, None)
            if episode is None or self._has_lapsed(episode, alert, now):
                state.untold.append(alert)
                episode = _Episode(alert, now)
            elif now - episode.seen >= self._window_s * _SAVE_EVERY:
                episode = _Episode(alert, now)
            state.episodes.append(episode)
        state.episodes += [e for e in known.values() if now - e.seen < self._window_s * _CALM]

    def _has_lapsed(self, episode: _Episode, alert: Alert, now: float) -> bool:
        unwatched = abs(now - episode.seen) > self._window_s * _UNWATCHED
        return unwatched and set(alert.run_ids).isdisjoint(episode.alert.run_ids)

    def _load(self) -> _State:
        try:
            self._saved = self._folder.read(f"{self._name}.json")
            return msgspec.json.decode(self._saved, type=_State)
        except (FileNotFoundError, msgspec.DecodeError):  # better twice than never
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
    watch: SlidingWindow,
) -> None:
    """For a command that is run again and again. What is not delivered waits for its next run."""
    if len(sources) == 1 and is_store(sources[0]):
        folder = Store(sources[0]).folder.workspace  # where a server of that store looks too
    else:
        places = repr(sorted(map(os.path.realpath, sources))).encode()
        folder = user_state_path("spangate") / "alerts" / sha256(places).hexdigest()[:16]
    for webhook in webhooks:
        try:
            Notifier(folder, webhook, watch.policy).tell(alerts, watch.now_ns / 1e9, webhook.insist)
        except DeliveryError as error:
            logging.getLogger("spangate").warning("%s; the next run tries again", error)
