"""Holds each message of a conversation once, however many model calls send it again."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Final, NamedTuple

import msgspec

# A shorter input stays plain text. The summary tier holds that much whole.
MAX_PLAIN_CHARS: Final = 2048
_MIN_SLICE: Final = 4  # a shorter match is appended again, if a thread can grow
_MAX_SLICES: Final = 16  # a history with more slices becomes a thread of its own
_MAX_HASHES: Final = 200_000
_MAX_POOL_BYTES: Final = 256 * 2**20

_split: Final = msgspec.json.Decoder(list[msgspec.Raw]).decode


class ThreadSlice(NamedTuple):
    """A range of messages in a thread, which is an append-only list of JSON texts."""

    thread: list[str]
    start: int
    stop: int


class History:
    """The messages that one model call was sent, as slices of threads that other calls share."""

    __slots__ = ("added", "slices")

    def __init__(self, slices: Iterable[ThreadSlice], added: int = 0) -> None:
        self.slices = tuple(slices)
        self.added = added  # roughly, its bytes that no earlier history holds

    @classmethod
    def of(cls, messages: list[str]) -> History:
        """Return a history of these messages that shares them with no other."""
        return cls([ThreadSlice(messages, 0, len(messages))], sum(map(len, messages)))

    def messages(self) -> list[str]:
        """Return each message as JSON text."""
        return list(chain.from_iterable(thread[start:stop] for thread, start, stop in self.slices))

    def text(self) -> str:
        """Return all the messages as one JSON array."""
        return join_json_array(self.messages())

    def resent(self) -> int:
        """Estimate how many of the `added` bytes an earlier call must already have sent."""
        last_turn = 0
        for message in reversed(self.messages()):
            last_turn += len(message)
            if is_assistant_message(message):
                return max(self.added - last_turn, 0)
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, History) and self.messages() == other.messages()

    def __hash__(self) -> int:
        return hash(tuple(self.messages()))

    def __repr__(self) -> str:
        return f"History.of({self.messages()!r})"


class MessagePool:
    """Builds histories that share messages, even if a conversation is trimmed or edited.

    A journal file and a row group each have a pool of their own, so that no span depends on
    anything outside its own file or row group.
    """

    def __init__(self) -> None:
        self.size = 0  # about the bytes that its messages and threads take
        self.repeated = 0  # of those, the messages that it held before it was last emptied
        self._places: dict[str, tuple[list[str], int]] = {}
        self._earlier: set[int] = set()  # hashes of messages

    def share(self, messages: list[str]) -> History:
        """Return these messages as a few slices of the pool's threads."""
        slices: list[ThreadSlice] = []
        own: list[str] = []
        before, done = self.size, 0
        while done < len(messages):
            place = self._places.get(messages[done])
            length = _count_matching(*place, messages, done) if place else 0
            at_end = bool(slices) and slices[-1].stop == len(slices[-1].thread)
            if place and (length >= _MIN_SLICE or not at_end):
                thread, start = place
            else:
                thread = slices[-1].thread if at_end else own
                start, length = len(thread), 1
                self._append(thread, messages[done])
            done, stop = done + length, start + length
            if slices and slices[-1].thread is thread and slices[-1].stop == start:
                start = slices.pop().start
            slices.append(ThreadSlice(thread, start, stop))
        if len(slices) > _MAX_SLICES:
            slices = [ThreadSlice([], 0, len(messages))]
            for message in messages:
                self._append(slices[0].thread, message)
        return History(slices, self.size - before)

    def empty(self) -> None:
        """Empty the pool for the next file or row group."""
        if len(self._earlier) > _MAX_HASHES:
            self._earlier.clear()
        self._earlier.update(map(hash, self._places))
        self._places, self.size, self.repeated = {}, 0, 0

    def fills(self, size: int, limit: int) -> bool:
        """Return whether a file or row group of this size is full.

        Each one repeats the conversations that are under way, so it stays open until it holds as
        much new text. Otherwise a conversation over the limit would get one for every call.
        """
        return size - self.repeated >= max(limit, self.repeated) or size >= _MAX_POOL_BYTES

    def _append(self, thread: list[str], message: str) -> None:
        place = self._places.get(message)
        if place is None:
            self.size += len(message)
            self.repeated += len(message) * (hash(message) in self._earlier)
        else:
            message = place[0][place[1]]  # the one copy
        if place is None or place[0] is not thread:
            self._places[message] = thread, len(thread)
        thread.append(message)
        self.size += 8


def _count_matching(thread: list[str], start: int, messages: list[str], done: int) -> int:
    """Count the equal messages from these positions on, comparing whole blocks for speed."""
    length, step = 0, 1
    most = min(len(thread) - start, len(messages) - done)
    while step := min(step, most - length):
        ours, theirs = start + length, done + length
        if thread[ours : ours + step] == messages[theirs : theirs + step]:
            length, step = length + step, step * 8
        else:
            most, step = length + step - 1, step // 2
    return length


def is_assistant_message(message: str) -> bool:
    """Guess, without parsing it, whether a message is the model's own."""
    return '"assistant"' in message


def join_json_array(messages: Sequence[str]) -> str:
    """Return JSON texts as one JSON array."""
    return f"[{','.join(messages)}]"


def split_raw_json_array(json_text: str) -> list[msgspec.Raw]:
    """Return the items of a JSON array, not decoded; none if the text is anything else."""
    try:
        return _split(json_text)
    except (ValueError, RecursionError):
        return []


def split_json_array(json_text: str) -> list[str]:
    """Return the items of a JSON array as texts; none if the text is anything else."""
    return [str(item, "utf-8") for item in split_raw_json_array(json_text)]
