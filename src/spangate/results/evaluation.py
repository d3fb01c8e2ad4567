"""The main job: from sources or runs to cards and their summary."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import Any, Final, TypeAlias, cast

from spangate.analysis.detectors.embedding_similarity import DEFAULT_MODEL, EmbeddingSimilarity
from spangate.errors import InputError
from spangate.parallel import ProcessPool
from spangate.results import dispatch as spreading
from spangate.results.dimensions import newest_version, sliced
from spangate.results.summary import Summary, Tally, summarize, tally_of
from spangate.rules import Rule
from spangate.scoring.card import Card
from spangate.scoring.grader import Graded, Grader
from spangate.scoring.judge import Judge, JudgeReport
from spangate.scoring.settling import Filed, Settlement, filed
from spangate.sources.runs import Partition, partitions, pieces_of
from spangate.sources.source_set import SourceSet
from spangate.suite import Suite
from spangate.text import pluralize
from spangate.trajectory import Run

SCHEMA: Final = 1
_NAMES_SHOWN: Final = 3

File: TypeAlias = str | PathLike[str]


@dataclass(frozen=True)
class Evaluation:
    runs: Sequence[Card] = field(repr=False)  # a list or, if they are many, a `Deck`
    suite: Suite = field(default_factory=Suite, repr=False)
    by: Sequence[str] = ()
    judge: JudgeReport | None = field(default=None, repr=False)
    embedder: str | None = None  # the model that compared meanings for loops

    @cached_property
    def summary(self) -> Summary:
        return self.tally.summary()

    @cached_property
    def tally(self) -> Tally:
        return tally_of(self.runs)

    @cached_property
    def slices(self) -> dict[str, dict[str, Summary]]:
        """For each dimension of `by`, a summary for each of its values.

        Without `by`, several versions of an agent are shown apart.
        """
        return {
            name: {value: summarize(cards) for value, cards in sliced(self.runs, name).items()}
            for name in self.by or (["version"] if len(self.tally.versions) > 1 else [])
        }

    @cached_property
    def newest_pass_rate(self) -> float | None:
        """An earlier version's passes must not carry a later one over a minimum."""
        if len(self.tally.versions) > 1:
            return summarize(newest_version(self.runs)).pass_rate
        return self.summary.pass_rate

    @cached_property
    def notes(self) -> list[str]:
        """Where the suite and the runs do not meet, so that less was checked than it seems."""
        unmatched = self._unmatched() if self.suite.cases else ()
        return [*self.suite_notes, *unmatched, *self._about_trials()]

    @cached_property
    def suite_notes(self) -> list[str]:
        """Where the given suite may not be what was meant."""
        if not (regraded := self.tally.regraded):
            return self.forbidden_notes
        return [
            f"{pluralize(regraded, 'run')} got another suite than the one that `spangate run` stored, "
            "so verdicts may differ from then. Leave --suite out to grade by that one.",
            *self.forbidden_notes,
        ]

    def _about_trials(self) -> Iterable[str]:
        for reason, trials in self.tally.errors.most_common():
            yield f"Errored, and counted as not passed ({trials:,}): {reason}."
        for label, values in self.tally.mixed.items():
            yield (
                f"Runs with a different {label} are pooled as trials of one case "
                f"({_some(sorted(values))}). Use --by {label} to see each agent alone."
            )

    @cached_property
    def forbidden_notes(self) -> list[str]:
        return self.suite.forbidden_notes(
            [*card.calls_by_tool, *(word for f in card.findings for word in f.message.split())]
            for card in self.runs
        )

    def _unmatched(self) -> Iterable[str]:
        listed, strays = self.suite.by_id, 0
        idle, names = dict.fromkeys(listed), dict[str, None]()
        for card in self.runs:
            if card.case_id in listed:
                idle.pop(card.case_id, None)
                continue
            strays += 1
            if len(names) <= _NAMES_SHOWN:
                names[card.case_id or card.run_id] = None
        if idle:
            yield f"Cases without a run ({len(idle)}): {_some(idle)}."
        if strays:
            yield f"Runs of no listed case, graded by `defaults` ({strays}): {_some(names)}."

    def document(self) -> dict[str, Any]:
        """What `eval --output json` prints; `msgspec.to_builtins` makes it plain."""
        return {**self.head(), "runs": list(self.runs)}

    def head(self) -> dict[str, Any]:
        """The document without its cards."""
        slices = {"by": self.slices} if self.slices else {}
        return {
            "schema": SCHEMA,
            "summary": self.summary,
            **slices,
            "judge": self.judge,
            "embedder": self.embedder,
            "notes": self.notes,
        }


