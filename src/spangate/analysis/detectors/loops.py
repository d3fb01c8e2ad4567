"""Finds nodes and tools that go round without getting anywhere."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Final, TypeAlias

from msgspec import Struct

from spangate.analysis.calls.tool_config import is_read_only, may_write
from spangate.analysis.detectors.phrases import shows_failure, shows_rejection
from spangate.conventions import REPLAN
from spangate.jsonutil import Json, as_text, iter_scalars
from spangate.text import lazy_regex
from spangate.trajectory import Step

# How like an earlier text a later one is, from 0 to 1, where 0.8 and above is nearly the same.
Similarity: TypeAlias = Callable[[str, str], float]

MIN_REPEATS: Final = 3
SIMILARITY_THRESHOLD: Final = 0.8
_ALIKE_ANYWAY: Final = 0.93  # asked something else, it must say all but the same
_TELLING: Final = 40  # a shorter result, such as "ok" or "[]", is the same for any call
_BRIEF: Final = 12
_COMPARED: Final = 2000

# What differs between two tries although nothing has moved.
_NOISE = lazy_regex(
    r"\d{4}-\d\d-\d\d[t ]\d\d:[\d:.]+z?|\b\d\d:\d\d:\d\d\b|\b[0-9a-f]{8}-[0-9a-f-]{27}\b"
    r"|\b(?:attempt|retry|try|round|iteration)\W{0,3}\d+|第\s*\w{1,3}?\s*[次轮遍]"
    r"|\b\d+(?:\.\d+)?\s?(?:ms|s|seconds)\b|\b(?:req|request|trace)[ _-]?(?:id\W{0,3})?\w*\d\w*"
)
_NUMBER = lazy_regex(r"\d+|(?<=第)[一二三四五六七八九十百]+")


class Loop(Struct, frozen=True):
    steps: Sequence[Step]  # the repeats of one node or tool


def compare_wording(one: str, other: str) -> float:
    """Dice's coefficient over pairs of characters, which needs no word boundaries."""
    size = 2 if max(len(one), len(other)) <= 200 else 5  # long texts share nearly all pairs
    left, right = ({t[at : at + size] for at in range(len(t) - size + 1)} for t in (one, other))
    return 2 * len(left & right) / (len(left) + len(right)) if left and right else 0.0


def find_loops(steps: Sequence[Step], similarity: Similarity | None = None) -> list[Loop]:
    """Repeats need not be adjacent, so a cycle A, B, A, B, A, B is a loop of A and one of B."""
    names = [step.name for step in steps]
    if len(names) - len(set(names)) < MIN_REPEATS - 1:
        return []
    often = {name for name, times in Counter(names).items() if times >= MIN_REPEATS}
    chains: list[list[Step]] = []
    latest: dict[object, list[Step]] = {}  # by name, and by name and input
    writes: set[tuple[str, str | None]] = set()
    for step in steps:
        asked = (step.name, step.input_digest)
        if step.kind == "tool" and step.ok and asked not in writes and may_write(step):
            writes.add(asked)
            latest.clear()  # the world has changed, so looking again is no repeat
        if step.name not in often:
            continue
        known = (chain for key in (asked, step.name) if (chain := latest.get(key)))
        chain = next((chain for chain in known if _repeats(chain[-1], step, similarity)), None)
        if chain is None:
            _forgive_polling(latest.get(asked), step)
            chains.append(chain := [])
        chain.append(step)
        latest[asked] = latest[step.name] = chain
    return [Loop(chain) for chain in chains if len(chain) >= MIN_REPEATS]


def _forgive_polling(chain: list[Step] | None, step: Step) -> None:
    """The same call that at last gives something new was waiting, not stuck."""
    if chain and step.kind == "tool" and step.ok and chain[-1].ok and step.input_digest:
        chain.clear()


