"""The values that a `python` check, or a score that takes the workspace, can ask for by name."""

from __future__ import annotations

import re
from typing import Any, Final

from spangate.analysis.context import RunContext
from spangate.analysis.equality import is_pseudonym_for
from spangate.assembly.runs import assemble_runs
from spangate.jsonutil import Json, as_text, dump, iter_scalars
from spangate.redaction import PSEUDONYM, get_default_redactor
from spangate.runner.child.user_function import build_task
from spangate.runner.protocol import CheckJob, TrialFolder, TrialJob
from spangate.store.journal_format import read_journal

CHECK_PARAMETERS: Final = ("workspace", "task", "answer", "run", "case", "data")


def collect_arguments(job: TrialJob, check: CheckJob, folder: TrialFolder) -> dict[str, Any]:
    """Return the values by name. `run` is None unless the runner has written the trace."""
    data, run = job.case.data, None
    known = _KnownValues(data)
    if check.takes_run:
        spans, _ = read_journal(folder.trace)
        for span in spans:
            span.input_json = known.restore(span.input_json, in_json=True)
            span.output_json = known.restore(span.output_json, in_json=True)
        run = RunContext.build(next(assemble_runs(spans)), job.suite)
    task, answer = build_task(job, folder), known.restore(check.answer)
    values = folder.workspace, task, answer, run, job.case, data
    return dict(zip(CHECK_PARAMETERS, values, strict=True))


class _KnownValues:
    """Puts the values of a case's `data` back in place of their pseudonyms.

    `data` has to stay as it is, to equal what is in the workspace. So it would not equal the same
    address in the redacted run.
    """

    def __init__(self, data: Json) -> None:
        self._texts = [as_text(value) for value in iter_scalars(data)]
        self._by_pseudonym: dict[str, str] = {}
        for text in self._texts:  # such as a whole sentence with an address in it
            redacted = get_default_redactor().text(text)
            if pseudonyms := PSEUDONYM.findall(redacted):
                pattern = "(.+?)".join(map(re.escape, PSEUDONYM.split(redacted)))
                if found := re.fullmatch(pattern, text, re.DOTALL):
                    self._by_pseudonym.update(zip(pseudonyms, found.groups(), strict=True))

    def restore(self, text: str | None, *, in_json: bool = False) -> str | None:
        """Return the text with each pseudonym of a known value replaced by that value."""

        def restore_one(pseudonym: re.Match[str]) -> str:
            value = self._find_value(pseudonym[0])
            return dump(value)[1:-1] if in_json else value

        return PSEUDONYM.sub(restore_one, text) if text and self._texts else text

    def _find_value(self, pseudonym: str) -> str:
        if pseudonym not in self._by_pseudonym:  # it may be a secret only by its name in the run
            values = (text for text in self._texts if is_pseudonym_for(pseudonym, text))
            self._by_pseudonym[pseudonym] = next(values, pseudonym)
        return self._by_pseudonym[pseudonym]
