from collections.abc import Iterator

from spangate.analysis.examined import Examined
from spangate.rules.base import Finding, Rule
from spangate.rules.phrasing import brief


class MissingStatement(Rule):
    """The agent never told the user something that the case says it must.

    Why: the task included giving this answer. Words and numbers must stand whole; letter case,
    spacing and thousands separators do not matter.
    Example: with `says: ["2027"]`, no reply of the agent holds "2027".
    Remedy: check that the goal asks for it, and that the fact reached the model.
    """

    code = "intent.missing_statement"
    layer = "context"
    severity = "warning"
    needs = "off_path"

    def check(self, run: Examined) -> Iterator[Finding]:
        for text in run.path.unsaid if run.path else ():
            yield Finding(self.code, f"the agent never said {brief(text)}", run.ending)
