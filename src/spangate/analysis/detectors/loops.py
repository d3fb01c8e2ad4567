"""Finds work that was done again for nothing: loops, repeated calls and replans with no effect."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Final, TypeAlias

from msgspec import Struct

from spangate.analysis.calls.tool_config import is_read_only, may_edit_files, may_write
from spangate.analysis.detectors.outcome_phrases import shows_failure, shows_rejection
from spangate.jsonutil import Json, as_text, iter_scalars
from spangate.stored_names import REPLAN
from spangate.text import lazy_regex
from spangate.trajectory import Step

# Scores how similar a later text is to an earlier one, from 0 to 1.
Similarity: TypeAlias = Callable[[str, str], float]

MIN_REPEATS: Final = 3
SIMILARITY_THRESHOLD: Final = 0.8  # for outputs whose inputs are similar too
STRICT_SIMILARITY_THRESHOLD: Final = 0.93  # for outputs whose inputs differ
MIN_INFORMATIVE_CHARS: Final = 40  # a shorter result, such as "[]", is the same for any call
MAX_ACKNOWLEDGMENT_CHARS: Final = 11
MAX_COMPARED_CHARS: Final = 2000

# What differs between two attempts although there was no progress.
_NOISE: Final = lazy_regex(
    r"\d{4}-\d\d-\d\d[t ]\d\d:[\d:.]+z?|\b\d\d:\d\d:\d\d\b|\b[0-9a-f]{8}-[0-9a-f-]{27}\b"
    r"|\b(?:attempt|retry|try|round|iteration)\W{0,3}\d+|第\s*\w{1,3}?\s*[次轮遍]"
    r"|\b\d+(?:\.\d+)?\s?(?:ms|s|seconds)\b|\b(?:req|request|trace)[ _-]?(?:id\W{0,3})?\w*\d\w*"
)
_NUMBER: Final = lazy_regex(r"\d+|(?<=第)[一二三四五六七八九十百]+")


class Loop(Struct, frozen=True):
    """The steps in which one node or tool kept giving nearly the same output."""

    steps: Sequence[Step]


def find_loops(steps: Sequence[Step], similarity: Similarity | None = None) -> list[Loop]:
    """Return the loops among nodes or tool calls, by their wording and by `similarity`, if given.

    Repeats need not be adjacent, so the cycle A, B, A, B, A, B is a loop of A and one of B.
    """
    names = [step.name for step in steps]
    if len(names) - len(set(names)) < MIN_REPEATS - 1:
        return []
    frequent = {name for name, times in Counter(names).items() if times >= MIN_REPEATS}
    chains: list[list[Step]] = []
    open_chains: dict[object, list[Step]] = {}  # the latest by name, and by name and input
    writes: set[tuple[str, str | None]] = set()
    for step in steps:
        request = (step.name, step.input_digest)
        may_have_worked = step.kind == "tool" and step.ok is not False
        if may_have_worked and request not in writes and _has_written(step):
            writes.add(request)
            open_chains.clear()  # the world has changed, so to look again is not a repeat
        if step.name not in frequent:
            continue
        candidates = (chain for key in (request, step.name) if (chain := open_chains.get(key)))
        chain = next((each for each in candidates if _is_repeat(each[-1], step, similarity)), None)
        if chain is None:
            _clear_if_polling(open_chains.get(request), step)
            chains.append(chain := [])
        chain.append(step)
        open_chains[request] = open_chains[step.name] = chain
    return [Loop(chain) for chain in chains if len(chain) >= MIN_REPEATS]


def find_repeated_calls(steps: Sequence[Step]) -> list[Step]:
    """Return the calls that had already succeeded with this result, with no change in between."""
    seen: set[tuple[str, str | None, str | None]] = set()
    last_change = None  # the latest call that may have changed something
    repeats = []
    for step in steps:
        if step.kind == "user":  # who may have changed something too
            seen.clear()
        if step.coding_tool and not step.ok and not is_read_only(step):
            seen.clear()  # a command may change things and fail afterwards
        if step.kind != "tool" or not step.ok or step.input_digest is None:
            continue
        action = (step.name, step.input_digest, step.output_digest)
        if action in seen or (action == last_change and step.writes):
            repeats.append(step)
        elif not is_read_only(step):
            seen.clear()
            last_change = action
        seen.add(action)
    return repeats


def find_idle_replans(steps: Sequence[Step]) -> list[Step]:
    """Return the replans after which, up to the next, the agent only repeated earlier calls."""
    if REPLAN not in [step.name for step in steps]:
        return []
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


def compare_wording(one: str, other: str) -> float:
    """Return Dice's coefficient over character n-grams, which needs no word boundaries."""
    size = 2 if max(len(one), len(other)) <= 200 else 5  # long texts share nearly all pairs
    left, right = ({t[at : at + size] for at in range(len(t) - size + 1)} for t in (one, other))
    return 2 * len(left & right) / (len(left) + len(right)) if left and right else 0.0


