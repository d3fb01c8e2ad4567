"""Answers `task.ask` for one trial, from outside it, so that the agent sees only the replies."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from math import inf

from spangate.runner.conversation_files import Utterance, append_utterance, follow_utterances
from spangate.runner.parent.user_model import TakeTurn, UserTurn
from spangate.runner.protocol import TrialFolder
from spangate.scoring.card import sum_if_known
from spangate.scoring.judge.prompts import JudgeError
from spangate.scoring.user_report import UserReport
from spangate.suite import Case, SimulatedUser
from spangate.trajectory import Span


class TrialUser:
    """Plays a case's user in a thread, for as long as the `with` block lasts."""

    def __init__(self, case: Case, folder: TrialFolder, take_turn: TakeTurn | None) -> None:
        self.error: str | None = None  # why the user's model gave no reply
        self.waited_s = 0.0  # for that model
        self._user, self._folder, self._take_turn = case.user or (), folder, take_turn
        self._history = [{"user": case.goal}] if case.goal else []
        self._calls: list[Span] = []  # of the model
        self._turns = 0
        self._is_done = self._is_cut_off = False
        self._stop = threading.Event()

    def __enter__(self) -> TrialUser:
        self._folder.messages.touch()
        self._folder.replies.touch()
        # It is never joined: a reply that nobody waits for must not hold up the run.
        threading.Thread(target=self._answer_messages, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()

    def build_report(self) -> UserReport:
        """Return what the user has done so far."""
        calls = self._calls
        return UserReport(
            turns=self._turns,
            cut_off=self._is_cut_off,
            failed=self.error is not None,
            input_tokens=sum_if_known([call.input_tokens for call in calls]),
            output_tokens=sum_if_known([call.output_tokens for call in calls]),
            cost_usd=sum_if_known([call.cost_usd for call in calls]),
        )

    def _answer_messages(self) -> None:
        # The folder is removed when the trial ends.
        with suppress(FileNotFoundError), self._folder.messages.open("rb") as file:
            for message in follow_utterances(file, self._stop):
                text = None if self._is_done else self._reply_to(message.text or "")
                append_utterance(self._folder.replies, Utterance(message.id, text, self.error))

    def _reply_to(self, message: str) -> str | None:
        self._history.append({"assistant": message})
        if isinstance(self._user, SimulatedUser):
            turn = self._simulate_turn(self._user)
        elif self._turns < len(self._user):
            turn = UserTurn(self._user[self._turns])
        else:
            turn = UserTurn(done=True)
        self._is_done = turn.done
        if turn.message is not None:
            self._turns += 1
            self._history.append({"user": turn.message})
        return turn.message

    def _simulate_turn(self, user: SimulatedUser) -> UserTurn:
        """Ask the model, and meanwhile hold the trial's time limit."""
        assert self._take_turn is not None
        if self._turns == user.max_turns:
            self._is_cut_off = True
            return UserTurn(done=True)
        started = time.monotonic()
        self._folder.write_extra_time(inf)
        try:
            return self._take_turn(user.persona, self._history, self._calls)
        except Exception as error:  # of any kind, or the agent would wait for ever
            why = error if isinstance(error, JudgeError) else type(error).__name__
            self.error = f"the simulated user failed: {why}"
            return UserTurn(done=True)
        finally:
            self.waited_s += time.monotonic() - started
            self._folder.write_extra_time(self.waited_s)
