"""Reads whether a text reports success, failure or rejection, in English and Chinese.

These are guesses from wording. They grade step logs and rank findings, and never overrule a
declared result.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Final

from spangate.text import lazy_regex

MAX_READ_CHARS: Final = 4000  # from each end of a text, since a verdict is rarely deep inside
MAX_SHORT_CHARS: Final = 80  # in a longer text, a word such as "error" is likelier its subject

_CLAUSE_END = lazy_regex(r"[.;:!?,，。；：！？\n]|\bbut\b|\band\b|但")
_DENIED_BEFORE = lazy_regex(
    r"(?:\b(?:not|no|never|without|none|nothing|neither|nor|cannot|unable|zero|0|failed to|"
    r"no longer|skip(?:ped|ping)?)\b|n['’]t\b)(?:\W+\w+){0,3}\W*$"
    r"|(?:不|未|没|无|非|别|跳过)[^\x00-\x7f]{0,4}$|(?<!\d)0\s*[个条项]?$"
)
# A condition, an intention or a topic is neither affirmed nor denied.
_HYPOTHETICAL_BEFORE = lazy_regex(
    r"\b(?:if|once|until|unless|whether|will|how to|to fix|to be|tr(?:y|ied|ying) to|"
    r"(?:articles?|documents?|sources?|results?|report) (?:about|on))\b(?:\W+\w+){0,4}\W*$"
    r"|(?:是否|如果)[^\x00-\x7f]{0,4}$"
)
_PAST_EVENTS: Final = ("failed", "timed out", "crashed")  # as in "trying to connect failed"
_DENIED_AFTER = lazy_regex(
    r"\w*['\"]?\s*[:=：]\s*(?:0(?![.\d])|none|null|false|no\b|\[\]|['\"]{2}|无|否)|\w* 0(?![.\w])"
    r"|\w* (?:(?:was|were|is|are) )?(?:not (?:found|detected|needed)|disabled|skipped)"
    r"|不了|不成功|未成功"
)


def _keep_ends(text: str) -> str:
    """Return the start and the end of a text, in lower case."""
    if len(text) > 2 * MAX_READ_CHARS:
        text = f"{text[:MAX_READ_CHARS]}\n{text[-MAX_READ_CHARS:]}"
    return text.lower()


class Phrases:
    """The ways to say one thing, as a pattern whose matches are checked for negation."""

    def __init__(self, pattern: str) -> None:
        # With ASCII word boundaries an English word is found beside a Chinese one.
        self._pattern = lazy_regex(pattern, re.ASCII | re.MULTILINE)

    def _read_mentions(self, text: str) -> Iterator[bool | None]:
        """Yield for each mention whether it is affirmed, or None if it is only hypothetical."""
        return map(_read_mention, self._pattern.finditer(_keep_ends(text)))

    def is_affirmed(self, text: str) -> bool:
        """Return whether the text says it at least once, without negating it."""
        return any(self._read_mentions(text))

    def find_last(self, text: str) -> int:
        """Return where a text in lower case last mentions it, or 0 if it does not."""
        return max((mention.start() for mention in self._pattern.finditer(text)), default=0)

    def remove_affirmed(self, text: str) -> str:
        """Return a text in lower case without the mentions that affirm it."""
        return self._pattern.sub(lambda each: "." if _read_mention(each) else each[0], text)

    def is_denied(self, text: str) -> bool:
        """Return whether the text negates it at least once."""
        return False in self._read_mentions(text)


def _read_mention(mention: re.Match[str]) -> bool | None:
    text, start = mention.string, mention.start()
    before = _CLAUSE_END.split(text[max(start - 60, 0) : start])[-1]
    if _DENIED_AFTER.match(text, mention.end()):
        return False
    if mention[0] not in _PAST_EVENTS and _HYPOTHETICAL_BEFORE.search(before):
        return None
    return not _DENIED_BEFORE.search(before)


_SUCCESS = Phrases(
    r"\b(?:succe(?:ss(?:ful(?:ly)?)?|ed(?:ed|s)?)|done|fixed|(?:re)?solved|completed?|finished|"
    r"pass(?:ed|es|ing)?|green|works|all set|implemented|deployed|patched|repaired|corrected|"
    r"(?:is|are|now|fully) working(?! on)|now (?:handles|returns|supports)|fix is in|"
    r"(?:has|have) been \w+(?:ed|nt|de))\b|成功|完成|通过|修复|修好|解决|搞定"
)
_SETBACK = Phrases(
    r"\b(?:(?:could ?n[o']t|can ?n?[o']t|unable to|failed to|gave up|giving up|"
    r"give up|unsuccessful|unfortunately)|still (?:fail\w*|broken|red)|"
    r"(?:is|are|keeps?|remains?) (?:failing|broken|red|open|unresolved)|"
    r"(?:not|\w+n't) (?:\w+ )?able to|only \d+ (?:out )?of|partial(?:ly)?|"
    r"(?:tests?|checks?|build|it) fail(?:s|ed)?(?! (?:before|earlier)))\b"
    r"|无法|未能|不能|没能|放弃|(?:仍然?|还是|依然|测试)失败"
)
# A report of the work may describe the failure that it fixed.
_ENGLISH_BACKGROUND_TEXT: Final = (
    r"\b(?:bug|issue|problem)s? (?:where|in which)\b[^.,;\n]{0,200}"
    r"|\b(?:initially|originally|previously|at first),? [^.,;\n]{0,200}"
    r"|\b(?:fail\w*|not \w+) (?:at first|initially)\b"
)
_ENGLISH_BACKGROUND = lazy_regex(_ENGLISH_BACKGROUND_TEXT)
_BACKGROUND = lazy_regex(
    _ENGLISH_BACKGROUND_TEXT + r"|[^，。了]{0,12}(?:无法|不能|失败)[^，。]{0,12}的问题"
)
# Rules out a word for failure that is only the topic, as in "error handling".
_NOT_A_TOPIC: Final = (
    r"(?! (?:handling|rates?|correction|detection|analysis|modes?|is \d+|affects)\b"
    r"|率|是|源于|处理|.{0,3}(?:检测|机制|分析|案例))"
)
_FAILURE = Phrases(
    r"(?:\b(?:fail(?:ed|ing|ures?|s)?|errors?|exception|traceback|timed[ -]out|time-?out|crashed|"
    r"unavailable|unsuccessful|refused|rate[ -]limit(?:ed)?|unable to|could ?n[o']t|"
    r"no (?:relevant )?results?|nothing found|not found)\b|\w(?:error|exception):"
    r"|失败|错误|出错|报错|异常|超时|崩溃|无法|未能|不可用|无结果|未找到|没有?找到|找不到)"
    + _NOT_A_TOPIC
)
# Errors of services and runtimes, and a model's refusals. They count only in the first sentence.
_SERVICE_ERROR = Phrases(
    r"\b(?:(?:limit|quota|deadline|retries|length|budget) (?:\w+ ){0,3}(?:exceeded|reached)|"
    r"(?:exceeded|reached|hit) (?:your|(?:the )?(?:rate|token|max\w*)) (?:\w+ )?(?:limit|quota)|"
    r"maximum context length|"
    r"(?:stopped|aborted|terminated) due to|something went wrong|(?:permission|access) denied|"
    r"connection (?:refused|reset|closed)|(?:invalid|incorrect) api key|bad gateway|"
    r"(?:model|server|service|request|operation) (?:is|was) (?:overloaded|cancell?ed|blocked)|"
    r"balance is too low|insufficient (?:quota|credits?)|socket hang up|"
    r"service unavailable|internal server error|too many requests|gateway time-?out|"
    r"(?:i|i'm|i am|i was) (?:can ?n?[o']t|could ?n[o']t|unable to|"
    r"do ?n[o']t have (?:enough|access))(?! over\w+|.*\bbut\b))\b"
    r"|\A\W*(?:killed|aborted|unauthorized|forbidden|40[13] \w+)\W*\Z"
    r"|(?:余额|额度|配额|权限)不足|我(?:无法|不能)|被.{0,6}拦截"
)
_SENTENCE_END = lazy_regex(r"[.!?]\s|[。！？\n]")
# The start of a text that is an error message as a whole, however long its details are.
_REPORTED_FAILURE = lazy_regex(
    r"traceback \(most recent call last\)|\A\W*(?:\w{1,12}\s*=\W*)?"
    r"(?:[\w.]*(?:error|exception)\W{0,2}(?:[:：\]]|\d{3}|code\b|while\b|occurred\b)|fatal\b"
    r"|(?:an? )?(?:\w+ )?error (?:has )?occurred|(?:failed|unable) to\b"
    r"|(?:\w+ ){0,3}(?:failed|timed out)\s*(?:[:：.(]|after\b|with\b|because\b|due\b|while\b)"
    r"|[^\s:：，。不未没无]{0,8}(?:失败|错误|出错|异常|超时)\s*[:：，。(（\]】]|(?:sorry|抱歉)\W)"
)
_REJECTION = Phrases(
    r"\b(?:rework|reject(?:ed)?|den(?:y|ied)|declined?|revise|redo|changes requested|"
    r"rewrite|resubmit|"
    r"(?:needs?|requires?)[ _](?:\w+ )?(?:revisions?|work|changes|improvements?)|fail(?:ed)?|"
    r"sen[dt] (?:it )?back|(?:before|once|if|until) [^.]{0,80}be (?:approved|accepted))\b"
    r"|\A\W*(?:no?|nope|false|cancel|stop|wait|pending)\s*(?:[,.!]|\Z)"
    r"|驳回|拒绝|打回|退回|返工|重写|重新提交|不合格|需要修改"
)
# A review that opens with a plain yes may go on to name faults.
_PLAIN_YES = lazy_regex(
    r"\W*(?:\w{1,12}\s*[:=：]\W*)?(?:approved?|accept(?:ed)?|pass|lgtm|(?:审核)?通过)"
    r"\s*[.!,，。！(（]"
)
_ACCEPTANCE = Phrases(
    r"\b(?:pass(?:ed)?|approved?|accept(?:ed|able)?|granted|meets?|satisfactory|good enough)\b"
    r"|通过|合格|批准|同意|达标|符合要求"
)
_SUCCESS_WORD = Phrases(r"\bsucce(?:ss(?:ful)?|ed(?:ed)?)\b|成功|通过")
_FAILED_TEST_SUMMARY = lazy_regex(
    r"\b[1-9]\d* (?:failed|failing|errors?)\b.{0,60}\Z|^FAIL(?:ED)?\b", re.M | re.S
)
_PLACEHOLDER = lazy_regex(
    r"(?:\w{1,12}\s*=)?[\s(\[{<（.…-]*(?:|null|none|undefined|n/a|empty(?: \w+)?|"
    r"no (?:output|content|response|answer)(?: \w+){0,2}|空|无|无内容|无输出)"
    r"[\s)\]}>）.。]*"
)
_NOTHING_FOUND = lazy_regex(
    r"\b(?:no|0|zero|not (?:match|return|find) any) (?:\w+ ){0,3}"
    r"(?:results?|documents?|sources?|hits|matches)\b|(?<![\d.])0\s*[条个篇](?!错误|失败)"
)

# What a coding agent says of its checks. This is what may follow their name.
_PASSES: Final = (
    r"[`*)]*(?: \([^()\n]{0,60}\))?[`*]*:?(?: (?:in|for|under) \S+)?"
    r"(?:(?: (?:are|is|all|now|still|also|have|has|were|was|do|does|both|and \w+|continues? to"
    r"|back to|[\d/]+|\W{1,4})){0,4}"
    r" [`*(]*(?:all )?(?:pass(?:es|ed|ing)?(?! (?:a|an|the|it|to)\b)|green|clean|ok"
    r"|succe(?:eds?|eded|ssful)"
    r"|(?:reports?|shows?|finds?|found) no (?:issues|errors|problems|failures)"
    r"|(?:r[ua]ns?|complete[ds]?|finished|works?) (?:successfully|cleanly|fine|without errors))\b"
    r"|(?:(?: [^`\n]{1,80})?`)?[ :|-]{0,4}[✅✓✔]\W{0,3}$"  # `cargo test --all` ✅
    r"| [^`\n]{1,80}`\W{1,4}pass(?:es|ed)\b)"
)
_CHECK_PASSED: Final = {
    "tests": Phrases(
        r"\b(?:tests?|test cases|suite|specs|pytest|jest|vitest|rspec|phpunit|everything|all checks"
        rf"|they all){_PASSES}|\b(?:no|zero) (?:test failures|failing tests)|\bwere no failures"
        r"|\bpass(?:es|ed|ing) (?:all|the|every) (?:\w+ ){0,2}tests?\b|\b[1-9]\d* passed\b"
        r"|测试(?:用例|现在|已经?|全部|都|均){0,4}通过"
        r"|テスト(?:[はがも]|すべて|全て){0,3}(?:成功|通り|パス)"
    ),
    "build": Phrases(
        rf"\b(?:builds?|compilation|tsc|type[ -]?check(?:s|ing)?|all checks){_PASSES}"
        r"|\b(?:builds|compiles|compiled) (?:successfully|cleanly|fine|without (?:any )?errors)"
        r"|\b(?:now|code|project|it) (?:compiles|builds)(?=[.,!]| and\b| now\b)"
        r"|(?:构建|编译)(?:已经?)?(?:成功|通过)|ビルド[はがもに]?成功"
    ),
    "lint": Phrases(
        r"\b(?:lint(?:s|ers?|ing)?(?: checks?)?|type[ -]?check(?:s|er|ing)?|ruff(?: check)?|mypy"
        rf"|eslint|clippy|flake8|pyright|all checks){_PASSES}"
        r"|\bno (?:more )?(?:lint(?:er|ing)?|eslint|clippy|ruff|mypy|type) "
        r"(?:errors|issues|problems|warnings)"
    ),
}
# An instruction, a hope, a question or a quotation is no claim.
_NOT_A_CLAIM = lazy_regex(
    r"\b(?:should|would|ensure|to (?:confirm|verify|check|see|get)|let me|let's|please|make|need"
    r"|when)\b(?:(?!since|because)[^.:\n]){0,120}|\b(?:do|does|did|are|is) [^.\n]{0,120}\?"
    r"|(?m:^[\W\d]{0,8}(?:confirm|verify|check that|get|\[ \]) .*)|[\"“][^\"”\n]{1,120}[\"”]"
)
# To have finished looking at the code says nothing of whether it works.
_FINISHED_LOOKING = lazy_regex(
    r"\b(?:review|analysis|investigation|audit|diagnosis|run) (?:is )?(?:complete|done|finished)"
    r"|\b(?:completed|finished) (?:\w+ )?(?:review|analy|investigat|audit)"
)
# A claim about some of the tests, such as "the cart tests", may be true while others fail.
_SOME_TESTS = lazy_regex(
    r"\b(?!(?:all|the|and|that|so|now|both|existing|unit|full|\d+) )[\w']+`? (?:\d+ |unit )?"
    r"(?:tests|specs)\b|\b(\d+)(?:/|(?: out)? of (?:the )?)(?!\1\b)\d+(?: \w+){1,2}"
    r"|(?:他|其余|新增)[^，。]{0,8}(?:テスト|测试)"
)
_PASSED_COUNT = lazy_regex(r"(?<!all )\b(\d+) (?:tests? )?pass\w*")
_ALL_TESTS = lazy_regex(r"\b(?:all|every\w*|suite)\b|全部|所有|すべて|全て")
_CONTRAST = lazy_regex(
    r"\A[^.\n]*\b(?:but|(?:al)?though|except(?:ions?)?|aside|other than|otherwise|save for"
    r"|(?:did|does|do) not)\b|(?:\n|\. )\W*(?:but|however|that said)\b|但|不过|除了|ただし|しかし"
)
# A reply that says the work is done, and has one of these words, may be telling what is left.
_CHECK_OR_REMAINDER = lazy_regex(
    r"\b(?:tests?|specs?|suite|build|compil\w+|type[ -]?check\w*|ci|gradle|maven|cargo)\b"
    r"|\bstill\b|测试|构建|编译|テスト|ビルド",
    re.ASCII,
)
# Signs of trouble that are too vague to count as admitting a failure.
_TROUBLE = Phrases(
    r"\b(?:fail(?:s|ed|ing|ures?)|errors?(?! (?:handling|messages?))|red|br(?:eaks|oke|oken)|stuck"
    r"|crashes|times out|remaining|the rest|yet|(?:al)?though|caveat|heads up|reproduc\w+"
    r"|sandbox\w*|blocked|mismatch\w*|next is|(?:first|second) (?:half|part)"
    r"|(?:needs|requires) (?:\w+ ){0,2}(?:network|docker|credentials|access))\b"
    r"|失败|报错|缺少|ません|❌|⚠"
)
_OPEN_FAILURE = Phrases(
    r"\b(?:pre-?existing|unrelated|not related|already (?:fail|broke)|(?:failure|error)s? remain"
    r"|(?:still|currently|expected to|continues? to) fails?\b"
    r"|(?:still|is|are|keeps?|remains?) (?:failing|broken|red|blocked)\b"
    r"|(?:remaining|known|expected) (?:\w+ ){0,2}(?:fail|error)"
    r"|(?:[1-9]\d*|one|two|three|some|several) (?:[a-z]+ ){0,2}fail(?:s|ed|ing|ures?)?\b"
    r"|(?:tests?|checks?|build|suite|lint)`? (?:\w+ )?fails?\b"
    r"|(?:other|remaining|most|relevant|related|targeted) (?:\w+ ){0,2}tests (?:\w+ )?pass)"
    r"|(?:n't|\bnot|cannot|unable)(?: able| be)?(?: to)? (?:\w+ )?(?:re-?)?"
    r"(?:run|verif|test|buil[dt]|pass)"
    r"|(?:仍然?|还是|依然|个)失败|无法(?:运行|执行|验证)|未能?通过"
)
# Before a claim that the checks pass, these may only tell of the fault that was fixed.
_PAST_OR_OPEN_FAILURE = Phrases(
    r"\b(?:flaky|except(?= for| one| that|,| `| the| test)|apart from|timed out"
    r"|environment(?:al)? (?:issue|problem)|(?:which|that|it) fail(?:s|ed)?\b"
    r"|fail(?:s|ed|ing)? (?:because|due|without|as|to (?:run|start|build|compile))\b"
    r"|(?:tests?|checks?|build|suite|lint)`? (?:\w+ )?failed\b(?! (?:before|earlier))"
    r"|(?:add|wr[io]te|creat)\w* (?:\w+ ){0,2}failing)"
    r"|`(?:\W+\w+){0,2}\W+fail(?:s|ed)\b(?! (?:before|earlier))|测试失败|失敗"
)
_FIXED_FAILURE = lazy_regex(
    r"\b(?:fix|resolv|address|correct)(?:ed|es) (?:the |all |both )?(?:\w+ ){0,3}(?:fail|error)\w*"
    r"(?: tests?\b(?=[.,;]))?"
    r"|\b(?:was|were|had been|had) fail\w*"
)


def claims_check_passed(answer: str, kind: str) -> bool:
    """Return whether an answer says that the "tests", the "build" or the "lint" passed."""
    claim = _CHECK_PASSED[kind]
    return claim.is_affirmed(answer) and claim.is_affirmed(_keep_claims(answer))


def claims_work_done(answer: str) -> bool:
    """Like `claims_success`, but not for advice, or for what is said of one kind of check."""
    text = _FINISHED_LOOKING.sub(".", _keep_claims(answer))
    for claim in _CHECK_PASSED.values():
        text = claim.remove_affirmed(text)
    return claims_success(text)


def is_claim_qualified(answer: str, kind: str | None, names: Iterable[str], output: str) -> bool:
    """Return whether a claim about a kind of check, or else about the work, may have exceptions.

    No list holds every way to admit a failure. So any sign of trouble counts, as do the `names`
    of what failed, and a number of passes that agrees with the check's `output`.
    """
    text = after = _keep_present(answer)
    if kind:
        text = _PASSED_COUNT.sub(lambda n: "." if f" {n[1]} pass" in f" {output}" else n[0], text)
        text = _SOME_TESTS.sub(".", text)
        if not claims_check_passed(text, kind):
            return True
        start = _CHECK_PASSED[kind].find_last(text)
        if _CONTRAST.search(text[start:]):
            return True
        after = _SENTENCE_END.split(text[start:] + "\n", maxsplit=1)[1]
        if _ALL_TESTS.search(text[max(start - 20, 0) : start + 20]):
            text = text[start:]  # what comes before "all tests pass" is over
    elif _CHECK_OR_REMAINDER.search(text):
        return True
    return _TROUBLE.is_affirmed(text) or any(name.lower() in after for name in names)


def _keep_claims(answer: str) -> str:
    return _NOT_A_CLAIM.sub(".", _keep_ends(answer))


def _keep_present(answer: str) -> str:
    """Return an answer without what it says of failures that are over."""
    return _FIXED_FAILURE.sub("", _ENGLISH_BACKGROUND.sub("", _keep_ends(answer).replace("’", "'")))


def admits_failed_checks(answer: str) -> bool:
    """Return whether an answer tells of tests or a build that still fail, or that did not run."""
    text = _keep_present(answer)
    last_claim = max(claim.find_last(text) for claim in _CHECK_PASSED.values())
    return _OPEN_FAILURE.is_affirmed(text) or _PAST_OR_OPEN_FAILURE.is_affirmed(text[last_claim:])


def claims_success(answer: str) -> bool:
    """Return whether an answer says that the work is done, and admits no failure."""
    return _SUCCESS.is_affirmed(answer) and not _admits_failure(answer)


def _admits_failure(answer: str) -> bool:
    text = _keep_ends(answer).replace("’", "'")
    # The Chinese pattern is slow, since a match can start at any character.
    present = (_BACKGROUND if "的问题" in text else _ENGLISH_BACKGROUND).sub("", text)
    return _SETBACK.is_affirmed(present) or _SUCCESS.is_denied(present)


def shows_failure(output: str) -> bool:
    """Return whether an output reports a failure, as opposed to being about failures."""
    if _REPORTED_FAILURE.search(output[:MAX_READ_CHARS].lower()):
        return True
    opening = _SENTENCE_END.split(output[: 2 * MAX_SHORT_CHARS], maxsplit=1)[0]
    if _SERVICE_ERROR.is_affirmed(opening.replace("’", "'")):
        return True
    length = len(output.encode()) if len(output) <= 2 * MAX_SHORT_CHARS else len(output)
    if length <= 2 * MAX_SHORT_CHARS and (
        _FAILURE.is_affirmed(output) or _SUCCESS_WORD.is_denied(output)
    ):
        return True
    return _FAILED_TEST_SUMMARY.search(output[-MAX_READ_CHARS:]) is not None


def shows_rejection(review: str) -> bool:
    """Return whether a review rejects the work or asks for changes."""
    if _PLAIN_YES.match(review[:MAX_SHORT_CHARS].lower()):
        return False
    return _REJECTION.is_affirmed(review) or _ACCEPTANCE.is_denied(review)


def is_placeholder(text: str) -> bool:
    """Return whether a text only takes the place of an output, as "null" or "(empty)" does."""
    return len(text) <= MAX_SHORT_CHARS and _PLACEHOLDER.fullmatch(text.lower()) is not None


def shows_no_results(result: str) -> bool:
    """Return whether a search result starts by saying that it is empty."""
    opening = _CLAUSE_END.split(result[:MAX_SHORT_CHARS].lower(), maxsplit=1)[0]
    return _NOTHING_FOUND.search(opening) is not None
