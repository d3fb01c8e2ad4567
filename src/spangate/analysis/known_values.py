"""Lets code compare plain values, such as a case's `data`, with a run that is redacted."""

from __future__ import annotations

import re

from msgspec.structs import replace

from spangate.analysis.context import RunContext
from spangate.jsonutil import Json, as_text, dump, iter_scalars
from spangate.redaction import PSEUDONYM, get_default_redactor, get_redaction_key
from spangate.redaction.keyed_hashing import make_keyed_hash
from spangate.trajectory import Step


class KnownValues:
    """Some values that are known in plain, and so can be put back in place of their pseudonyms."""

    def __init__(self, values: Json) -> None:
        self._values, redactor = values, get_default_redactor()
        self._has_secret = redactor.value(values) != values
        # A value may be a secret only by its name in the run, so each is listed by its hash.
        keyed_hash = make_keyed_hash(get_redaction_key())
        texts = [as_text(value) for value in iter_scalars(values)]
        self._by_hash = {keyed_hash(text.encode())[:8]: text for text in texts}
        for text in texts if self._has_secret else ():  # such as a sentence with an address in it
            redacted = redactor.text(text)
            pattern = "(.+?)".join(map(re.escape, PSEUDONYM.split(redacted)))
            if redacted != text and (found := re.fullmatch(pattern, text, re.DOTALL)):
                hashes = (pseudonym[-9:-1] for pseudonym in PSEUDONYM.findall(redacted))
                self._by_hash.update(zip(hashes, found.groups(), strict=True))

    def restore(self, text: str | None, *, in_json: bool = False) -> str | None:
        """Return the text with each pseudonym of a known value replaced by that value."""

        def restore_one(pseudonym: re.Match[str]) -> str:
            value = self._by_hash.get(pseudonym[0][-9:-1], pseudonym[0])
            return dump(value)[1:-1] if in_json else value

        return PSEUDONYM.sub(restore_one, text) if text and self._by_hash else text

    def restore_run(self, run: RunContext) -> RunContext:
        """Return a copy of the run with the same done to its goal, answer and steps' payloads."""
        if not self._by_hash:
            return run
        steps = list(map(self._restore_step, run.steps))
        return replace(
            run,
            steps=steps,
            tool_calls=[step for step in steps if step.kind == "tool"],
            goal=self.restore(run.goal),
            answer=self.restore(run.answer),
        )

    def redact(self, text: str) -> str:
        """Return a text redacted, also of what is a secret only by its name among the values."""
        redactor = get_default_redactor()
        if not self._has_secret:
            return redactor.text(text)
        redacted = redactor.value([self._values, text])
        return as_text(redacted[-1] if isinstance(redacted, list) else redacted)

    def _restore_step(self, step: Step) -> Step:
        given, got = (
            self.restore(text, in_json=True) for text in (step.input_json, step.output_json)
        )
        is_same = given is step.input_json and got is step.output_json
        return step if is_same else replace(step, input_json=given, output_json=got)
