"""Detects memory recall, reflection, conflict correction and code execution: a card's `has_*`."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Final

from spangate.analysis.detectors.outcome_phrases import Phrases
from spangate.jsonutil import as_text
from spangate.trajectory import Run

_CONFLICT: Final = r"(?:conflict|contradict|discrepanc|disagree|inconsistenc)\w*"
_CONFLICT_MENTION: Final = Phrases(rf"\b{_CONFLICT}|冲突|矛盾")

# For each mechanism: a pattern for the name of a step, and phrases for the text of a step log.
_SIGNS: Final = {
    "memory_recall": (
        r"recall|remember|(?<!save )(?<!store )(?<!write )memor(y|ies)|记忆|回忆",
        Phrases(
            r"(?:^|\bi |[.:,=\]] ?)recall(?:ed|ing)\b(?! (?:0|no|nothing)\b)"
            r"|\brecall(?:ed|ing) (?!0|no )(?:\w+ ){0,3}(?:memor|earlier|previous|prior|past)"
            r"|\b(?:from|in) (?:long-term )?memory\b|\bmemory (?:hit|recall)"
            r"|记忆命中|命中记忆|召回.{0,8}记忆|从记忆|历史记忆|旧记忆|回忆起"
        ),
    ),
    "reflection": (
        r"reflect|critique|反思",
        Phrases(r"\b(?:self-?)?reflect(?:ion(?! of)|ing|ed on)\b|\bself-critique\b|反思|复盘"),
    ),
    "conflict_correction": (
        r"(resolve|correct|fix)\w* conflict|conflict (resol|correct|fix)|reconcil|冲突修正",
        Phrases(
            r"\b(?:resolv|correct|reconcil|fix)\w* (?:\w+ ){0,3}"
            rf"{_CONFLICT}|\b{_CONFLICT}"
            r"[^.\n]{0,80}?(?<!not )(?<!not be )(?<!n't be )(?<!un)"
            r"(?:resol(?:ved|ution)|correct(?:ed|ion|ing)|reconciled|fixed)"
            r"|(?:冲突|矛盾)[^。\n]{0,40}?(?<![未不没需])(?:修正|纠正|更正|解决)"
            r"|(?:修正|纠正|更正|解决).{0,8}(?:冲突|矛盾)"
        ),
    ),
    "code_execution": (
        r"(run|exec\w*) (code|python|script)|(code|python) (exec|run|interp|repl)|sandbox"
        r"|^(python|bash|shell|interpreter)$|代码执行|执行代码",
        Phrases(
            r"\b(?:ran|executed|executing|running) (?:\w+ ){0,2}(?:code|script)\b"
            r"|\bcode (?:execution|interpreter|output)\b"
            r"|(?:执行|运行)了?[ a-z]{0,10}(?:代码|脚本)|代码(?:执行|运行|计算)"
        ),
    ),
}


def detect_mechanisms(run: Run) -> dict[str, bool | None]:
    """Return for each mechanism whether the run shows it; None if lost text may have shown it."""
    found: set[str] = set()
    if_not_found = False if run.path_known else None
    for step in run.steps:
        if step.kind != "model" and (named := _match_name(step.name)):
            if "conflict_correction" in named and _CONFLICT_MENTION.is_denied(as_text(step.output)):
                named -= {"conflict_correction"}  # it ran, and had nothing to correct
            found |= named
        if step.kind == "node":
            text = as_text(step.output)
            found |= {name for name, (_, phrases) in _SIGNS.items() if phrases.is_affirmed(text)}
            if step.output_cut or step.output_pruned:
                if_not_found = None
    return {name: name in found or if_not_found for name in _SIGNS}


@lru_cache(maxsize=4096)
def _match_name(name: str) -> frozenset[str]:
    words = re.sub(r"[_.\-]|(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return frozenset(sign for sign, (pattern, _) in _SIGNS.items() if re.search(pattern, words))
