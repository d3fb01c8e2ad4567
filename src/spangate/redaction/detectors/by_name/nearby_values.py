"""Finds values that only stand near a telling name, and look like what it names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from spangate.redaction.detectors.base import Range
from spangate.redaction.detectors.by_name.assignments import (
    JOINT,
    MAX_AFTER,
    NameInText,
    end_of,
    is_code,
    trimmed,
)
from spangate.redaction.detectors.by_name.sensitive_names import (
    BACKUP_CODES,
    HINT,
    KEY,
    PHRASE,
    is_descriptive,
    telling_field,
)
from spangate.redaction.detectors.value_heuristics import (
    is_bare_key,
    is_hash_or_id,
    is_identifier,
    is_password_like,
    is_random,
    is_scrambled,
    is_unlike_an_id,
    is_weak_password,
    stands_out,
)
from spangate.text import lazy_regex

MAX_PIECE: Final = 1024  # bytes by which a value may run on past the window
MAX_BEFORE_NUMBER: Final = 64
_MASK: Final = b"\xff"  # fills a pseudonym


def near(mention: NameInText) -> list[Range]:
    """Return the values that look like secrets on the name's line or just below it."""
    text = mention.text
    end = text.find(b"\n", mention.end, mention.end + MAX_AFTER)
    end = mention.end + MAX_AFTER if end < 0 else end
    if _MASK in text[mention.end : end]:
        return []  # redacted before; going on would take more with each pass
    if mention.verdict.spelling:
        return _spelled(mention, mention.verdict.spelling)
    if generated := _generated(mention):
        return generated
    again = text.find(text[mention.start : mention.end], mention.end, end)  # it reads on from there
    ranges = list(_after(mention, end if again < 0 else again + 1))
    if ranges or mention.verdict is KEY:
        return ranges
    if again >= 0:
        return list(_before(mention))
    return _alone_on_next_line(mention) or list(_before(mention)) or _below(mention, end)


# ---- the words and strings around a name


class _Piece(NamedTuple):
    """A word or a quoted string that could be a value."""

    start: int
    end: int
    value: str
    gap: str  # what stands before it, from where the search began
    is_quoted: bool
    labels: str  # names of its own, as the `a=b=` in `a=b=value`
    label: str  # the last of them
    joint: bytes


_PIECE: Final = lazy_regex(
    rb"""
    (?P<labels> (?: \\*["']? -{0,2} (?P<label> [A-Za-z_] (?:[A-Za-z_.-]|\d(?![A-Za-z])){0,40} )
                    (?P<joint> \\*["']? (?: \ ?=>?\ ? | :\ ?(?!//) ) ) ){0,3} )
    (?: (?<![A-Za-z]{3}) (?P<quote> \\*["'`] )  # no apostrophe
        (?P<quoted> (?![),\]]) [^\s"'`]{1,4096}? ) [\r\n]? (?P=quote)
      | (?P<bare> [^\s"'`<>|,;(){}\[\]*=\\\x80-\xff]
                  (?: [^\s"'`<>|,;\\\x80-\xff] | [\xc3-\xc9][\x80-\xbf] ){0,4096} ) )
    """,
    re.VERBOSE,
)
_NO_VALUE: Final = lazy_regex(
    r"""  \w=[^=]+=[^=] | [?&/][\w-]+=[^=] | ^//  # part of a URL
        | a-z | 0-9                               # a pattern
        | ^[a-z_]+=\w | ^\d+\] | \w\(\w+= | ^\w+!r  # code""",
    re.VERBOSE,
)
_IN_CODE: Final = lazy_regex(r"^(?:[.)(\[]|, )|\w[(\[]|[=!:]=|&&|\|\||[<>]=")
_VALUE_LABEL: Final = lazy_regex(
    r"(?i)value|default|text|plain|body|data|literal|string|new|old|pass"
)


def _pieces(mention: NameInText, first: int, end: int) -> Iterator[_Piece]:
    """Those that begin in a range, without those that are code."""
    position = first
    while (match := _PIECE.search(mention.text, position, end + MAX_PIECE)) and match.start() < end:
        position = match.end()
        start, stop = match.span("quoted" if match["quoted"] else "bare")
        head = mention.string(start, min(stop, start + MAX_AFTER)) if stop - start >= 6 else ""
        if not head or _NO_VALUE.search(head) or (match["bare"] and is_code(head)):
            continue
        if match["bare"]:
            stop = start + len(trimmed(trimmed(match["bare"]).rstrip(b"*?")))
        value, gap = mention.string(start, stop), mention.string(first, start)
        labels, label = match["labels"].decode(), (match["label"] or b"").decode()
        yield _Piece(start, stop, value, gap, not match["bare"], labels, label, match["joint"])