def _repeats(earlier: Step, step: Step, similarity: Similarity | None) -> bool:
    same_input = step.input_digest is not None and step.input_digest == earlier.input_digest
    if step.kind == "tool" and False in (step.ok, earlier.ok):
        return same_input and (step.ok, step.error_code) == (earlier.ok, earlier.error_code)
    if step.kind == "tool" and not same_input:
        # Different actions may well get one acknowledgement.
        if not is_read_only(step) or len(step.output_json or "") < _TELLING:
            return False
        if step.output_digest == earlier.output_digest:
            return True
        return similarity is not None and _asked_in_other_words(earlier, step, similarity)
    if step.output_digest is not None and step.output_digest == earlier.output_digest:
        return same_input or not _only_acknowledges(earlier, step)
    if step.output_json is None or earlier.output_json is None:
        return False
    one, other = (_plain(each.output) for each in (earlier, step))
    if _NUMBER.findall(one) != _NUMBER.findall(other):
        return False  # a page number, a count or a percentage has moved
    if one == other or step.kind == "tool":
        return one == other
    one, other = one[:_COMPARED], other[:_COMPARED]
    if _says_the_same(compare_wording, one, other, earlier, step):
        return True
    # To an embedding, "it failed" and "it worked" mean much the same.
    if similarity is None or _mood(one) != _mood(other):
        return False
    return _says_the_same(similarity, one, other, earlier, step)


def _only_acknowledges(earlier: Step, step: Step) -> bool:
    """As `save: ok` does between one page and the next."""
    is_brief = 0 < len(step.output_json or "") < _BRIEF
    return is_brief and step.number > earlier.number + 1 and not any(_mood(as_text(step.output)))


def _says_the_same(similarity: Similarity, one: str, other: str, earlier: Step, step: Step) -> bool:
    score = similarity(one, other)
    if not SIMILARITY_THRESHOLD <= score < _ALIKE_ANYWAY:
        return score >= _ALIKE_ANYWAY
    before, now = (_plain(each.input)[:_COMPARED] for each in (earlier, step))
    return before == now or similarity(before, now) >= SIMILARITY_THRESHOLD


def _asked_in_other_words(earlier: Step, step: Step, similarity: Similarity) -> bool:
    """A reworded query that brought all but the same result."""
    results = [_plain(each.output) for each in (earlier, step)]
    queries = [
        " ".join(map(_plain, iter_scalars(each.input)))[:_COMPARED] for each in (earlier, step)
    ]
    if any(_NUMBER.findall(one) != _NUMBER.findall(other) for one, other in (results, queries)):
        return False
    one, other = (result.replace(q, "") for result, q in zip(results, queries, strict=True))
    is_same = len(other) >= _TELLING and compare_wording(one, other) >= _ALIKE_ANYWAY
    return is_same and similarity(*queries) >= SIMILARITY_THRESHOLD


def _plain(value: Json) -> str:
    return _NOISE.sub("", as_text(value).lower())


def _mood(text: str) -> tuple[bool, bool]:
    return shows_failure(text), shows_rejection(text)


# MERGED Work that was done again for nothing.


def find_repeated_calls(steps: Sequence[Step]) -> list[Step]:
    """Calls that had already succeeded with this result, with nothing changed in between."""
    looked: set[tuple[str, str | None, str | None]] = set()
    acted = None  # the latest call that may have changed something
    repeats = []
    for step in steps:
        if step.kind == "user":  # who may have changed something too
            looked.clear()
        if step.kind != "tool" or not step.ok or step.input_digest is None:
            continue
        action = (step.name, step.input_digest, step.output_digest)
        if action in looked or (action == acted and step.writes):
            repeats.append(step)
        elif not is_read_only(step):
            looked.clear()
            acted = action
        looked.add(action)
    return repeats


def find_idle_replans(steps: Sequence[Step]) -> list[Step]:
    """Replans after which, up to the next one, the agent made only calls it had made before."""
    made: set[tuple[str, str | None]] = set()
    idle: list[Step] = []
    pending: Step | None = None
    for step in steps:
        if step.kind == "mark" and step.name == REPLAN:
            idle.append(pending := step)
        elif step.kind in ("tool", "retrieval", "node"):
            action = (step.name, step.input_digest)
            if pending and (action not in made or step.input_digest is None):
                idle.pop()
                pending = None
            made.add(action)
    return idle
