"""What one trial takes from another: replies of the agent's model, and turns of a simulated user.

Only `--proxy` imports this module.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

from spangate.errors import InputError
from spangate.jsonutil import dump
from spangate.proxy.recordings import RecordedTurn, Recording, RecordingKey
from spangate.proxy.replay import KeptReplies
from spangate.proxy.sharing import SharedReplies
from spangate.runner.parent.user_model import TakeTurn, UserTurn
from spangate.runner.protocol import Pairing
from spangate.scoring.sharing_report import SharingReport
from spangate.trajectory import Span


class TrialSharing:
    """Notes what a trial can share, and hands it what the one that it is paired with had."""

    def __init__(self, pairing: Pairing | None, key: RecordingKey, folder: str) -> None:
        self.is_baseline = bool(pairing and pairing.is_baseline)
        self.is_taking = bool(pairing and not pairing.is_baseline)
        self.turns: list[RecordedTurn] = []  # of this trial's user
        self._key, self._folder = key, folder
        self._paired: Recording | None = None
        if pairing and pairing.recording:
            with suppress(InputError):  # the key has changed before a --resume
                self._paired = key.decrypt(pairing.recording, "")
        self.replies: SharedReplies | None = None
        self.kept: KeptReplies | None = None
        if pairing and self._paired and pairing.kept_replies is not None:
            self.kept = KeptReplies(self._paired, pairing.kept_replies, folder)
        elif pairing:
            self.replies = SharedReplies(self._paired, folder, keeps_pace=pairing.keeps_pace)
        self._paired_turns = self._paired.user_turns if self._paired else []
        self._shared_turns = 0

    def take_turn(
        self, ask: TakeTurn, persona: str, history: Sequence[Mapping[str, str]], calls: list[Span]
    ) -> UserTurn:
        """Return the paired user's turn while the conversation is the same, or `ask` for one."""
        text = dump(history).replace(dump(self._folder)[1:-1], "\0")
        request, number = self._key.sign(text.encode()), len(self.turns)
        is_live = self._shared_turns < number or (self.kept and self.kept.is_live)
        paired = [] if is_live else self._paired_turns[number : number + 1]
        if not (self._paired and paired and paired[0].request == request):
            turn = ask(persona, history, calls)
            usage = calls[-1].input_tokens, calls[-1].output_tokens, calls[-1].cost_usd
            self.turns.append(RecordedTurn(request, turn.message, turn.done, *usage))
            return turn
        self.turns.append(shared := paired[0])
        self._shared_turns += 1
        call = Span("", "", kind="model", cost_usd=shared.cost_usd)
        call.input_tokens, call.output_tokens = shared.input_tokens, shared.output_tokens
        calls.append(call)
        message = shared.message and shared.message.replace(self._paired.folder, self._folder)
        return UserTurn(message, shared.done)

    def build_report(self, *, saw_all_calls: bool) -> SharingReport:
        """Return what the trial took. Calls that the proxy missed may differ."""
        has_same_turns = len(self.turns) == self._shared_turns == len(self._paired_turns)
        has_same_calls = saw_all_calls and bool(self.replies and self.replies.has_same_requests)
        return SharingReport(
            same_requests=has_same_calls and has_same_turns,
            user_turns=self._shared_turns,
            user_cost_usd=sum(turn.cost_usd or 0 for turn in self.turns[: self._shared_turns]),
        )
