from spangate.rules.base import JudgedRule


class UnsupportedRequest(JudgedRule):
    """In the judge's view, the user asked for something that the agent has no means to do.

    Why: no prompt or model can fix this failure.
    Example: the user wants a parcel sent elsewhere, and no tool changes an address.
    Remedy: add the tool, or have the agent say early that it cannot help.
    """

    code = "intent.unsupported_request"
    layer = "tool"