def _is_of_something_else(piece: _Piece, any_label_will_do: bool = False) -> bool:
    """Whether a value has a name of its own, as in `request_id=...` or "commit ..."."""
    label, gap = piece.label, piece.gap
    if not label:
        word = re.search(r"([A-Za-z_]+)[ \"'#]+\Z", gap[-32:])
        return word is not None and is_descriptive(word[1])
    if is_descriptive(label):  # but "the password for the zip file: ..." is the password
        return not gap.startswith(" for the ") or label.lower().endswith(("user", "id"))
    if any_label_will_do or (label.isupper() and " set " in gap):
        return False
    is_value = _VALUE_LABEL.search(piece.labels) or telling_field(label)
    return not is_value and piece.joint.strip() != b":"


def _is_loose_password(mention: NameInText, piece: _Piece) -> bool:
    """Whether a value that nothing ties to the name can only be a password."""
    value = piece.value
    if not mention.verdict.certain or not (is_unlike_an_id(value) or is_bare_key(value)):
        return False
    return (
        piece.is_quoted or is_random(value) or not (value.isalnum() or _IN_CODE.search(piece.gap))
    )


# ---- after the name: "the password for the database is ...", `login("bob", "...")`

_PUNCTUATION_OR_TAG: Final = r"(?:[^\w<]|<[^<>]*>|<(?![^<>]*>))"
_LINK: Final = lazy_regex(
    rf"""{_PUNCTUATION_OR_TAG}* | 's\ ?
    | (?: [^.!?;,，。\n] | \.\w )* (?:\b|(?![a-z]))  # words of the same clause, and then a verb
      (?: is|are|was|to|be|now|as|ist|lautet|est|es|é|è|är|er|jest|là|на|это|は|는|은|是|为|為|成了?
        | [:=→—–：] | -> ) (?:\ now)? (?: [\s"'`*:(\\] | <[^<>]*> )*""",
    re.VERBOSE,
)
_DIRECT: Final = lazy_regex(r" (?:(?:is|was|to):? )?")
_LINK_TO_DIGITS: Final = lazy_regex(r" |(?: for [\w ]+)?(?::| is) ")
_TYPES: Final = lazy_regex(r"(?i)(?:fill|type|send_?keys|string|some|text|value)\(\W\Z")
_ENDS_THE_LINE: Final = lazy_regex(rb"( [\w @.'-]{1,80}(?::| is) )([!#-&(-~]{8,64})(?=\r?\n|\Z)")


def _generated(mention: NameInText) -> list[Range]:
    """A password that ends its sentence, and holds what would end a word: `q,Fh7;uLk>2e`."""
    found = _ENDS_THE_LINE.match(mention.text, mention.end) if mention.verdict.certain else None
    if found is None or not re.search(rb"[,;<>|(){}\[\]*=]", found[2].strip(b"*").rstrip(b".,;)=")):
        return []
    return [found.span(2)] if is_scrambled(found[2].decode()) and _links(found[1].decode()) else []


def _after(mention: NameInText, end: int) -> Iterator[Range]:
    joint = JOINT.match(mention.text, mention.end)
    opener = mention.text[joint.end() : joint.end() + 2].strip()[:1] if joint else b""
    is_container = opener in (b"{", b"[", b"(")
    previous = ""
    for piece in _pieces(mention, mention.end, end):
        is_rest_of_name = not piece.gap and mention.name.isascii()
        is_inside = is_container or (mention.verdict.certain and piece.gap.startswith("("))
        if is_rest_of_name or _is_of_something_else(piece, is_inside) or _is_variable(piece):
            continue
        # After one secret, a second has to be of its sort, or it is an id that follows.
        is_alike = not previous or is_hash_or_id(piece.value) == is_hash_or_id(previous)
        if (is_alike or is_container) and _fits_after(mention, piece, is_container):
            previous = piece.value
            yield piece.start, piece.end


