"""The LLM judge: an optional model that decides what rules cannot.

Grading shortens each run to a `JudgeInput`. `prompts` words the two questions about it and reads
the replies, `client` calls the endpoint, and `judge_runner` puts these together and updates cards.
"""

from spangate.scoring.judge.call_report import JudgeReport
from spangate.suite import Judge

__all__ = ["Judge", "JudgeReport"]
