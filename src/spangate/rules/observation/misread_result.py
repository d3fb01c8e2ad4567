from spangate.rules.base import JudgedRule


class MisreadResult(JudgedRule):
    """In the judge's view, the agent misread or overlooked what an earlier step returned.

    Why: the facts were there, and the later steps do not follow from them.
    Example: a search lists three rooms, one of them taken, and the agent offers all three.
    Remedy: return less and label it plainly, and count or filter in code.
    """

    code = "observation.misread_result"
    layer = "model"
