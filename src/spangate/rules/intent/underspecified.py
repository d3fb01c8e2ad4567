from spangate.rules.base import JudgedRule


class Underspecified(JudgedRule):
    """In the judge's view, the request left out something needed, and the agent guessed.

    Why: a wrong guess looks like any other step, so nothing catches it.
    Example: the user has two cards and names neither, and the agent charges the first.
    Remedy: tell the agent when to ask, or put the missing fact in its context.
    """

    code = "intent.underspecified"
    layer = "context"
