"""Finds values that only stand near a telling name, and look like what it names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Final

from spangate.lazy import regex
from spangate.redaction.appearance import (
    is_bare_key,
    is_hash_or_id,
    is_identifier,
    is_password_like,
    is_random,
    is_unlike_an_id,
    stands_out,
)
from spangate.redaction.assignments import (
    JOINT,
    MAX_AFTER,
    Mention,
    end_of,
    is_code,
    trimmed,
    value_at,
)
from spangate.redaction.names import (
    BACKUP_CODES,
    HINT,
    KEY,
    PHRASE,
    Telling,
    is_descriptive,
    telling_field,
)
from spangate.redaction.shapes import Range

_MASK: Final = b"\xff"  # fills a pseudonym
_IN_CODE: Final = regex(r"^(?:[.)(\[]|, )|\w[(\[]|[=!:]=|&&|\|\||[<>]=")
_QUERY: Final = regex(
    r"\w=[^=]+=[^=]|[?&/][\w-]+=[^=]|^//|a-z|0-9|^[a-z_]+=\w|^\d+\]|\w\(\w+=|^\w+!r"
)  # or a pattern, or a call
_GIVES: Final = regex(
    r"(?i)\b(?:typ(?:e|ed|ing)|enter(?:ed)?|input|us(?:e|ed|ing)|tr(?:y|ied)|pasted?"
    r"|put|fill(?:ed)?|echo):? \Z"
)
_PIECE: Final = regex(
    rb"""(?P<labels>(?:\\*["']?-{0,2}(?P<label>[A-Za-z_](?:[A-Za-z_.-]|\d(?![A-Za-z])){0,40})"""
    rb"""(?P<joint>\\*["']?(?: ?=>? ?|: ?(?!//)))){0,3})"""
    rb"""(?:(?<![A-Za-z]{3})(?P<quote>\\*["'`])(?P<quoted>(?![),\]])[^\s"'`]{1,4096}?)"""
    rb"""(?:\r|\n)?(?P=quote)"""
    rb"""|(?P<bare>[^\s"'`<>|,;(){}\[\]*=\\\x80-\xff]"""
    rb"""(?:[^\s"'`<>|,;\\\x80-\xff]|[\xc3-\xc9][\x80-\xbf]){0,4096}))"""
)
_LINKS: Final = (
    "is|are|was|to|be|now|as|ist|lautet|est|es|é|è|är|er|jest|là|成了?|на|это|は|는|은|是|为|為"
    "|:|=|->|→|—|–|："
)
_LINK: Final = regex(
    rf"""(?:\W*|'s|(?:[^.!?;,，。\n]|\.\w)*(?:\b|(?![a-z]))(?:{_LINKS})(?: now)?)"""
    rf"""(?:[\s"'`*:(\\]|<[^<>]*>)*"""
    r"""|(?:\W|<[^<>]*>)*"""
)
_WEAK: Final = regex(r"[A-Za-z]{4,}\d{1,6}[!*]?")
_TYPES: Final = regex(r"(?i)(?:fill|type|send_?keys|string|some|text|value)\(\W\Z")
_DIRECT: Final = regex(r" (?:(?:is|was|to):? )?")
_STATED: Final = regex(rb"""(?: (?:is|was|to):?)? (?=["'\xe2])| (?:is|to) (?=`)|\((?=["'])""")
_STATED_WORD: Final = regex(
    rb" is:? ([A-Za-z]{6,32}|[A-Za-z]{3,16}(?:-[A-Za-z]{3,16}){2,8})(?:[.,!](?!\w)|\r?\n|\Z)"
)
_STATE: Final = regex(
    rb"(?i)\w+(?:ed|ing|[ai]ble|al|ive|[ao]ry|less|[ae]nt|ly|ous|ic|ct|en|wn|id|ful|er|est)"
    rb"|(?:in)?secure|simple|strong|secret|unique|private|complex|random|useless|present|enough"
    rb"|plaintext|unsafe|stale|right|compromised|incomplete|password"
)
_CALLS_IT: Final = regex(rb"""["'`]? (?:is|as|was)(?: [\w'-]{1,12}){0,4} \Z""")
_VALUE_LABELS: Final = regex(r"(?i)value|default|text|plain|body|data|literal|string|new|old|pass")
_NEXT_LINE: Final = regex(
    rb"""[^\n]{0,120}\n(?:[ \t\r]{0,40}(?:```\w{0,12})?\n){0,3}[ \t>+]{0,40}"""
    rb"""(?:<\w[^<>\n]{0,80}>){0,3}"""
    rb"""(?:(?i:user|customer|caller|human|a|answer|output|stdout|value|text|- text|me): +)?"""
    rb"""["'`*]{0,2}([^\s"'`<]{6,4096}?)["'`*]{0,2}[,;)]{0,2}[ \t\r]{0,9}(?:</|\n|\Z)"""
)
_LINES_BELOW: Final = regex(
    rb"(?:\n[\w.@-]{1,40}\r?)?\n[^\n]{0,80}"
)  # a user's name may come first
_GAP_WORDS: Final = regex(
    r"(?i)(?:[\W是为為は]|<[^<>]*>|\b(?:on|at|us|me|is|of|\d\d?[.)] )\b)*|.*value\W*"
)
_BETWEEN_CODES: Final = regex(rb"""(?:[\s,;|"'`*-]|\d\d?[.)] |and |\xe2\x80\xa2){1,24}""")


def stated(mention: Mention) -> list[Range]:
    """Return the value in `PASSWORD 'x'`, `setPassword("x")` or "my password is swordfish."."""
    text, name = mention.text, mention.name.lower()
    if not mention.verdict.certain:
        return []
    if quote := _STATED.match(text, mention.end):
        is_setter = name.rpartition(".")[2].startswith(("set", "with", "password"))
        return value_at(mention, quote.end(), b" ") if is_setter or quote[0] != b"(" else []
    word = _STATED_WORD.match(text, mention.end)
    if word is None or "pass" not in name or _STATE.fullmatch(word[1]):
        return []
    return [word.span(1)] if mention.verdict.accepts(word[1].decode()) else []


def near(mention: Mention) -> list[Range]:
    """Values that look like secrets on the name's line, or alone on the next."""
    text = mention.text
    end = text.find(b"\n", mention.end, mention.end + MAX_AFTER)
    end = mention.end + MAX_AFTER if end < 0 else end
    if _MASK in text[mention.end : end]:
        return []  # redacted before; going on would take more with each pass
    if mention.verdict.spelling:
        return _spelled(mention, mention.verdict.spelling)
    again = text.find(text[mention.start : mention.end], mention.end, end)  # it reads on from there
    ranges = list(_after(mention, end if again < 0 else again + 1))
    if ranges or mention.verdict is KEY:
        return ranges
    if again >= 0:
        return list(_before(mention))
    return _on_next_line(mention) or list(_before(mention)) or _below(mention, end)


def _pieces(mention: Mention, start: int, end: int) -> Iterator[tuple[Range, re.Match[bytes]]]:
    """The words and strings that begin in a range, without those that are code."""
    text = mention.text
    while (piece := _PIECE.search(text, start, end + 1024)) and piece.start() < end:
        start = piece.end()
        if piece["quoted"]:
            if not _QUERY.search(mention.string(*piece.span("quoted"))):
                yield piece.span("quoted"), piece
        elif len(piece["bare"]) >= 6:
            first = piece.start("bare")
            last = first + len(trimmed(trimmed(piece["bare"]).rstrip(b"*?")))
            word = mention.string(first, min(start, first + MAX_AFTER))
            if not (_QUERY.search(word) or is_code(word)):
                yield (first, last), piece


def _after(mention: Mention, end: int) -> Iterator[Range]:
    verdict = mention.verdict
    joint = JOINT.match(mention.text, mention.end)
    opener = mention.text[joint.end() : joint.end() + 2].strip()[:1] if joint else b""
    is_container = opener in (b"{", b"[", b"(")
    previous = ""
    for (start, stop), piece in _pieces(mention, mention.end, end):
        gap = mention.string(mention.end, start)
        if _is_of_something_else(piece, gap, is_container) or (not gap and mention.name.isascii()):
            continue
        value = mention.string(start, stop)
        is_direct = _DIRECT.fullmatch(gap) is not None
        if not piece["quoted"] and _reads_as_code(value, gap, is_direct):
            continue
        if previous and not is_container and is_hash_or_id(value) != is_hash_or_id(previous):
            continue
        is_argument = piece["quoted"] and (is_container or "(" in gap)
        if verdict is KEY:
            fits = verdict.linked(value) and bool(is_argument or _is_linked(gap, value))
        elif is_argument or gap.endswith(" / "):  # the second is `user / password`
            is_weak = _is_last_argument(mention.text, stop) and _is_weak_password(
                value, verdict, gap
            )
            fits = is_weak or is_password_like(value) or (is_container and verdict.linked(value))
        elif is_direct and gap != " " and verdict is not HINT:
            fits = stands_out(value)
        elif _is_linked(gap, "" if piece["quoted"] else value):
            fits = verdict.linked(value)
        else:
            fits = verdict.nearby(value)
        if fits:
            previous = value
            yield start, stop


def _is_last_argument(text: bytes, end: int) -> bool:
    return not text.startswith(b",", end + 1)


def _is_weak_password(value: str, verdict: Telling, gap: str) -> bool:
    """A word with digits may as well be a user's name, unless it is typed or follows one."""
    follows_user = gap.endswith((" / ", '", "', "', '"))
    is_typed = verdict.certain and _TYPES.search(gap) is not None
    return (follows_user or is_typed) and _WEAK.fullmatch(value) is not None and stands_out(value)


def _reads_as_code(value: str, gap: str, is_direct: bool) -> bool:
    """Code has its literals in quotes, so what has none is a name, unless it is random."""
    if is_identifier(value) and not (is_direct and value[-1].isdigit()):
        return True
    return _IN_CODE.search(gap) is not None and not is_random(value)


def _is_linked(gap: str, value: str) -> bool:
    """Whether the words between a name and a value tie the two, as "for the database is" does."""
    if value.isdigit() and not re.fullmatch(r" |(?: for [\w ]+)?(?::| is) ", gap):
        return False
    return _LINK.fullmatch(gap) is not None and not _names_something_else(gap)


def _names_something_else(gap: str) -> bool:
    """True of "password reset link: " and "token count is "."""
    words = re.findall(r"[A-Za-z]+", re.sub(r"<[^<>]*>|\[[^\[\]]*\]", "", gap))
    if not words or words[0] in ("for", "of", "to", "on", "is", "was", "has", "will", "used"):
        return words[-2:] in (["sent", "to"], ["due", "to"])
    return any(map(is_descriptive, words)) or "sent" in words


def _is_of_something_else(piece: re.Match[bytes], gap: str, is_container: bool) -> bool:
    """Whether a value has a name of its own, as in `request_id=...` or "commit ..."."""
    if piece["label"] is None:
        word = re.search(r"([A-Za-z_]+)[ \"'#]+\Z", gap[-32:])
        return word is not None and is_descriptive(word[1])
    label = piece["label"].decode()
    if is_descriptive(label):  # but "the password for the zip file: ..." is the password
        return not gap.startswith(" for the ") or label.lower().endswith(("user", "id"))
    if label.isupper() and " set " in gap:
        return False
    if is_container or _VALUE_LABELS.search(piece["labels"].decode()) or telling_field(label):
        return False
    return piece["joint"].strip() != b":"


def _on_next_line(mention: Mention) -> list[Range]:
    line = _NEXT_LINE.match(mention.text, mention.end)
    if line is None:
        return []
    value = mention.string(*line.span(1))
    if is_code(value) or is_identifier(value.rstrip(":")) or re.match(r"[\w.-]+[=:][^=]|-", value):
        return []
    rest = re.sub(rb"<[^<>]*>", b"", line[0].partition(b"\n")[0]).strip(b" \r*")
    # A heading over a cell or a code block, or a command over its output.
    is_set_apart = len(rest) < 3 and (
        re.search(rb"\n\s*[<`\r\n]", line[0]) or b"$ " in mention.before
    )
    is_asked = is_set_apart or rest.endswith((b":", b"?", b"is", "：".encode()))
    if is_asked and mention.verdict is not HINT:
        test = mention.verdict.linked
    elif len(rest) < 3 or not is_hash_or_id(value) or is_bare_key(value):
        test = mention.verdict.nearby
    else:
        return []
    return [line.span(1)] if test(value) else []


def _before(mention: Mention) -> Iterator[Range]:
    """As in "use hunter2 as the password" and `echo ... | login --password-stdin`."""
    text = mention.text
    first = mention.start - len(mention.before)
    previous = text.rfind(text[mention.start : mention.end], first, mention.start)
    for (start, stop), piece in _pieces(mention, max(first, previous), mention.start):
        value = mention.string(start, stop)
        is_cut = start == first and first > 0 and text[first - 1 : first] != b"\n"
        is_name = not piece["quoted"] and is_identifier(value)
        if stop > mention.start or is_cut or is_name or mention.verdict is HINT:
            continue
        if _CALLS_IT.match(text, stop, mention.start):
            fits = mention.verdict.linked(value)
        else:
            is_piped = re.search(rb" [|>] ", text[stop : mention.start])
            is_given = _GIVES.search(mention.string(first, start).rstrip("\"'`"))
            if mention.verdict.certain and is_given and _WEAK.fullmatch(value):
                fits = stands_out(value) and bool(is_piped or piece["quoted"])
            elif is_piped or is_given or (piece["quoted"] and mention.verdict.certain):
                fits = mention.verdict.nearby(value)
            else:
                fits = _is_loose_password(mention, piece, value, mention.string(first, start))
        is_comment = re.search(rb" (?:#|//) ", text[stop : mention.start]) is not None
        if fits and not _is_of_something_else(piece, mention.string(first, start), is_comment):
            yield start, stop


def _below(mention: Mention, line_end: int) -> list[Range]:
    """As in a script that waits for "Password:" and sends one on its next line."""
    text = mention.text
    end = end_of(_LINES_BELOW, text, line_end)
    if _MASK in text[line_end:end]:
        return []
    for (start, stop), piece in _pieces(mention, line_end, end) if mention.verdict.certain else ():
        gap = mention.string(line_end, start)
        is_pair = piece["joint"] == b":"  # as in `user:password`
        if piece["label"] and not is_pair and not _VALUE_LABELS.fullmatch(piece["label"].decode()):
            continue
        is_free = "=" not in gap and not _is_of_something_else(piece, gap, False)
        if is_free and _is_loose_password(mention, piece, mention.string(start, stop), gap):
            return [(start, stop)]
    return []


def _is_loose_password(mention: Mention, piece: re.Match[bytes], value: str, gap: str) -> bool:
    """Whether a value that nothing ties to the name can only be a password."""
    if not mention.verdict.certain or not (is_unlike_an_id(value) or is_bare_key(value)):
        return False
    return (
        bool(piece["quoted"]) or not (_IN_CODE.search(gap) or value.isalnum()) or is_random(value)
    )


def _spelled(mention: Mention, spelling: re.Pattern[bytes]) -> list[Range]:
    """Numbers, codes and phrases, which are told by their spelling and by what leads to them."""
    text, verdict = mention.text, mention.verdict
    position, ranges = mention.end, list[Range]()
    limit = position + (MAX_AFTER if verdict in (PHRASE, BACKUP_CODES) else 64)
    while (found := spelling.search(text, position, limit + 400)) and found.start() < limit:
        position = found.end()
        if not verdict.accepts(found[0].decode(errors="replace")):
            continue
        if ranges:
            if not _BETWEEN_CODES.fullmatch(text, ranges[-1][1], found.start()):
                break
        elif not _leads_to_value(mention.string(mention.end, found.start()), mention):
            continue
        ranges.append(found.span())
        if verdict is not BACKUP_CODES and b"[" not in text[mention.end : ranges[0][0]]:
            break
        limit = position + 24
    if not ranges and (given := _CODE_FIRST.search(mention.before)):
        start = mention.start - len(mention.before) + given.start(1)
        if verdict.accepts(given[1].decode()):
            ranges.append((start, start + len(given[1])))
    return ranges


_CODE_FIRST: Final = regex(
    rb"(?<![\w.-])(\d[\d -]{2,20}\d) (?:is|as) (?:your|my|the)(?: \w{1,16}){0,3} \Z"
)


def _leads_to_value(gap: str, mention: Mention) -> bool:
    name = mention.name  # a dot after a short one may mark an abbreviation
    if mention.verdict in (PHRASE, BACKUP_CODES):
        return re.search(r"(?:[:=\n\"'>]|\bis|\bare)[\W\d]*\Z", gap) is not None
    if _GAP_WORDS.fullmatch(gap):
        return gap.count("\n") < 3 and not (gap.startswith(". ") and len(name) > 4)
    return " and " not in gap and _is_linked(gap, "")