def _has_written(call: Step) -> bool:
    if call.coding_tool is None:
        return call.ok is True and may_write(call)
    return call.writes or may_edit_files(call)


def _clear_if_polling(chain: list[Step] | None, step: Step) -> None:
    """If the same call at last gives something new, the agent was waiting and not stuck."""
    if chain and step.kind == "tool" and step.ok and chain[-1].ok and step.input_digest:
        chain.clear()


def _is_repeat(earlier: Step, step: Step, similarity: Similarity | None) -> bool:
    same_input = step.input_digest is not None and step.input_digest == earlier.input_digest
    if step.kind == "tool" and False in (step.ok, earlier.ok):
        return same_input and (step.ok, step.error_code) == (earlier.ok, earlier.error_code)
    if step.kind == "tool" and not same_input:
        # Different actions may well get the same acknowledgment.
        if (
            step.coding_tool
            or not is_read_only(step)
            or len(step.output_json or "") < MIN_INFORMATIVE_CHARS
        ):
            return False
        if step.output_digest == earlier.output_digest:
            return True
        return similarity is not None and _is_reworded_query(earlier, step, similarity)
    if step.output_digest is not None and step.output_digest == earlier.output_digest:
        return same_input or not _is_acknowledgment(earlier, step)
    if step.output_json is None or earlier.output_json is None:
        return False
    one, other = (_denoise(each.output) for each in (earlier, step))
    if _NUMBER.findall(one) != _NUMBER.findall(other):
        return False  # a page number, a count or a percentage has moved
    if one == other or step.kind == "tool":
        return one == other
    one, other = one[:MAX_COMPARED_CHARS], other[:MAX_COMPARED_CHARS]
    if _is_similar(compare_wording, one, other, earlier, step):
        return True
    # To an embedding, "it failed" and "it worked" mean much the same.
    if similarity is None or _read_failure_flags(one) != _read_failure_flags(other):
        return False
    return _is_similar(similarity, one, other, earlier, step)


def _is_acknowledgment(earlier: Step, step: Step) -> bool:
    """Return whether a step only confirms other work, as `save: ok` does after each page."""
    is_brief = 0 < len(step.output_json or "") <= MAX_ACKNOWLEDGMENT_CHARS
    follows_other_work = step.number > earlier.number + 1
    return is_brief and follows_other_work and not any(_read_failure_flags(as_text(step.output)))


def _is_similar(similarity: Similarity, one: str, other: str, earlier: Step, step: Step) -> bool:
    """Compare two outputs. Between the two thresholds, the steps' inputs decide."""
    score = similarity(one, other)
    if not SIMILARITY_THRESHOLD <= score < STRICT_SIMILARITY_THRESHOLD:
        return score >= STRICT_SIMILARITY_THRESHOLD
    before, now = (_denoise(each.input)[:MAX_COMPARED_CHARS] for each in (earlier, step))
    return before == now or similarity(before, now) >= SIMILARITY_THRESHOLD


def _is_reworded_query(earlier: Step, step: Step, similarity: Similarity) -> bool:
    """Return whether the step asked the same in other words, and got nearly the same result."""
    results = [_denoise(each.output) for each in (earlier, step)]
    queries = [
        " ".join(map(_denoise, iter_scalars(each.input)))[:MAX_COMPARED_CHARS]
        for each in (earlier, step)
    ]
    if any(_NUMBER.findall(one) != _NUMBER.findall(other) for one, other in (results, queries)):
        return False
    one, other = (result.replace(q, "") for result, q in zip(results, queries, strict=True))
    return (
        len(other) >= MIN_INFORMATIVE_CHARS
        and compare_wording(one, other) >= STRICT_SIMILARITY_THRESHOLD
        and similarity(*queries) >= SIMILARITY_THRESHOLD
    )


def _denoise(value: Json) -> str:
    return _NOISE.sub("", as_text(value).lower())


def _read_failure_flags(text: str) -> tuple[bool, bool]:
    return shows_failure(text), shows_rejection(text)