def _is_variable(piece: _Piece) -> bool:
    """Code has its literals in quotes, so what has none is a name, unless it is random."""
    value = piece.value
    if piece.is_quoted:
        return False
    if is_identifier(value) and not (_DIRECT.fullmatch(piece.gap) and value[-1].isdigit()):
        return True
    return _IN_CODE.search(piece.gap) is not None and not is_random(value)


def _fits_after(mention: NameInText, piece: _Piece, is_container: bool) -> bool:
    verdict, value, gap = mention.verdict, piece.value, piece.gap
    is_argument = piece.is_quoted and (is_container or "(" in gap)
    if verdict is KEY:
        return verdict.linked(value) and (is_argument or _links(gap))
    if is_argument or gap.endswith(" / "):
        # A word with digits may as well be a user's name, unless it is typed or follows one.
        is_last = not mention.text.startswith(b",", piece.end + 1)
        is_given = gap.endswith((" / ", '", "', "', '")) or (verdict.certain and _TYPES.search(gap))
        if is_last and is_given and is_weak_password(value):
            return True
        return is_password_like(value) or (is_container and verdict.linked(value))
    if gap != " " and verdict is not HINT and _DIRECT.fullmatch(gap):
        return stands_out(value)
    is_count = value.isdigit() and not piece.is_quoted and not _LINK_TO_DIGITS.fullmatch(gap)
    return verdict.linked(value) if _links(gap) and not is_count else verdict.nearby(value)


def _links(gap: str) -> bool:
    """Whether these words tie a value to the name, as "for the database is" does."""
    if not _LINK.fullmatch(gap):
        return False
    words = re.findall(r"[A-Za-z]+", re.sub(r"<[^<>]*>|\[[^\[\]]*\]", "", gap))
    if not words or words[0] in ("for", "of", "to", "on", "is", "was", "has", "will", "used"):
        return words[-2:] not in (["sent", "to"], ["due", "to"])
    return not any(map(is_descriptive, words)) and "sent" not in words  # as in "reset link:"


# ---- before the name: "use ... as the password", `echo ... | login --password-stdin`

_CALLS_IT: Final = lazy_regex(rb"""["'`]? (?:is|as|was)(?: [\w'-]{1,12}){0,4} \Z""")
_GIVES: Final = lazy_regex(
    r"(?i)\b(?:typ(?:e|ed|ing)|enter(?:ed)?|input|us(?:e|ed|ing)|tr(?:y|ied)|pasted?"
    r"""|put|fill(?:ed)?|echo):? ["'`]?\Z"""
)


def _before(mention: NameInText) -> Iterator[Range]:
    text, first = mention.text, mention.start - len(mention.before)
    is_cut = first > 0 and text[first - 1 : first] != b"\n"
    earlier = text.rfind(text[mention.start : mention.end], first, mention.start)
    for piece in _pieces(mention, max(first, earlier), mention.start):
        if piece.end > mention.start or (is_cut and piece.start == first):
            continue
        between = text[piece.end : mention.start]
        is_comment = b" # " in between or b" // " in between
        if _fits_before(mention, piece, between) and not _is_of_something_else(piece, is_comment):
            yield piece.start, piece.end


def _fits_before(mention: NameInText, piece: _Piece, between: bytes) -> bool:
    verdict, value = mention.verdict, piece.value
    if verdict is HINT or (is_identifier(value) and not piece.is_quoted):
        return False
    if _CALLS_IT.match(between):
        return verdict.linked(value)
    is_piped, is_given = b" | " in between or b" > " in between, _GIVES.search(piece.gap)
    if verdict.certain and is_given and (is_piped or piece.is_quoted) and is_weak_password(value):
        return True
    if is_piped or is_given or (piece.is_quoted and verdict.certain):
        return verdict.nearby(value)
    return _is_loose_password(mention, piece)


# ---- below the name

_NEXT_LINE: Final = lazy_regex(
    rb"""(?P<rest> [^\n]{0,120} ) \n
    (?P<apart> (?: [ \t\r]{0,40} (?:```\w{0,12}\r?)? \n ){0,3}
               [ \t>+]{0,40} (?:<\w[^<>\n]{0,80}>){0,3} )
    (?: (?i: user|customer|caller|human|a|answer|output|stdout|value|text|-\ text|me ) :\ + )?
    ["'`*]{0,2} (?P<value> [^\s"'`<]{6,4096}? ) ["'`*]{0,2} [,;)]{0,2} [ \t\r]{0,9} (?:</|\n|\Z)
    """,
    re.VERBOSE,
)
_LINES_BELOW: Final = lazy_regex(rb"(?:\n[\w.@-]{1,40}\r?)?\n[^\n]{0,80}")  # a user may come first


