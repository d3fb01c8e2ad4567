"""The LLM judge: an optional model that grades rubrics and decides what rules cannot.

`run_record` shortens a run to text, `prompts` words the questions about it and reads the replies,
`client` calls the endpoint, and `judge_runner` puts these together and has the run graded again.
"""

from spangate.scoring.judge.call_report import JudgeReport
from spangate.suite import Judge

__all__ = ["Judge", "JudgeReport"]