def evaluate(
    *sources: File | Run | SourceSet | Iterable[File | Run],
    suite: Suite | File | None = None,
    by: str | Sequence[str] = (),
    rules: Sequence[Rule] = (),
    judge: Judge | str | None = None,
    semantic: bool | File = False,
    jobs: int | ProcessPool | None = None,
    ray: str | None = None,
    progress: Callable[[int], None] | None = None,
) -> Evaluation:
    """Grade the runs in stores, files, folders and globs, or runs that `load` gave.

    `judge` names a model that decides what rules cannot. `semantic` finds reworded loops too,
    with the default embedding model or with the one that it names. Large sources are graded by
    up to `jobs` processes, by default one for each core, or on the Ray cluster at `ray`.
    """
    suite = suite if isinstance(suite, Suite) else Suite() if suite is None else Suite.load(suite)
    by = [by] if isinstance(by, str) else list(by)
    embedder = (
        EmbeddingSimilarity(DEFAULT_MODEL if semantic is True else str(semantic))
        if semantic
        else None
    )
    grader = Grader(suite, rules, by, embedder, for_judge=judge is not None)
    hearing = None
    if judge is not None:
        from spangate.scoring.judge.judge_runner import JudgeRunner

        hearing = JudgeRunner(Judge(judge) if isinstance(judge, str) else judge)
    settlement = Settlement()
    with ExitStack() as cleanup:
        workers = (
            jobs if isinstance(jobs, ProcessPool) else cleanup.enter_context(ProcessPool(jobs))
        )
        stream = cleanup.enter_context(closing(_graded(sources, grader, workers, ray)))
        for each in hearing.judged(cast("Iterable[Graded]", stream)) if hearing else stream:
            settlement.add(filed(each.card, each.conduct) if isinstance(each, Graded) else each)
            if progress:
                progress(1)
        if not (cards := settlement.cards()):
            raise InputError(
                "nothing to evaluate: no run was found",
                remedy="A run needs at least one model or tool call",
            )
        report = hearing.report if hearing else None
        evaluation = Evaluation(cards, suite, by, report, embedder.model if embedder else None)
        if workers.size:  # now, while they are there to help
            vars(evaluation)["tally"] = tally_of(cards, workers)
    return evaluation


def _graded(
    sources: Iterable[File | Run | SourceSet | Iterable[File | Run]],
    grader: Grader,
    workers: ProcessPool,
    ray: str | None,
) -> Generator[Graded | Filed, None, None]:
    def spread(pieces: Sequence[Partition]) -> Iterable[Graded | Filed]:
        if ray is None:
            return spreading.on_this_machine(grader, pieces, workers)
        return spreading.on_ray(grader, pieces, ray)

    files = []
    for source in sources:
        for each in [source] if isinstance(source, str | PathLike | Run | SourceSet) else source:
            if isinstance(each, Run):
                yield from grader.grade([each])
            elif isinstance(each, SourceSet):
                with pieces_of(each) as pieces:
                    yield from spread(pieces)
            else:
                files.append(each)
    if files:
        with partitions(files, workers) as pieces:
            yield from spread(pieces)


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:_NAMES_SHOWN]) + (", …" if len(listed) > _NAMES_SHOWN else "")