def _alone_on_next_line(mention: NameInText) -> list[Range]:
    line = _NEXT_LINE.match(mention.text, mention.end)
    if line is None:
        return []
    verdict, value = mention.verdict, mention.string(*line.span("value"))
    if is_code(value) or is_identifier(value.rstrip(":")) or re.match(r"[\w.-]+[=:][^=]|-", value):
        return []
    rest = re.sub(rb"<[^<>]*>", b"", line["rest"]).strip(b" \r*")
    ends_line = len(rest) < 3
    # A heading over a cell or a code block, or a command over its output.
    is_heading = ends_line and (line["apart"].strip(b" \t>+") or b"$ " in mention.before)
    if verdict is not HINT and (is_heading or rest.endswith((b":", b"?", b"is", "：".encode()))):
        fits = verdict.linked(value)
    else:
        is_id = is_hash_or_id(value) and not is_bare_key(value)
        fits = verdict.nearby(value) and (ends_line or not is_id)
    return [line.span("value")] if fits else []


def _below(mention: NameInText, line_end: int) -> list[Range]:
    """As in a script that waits for "Password:" and sends one on its next line."""
    end = end_of(_LINES_BELOW, mention.text, line_end)
    if not mention.verdict.certain or _MASK in mention.before + mention.text[line_end:end]:
        return []
    for piece in _pieces(mention, line_end, end):
        is_free = not piece.label or piece.joint == b":" or _VALUE_LABEL.fullmatch(piece.label)
        is_own = is_free and "=" not in piece.gap and not _is_of_something_else(piece)
        if is_own and _is_loose_password(mention, piece):
            return [(piece.start, piece.end)]
    return []


# ---- numbers, codes and phrases, which may hold spaces

_BEFORE_NUMBER: Final = lazy_regex(
    rf"(?i)(?:{_PUNCTUATION_OR_TAG}|[是为為は]|\b(?:on|at|us|me|is|of)\b)*|.*value\W*"
)
_BEFORE_LIST: Final = lazy_regex(r"""(?:[:=\n"'>]|\bis|\bare)[\W\d]*\Z""")
_BETWEEN_CODES: Final = lazy_regex(rb"""(?:[\s,;|"'`*-]|\d\d?[.)] |and |\xe2\x80\xa2){1,24}""")
_CODE_FIRST: Final = lazy_regex(
    rb"(?<![\w.-])(\d[\d -]{2,20}\d) (?:is|as) (?:your|my|the)(?: \w{1,16}){0,3} \Z"
)


def _spelled(mention: NameInText, spelling: re.Pattern[bytes]) -> list[Range]:
    text, verdict = mention.text, mention.verdict
    position, ranges = mention.end, list[Range]()
    limit = position + (MAX_AFTER if verdict in (PHRASE, BACKUP_CODES) else MAX_BEFORE_NUMBER)
    while (found := spelling.search(text, position, limit + 400)) and found.start() < limit:
        position = found.end()
        if not verdict.accepts(found[0].decode(errors="replace")):
            continue
        if ranges and not _BETWEEN_CODES.fullmatch(text, ranges[-1][1], found.start()):
            break
        if ranges or _leads_to_value(mention, mention.string(mention.end, found.start())):
            ranges.append(found.span())
            limit = position + 24
            if verdict is not BACKUP_CODES and b"[" not in text[mention.end : ranges[0][0]]:
                break
    given = None if ranges else _CODE_FIRST.search(mention.before)
    if given and verdict.accepts(given[1].decode()):
        start = mention.start - len(mention.before) + given.start(1)
        return [(start, start + len(given[1]))]
    return ranges


def _leads_to_value(mention: NameInText, gap: str) -> bool:
    if mention.verdict in (PHRASE, BACKUP_CODES):
        return _BEFORE_LIST.search(gap) is not None
    if _BEFORE_NUMBER.fullmatch(gap):
        ends_sentence = gap.startswith(". ") and len(mention.name) > 4  # unlike `Tel. `
        return gap.count("\n") < 3 and not ends_sentence
    return " and " not in gap and _links(gap)
