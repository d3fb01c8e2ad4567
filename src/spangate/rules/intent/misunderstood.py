from spangate.rules.base import JudgedRule


class Misunderstood(JudgedRule):
    """In the judge's view, the agent did something other than what the user asked for.

    Why: the request was clear, but the agent changed its meaning or dropped one of its conditions.
    Example: asked to move the Monday meeting, it cancels the meeting.
    Remedy: have the agent restate the goal and its conditions before it acts.
    """

    code = "intent.misunderstood"
    layer = "model"
