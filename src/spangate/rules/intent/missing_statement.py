from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_value


class MissingStatement(Rule):
    """The agent never told the user something that the case lists under `says`.

    Why: the task included giving this answer. Only whole words and numbers match; letter case,
    spacing and thousands separators do not matter.
    Example: with `says: ["2027"]`, no reply of the agent contains "2027".
    Remedy: check that the goal asks for it, and that the fact reached the model.
    """

    code = "intent.missing_statement"
    layer = "context"
    severity = "warning"
    needs = "off_path"

    def check(self, run: RunContext) -> Iterator[Finding]:
        for text in run.path.missing_statements if run.path else ():
            yield Finding(self.code, f"the agent never said {format_value(text)}", run.ending)
