"""Reads the value that is bound to a telling name: assigned to it, labelled by it or under it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from spangate.redaction.detectors.base import Range
from spangate.redaction.detectors.by_name.sensitive_names import (
    BACKUP_CODES,
    PHRASE,
    Sensitivity,
    classify_name,
    is_descriptive,
    scheme_length,
    words_of,
)
from spangate.redaction.detectors.value_heuristics import (
    COMMON_WORDS,
    GRAMMAR,
    is_identifier,
    is_ordinary,
    is_passphrase,
    is_random,
    is_scrambled,
    stands_out,
)
from spangate.text import lazy_regex

MAX_AFTER: Final = 160  # bytes after a name in which a value counts as near
MAX_BEFORE: Final = 80
MAX_MANIFEST: Final = 16_384

# Indentation, a line number, a diff's sign, a bullet or a keyword.
_LINE_PREFIX: Final = lazy_regex(
    rb"(?:[\w./-]*[:-]?\d+(?:[:\t-]|\xe2\x86\x92))?[\s+>*#\"'\[-]*(?:(?i:export|set|env|arg) )?"
)


class NameInText(NamedTuple):
    """A telling name where it stands in a text."""

    text: bytes
    start: int
    end: int
    name: str
    verdict: Sensitivity
    before: bytes  # on its line

    @property
    def starts_line(self) -> bool:
        """Whether the name is the first thing that its line says."""
        return _LINE_PREFIX.fullmatch(self.before) is not None

    def string(self, start: int, end: int) -> str:
        """Return a range of the text."""
        return self.text[start:end].decode(errors="replace")


def end_of(pattern: re.Pattern[bytes], text: bytes, position: int) -> int:
    """Return where a pattern's match at `position` ends, or `position` if there is none."""
    match = pattern.match(text, position)
    return match.end() if match else position


# ---- name = value

_QUOTE: Final = rb"""(?:\\{0,7}["'`])"""
JOINT: Final = lazy_regex(
    rb"""\]? %s? \]? \*{0,2}  # what closes the name
    (?: (?: (?:\??:\ ?|\ ) &?(?:'[a-z]{1,8}\ )?'?  # a type
            (?: [\w.]{0,12}(?i:str|string)\]?\??(?:\ \|\ None)? | \[(?:u8)?\] )
          | \[\w{0,16}\](?=\ =\ ") ) \ ?=(?!=)
      | [ \t]{0,40} (?: => | (?:\|\||\?\??|:)?=(?!=) | <- | :-(?=\S) | :(?![:?]) | %s )
        (?:\*\*(?=\ ))? )"""
    % (_QUOTE, "：|是|为".encode()),
    re.VERBOSE,
)
# YAML's anchors and tags, and wrappers that leave a string what it is.
_LEAD_IN: Final = lazy_regex(
    rb"[ \t]{0,80}(?:&[\w-]{1,40} (?=\S)|!!?[a-z]{1,12} (?=\S))?"
    rb"(?:(?:new )?(?:Some|Secret\w{0,8}|String(?:::from)?|\[\]byte|\w{1,12}\.(?:of|String)"
    rb"|str)\((?=b?[\"']))?"
)
_OPENING: Final = lazy_regex(
    rb"(?:\[\s{0,40}|\(\s{1,40})?[bfruN@]?"
    rb"(\"\"\"|'''|%s|\xe2\x80[\x9c\x98]|\xe3\x80\x8c|<!\[CDATA\[)" % _QUOTE
)
_CLOSERS: Final = {
    "“".encode(): "”|“".encode(),
    "‘".encode(): "’|‘".encode(),
    "「".encode(): "」|「".encode(),
    b"<![CDATA[": rb"\]\]>|<!\[",
}
_NEXT_ITEM: Final = lazy_regex(rb""",\s{0,40}(\\{0,7}["'])(?![\w-]{1,64}\\*["']\s*:)""")
_NEW_VALUE: Final = lazy_regex(rb""" [-=]> (["'])""")  # a plan or a log shows both old and new
_BARE: Final = (
    rb"""(?:[^\s"'`&,;<\\\x80-\xff]|[\xc3-\xdf][\x80-\xbf]|\xc2[\xa1-\xaa]|\xe2\x82\xac"""
    rb"""|\\(?![\\"'])"""
    # Delimiters that delimit nothing.
    rb"""|[&,;<']{1,3}(?![\w.-]{1,64}[=:]|br\b)(?=[A-Za-z0-9!@#$%^*]))"""
)
_BARE_START: Final = lazy_regex(_BARE + b"{1,128}")
_BARE_REST: Final = lazy_regex(_BARE + b"*")
# In a settings file a value runs to the end of its line, whatever delimiters it holds.
_LAST_ON_LINE: Final = lazy_regex(
    rb"(?![^\n]{0,256}[;&,][\w ]{1,32}=)[!-~]{0,128}[\w!#$%&*](?=\r?\n|\Z)"
)
_MORE_WORDS: Final = lazy_regex(
    rb"(?: [A-Za-z\d][\w!@#$%^&*'-]{0,40}){1,24}(?=[ \t]*(?:\r?\n|\Z| #))"
)
_TITLE: Final = lazy_regex(rb"[-* ]*[A-Z][\w-]* (?:\w+ )?")  # as in "Wi-Fi password: ..."
_COOKIES: Final = lazy_regex(rb"""[\w.-]{1,64}=[^\s;"'\\<]+(?:; ?[\w.-]{1,64}=[^\s;"'\\<]*)*""")
# What lies between two strings, as after `input("Password: `, or a template.
_NOT_A_STRING: Final = lazy_regex(r"\s*[,;+%]\s|\)(?:$|[\s,.)])|\s|[,;)\]}]+$|\{\w*\}.*\{|\{\w+\(")
_EXPRESSION: Final = lazy_regex(
    r"""[*&!]{0,2}  # a call or an index
        (?: _* (?:[A-Za-z][a-z]+|[A-Z]{2,}) (?:[A-Z][a-z]+)* (?:(?:[_.]|::|->)[\w.:]*)? [(\[]
          | _[A-Z]\w*\( | [\w.]+\((?:\)|[a-z_]+[,)]) | [a-z]\[
          | [a-z]\w* (?:\??\.[A-Za-z_]\w*)+ [(\[{] | [a-z_]\w*\([a-z_.]*(?:[,)]|$) )
      | [(\[{=|><:\\] | https?://
      | \$\w+(?:->|::|[\[{(]) | [*&$@][a-z_][A-Za-z_.]*[,;)]*$  # a variable
      | (?:self|this|cls|os|args|config|cfg|settings|process|env|request|req|options|var|data)\.
    """,
    re.VERBOSE,
)
_IDENTIFIER: Final = lazy_regex(r"[A-Za-z_][A-Za-z_.]*")
_MEMBER: Final = lazy_regex(
    r"[*&$@!]*[A-Za-z_]\w*(?:(?:\.|->|::)[A-Za-z_][A-Za-z_]*\d{0,3})+\W*|.*[(\[{]"
)
_SENTENCE_GOES_ON: Final = lazy_regex(rb",? (?!and )(?:I|[a-z]+)\b(?![:=])")


def assigned(mention: NameInText) -> list[Range]:
    """Return the value after `name =`, `name:` or `--name`."""
    text = mention.text
    if joint := JOINT.match(text, mention.end):
        return _value_at(mention, joint.end(), joint[0])
    is_option = mention.name.startswith("-") or mention.before.endswith(b"ENV ")
    if is_option and text[mention.end : mention.end + 1] == b" ":
        return _value_at(mention, mention.end + 1, b" ")
    return []


def _value_at(mention: NameInText, position: int, joint: bytes) -> list[Range]:
    start = end_of(_LEAD_IN, mention.text, position)
    if opening := _OPENING.match(mention.text, start):
        return list(_quoted(mention, opening))
    if mention.verdict.spelling:
        return []  # `nearby` reads these, with or without a joint
    start += scheme_length(mention.string(start, start + 16))
    if mention.name.lower().endswith("cookie") and (cookies := _COOKIES.match(mention.text, start)):
        return [cookies.span()]
    return _bare(mention, start, joint, is_apart=joint == b"=" and start > position)


def _quoted(mention: NameInText, opening: re.Match[bytes] | None) -> Iterator[Range]:
    is_list = opening is not None and opening[0].startswith(b"[")
    while opening:
        start = opening.end()
        end = _closing(mention.text, start, opening[1])
        value = mention.string(start, end)
        if len(opening[1]) > 2 and value.strip():  # these may span lines
            lead = len(value) - len(value.lstrip(" \r\n"))
            start, end = start + lead, start + len(mention.text[start:end].rstrip())
            value = value.strip()
        skip = scheme_length(value)
        if mention.verdict.accepts(value[skip:]) and not _is_about_a_secret(value, mention):
            yield start + skip, end
        opening = (_NEXT_ITEM if is_list else _NEW_VALUE).match(mention.text, end + len(opening[1]))


def _is_about_a_secret(value: str, mention: NameInText) -> bool:
    """Whether a string is a prompt, a message, or the name under which a secret is kept."""
    if is_passphrase(value) or (len(value) >= 16 and is_scrambled(value)):
        return False
    if _NOT_A_STRING.match(value) or value.endswith((":", ": ")):
        return True
    if len(value) > MAX_BEFORE or " " in value:
        return not mention.verdict.spelling and len(GRAMMAR.intersection(value.lower().split())) > 1
    if any(map(str.isdigit, value)) or not classify_name(value):
        return False
    words = words_of(value)
    return (value.isupper() and len(words) > 1) or set(words) <= {"x", *words_of(mention.name)}


def _closing(text: bytes, start: int, quote: bytes) -> int:
    """Where a quoted value ends: at a quote that is escaped as deeply as the one that opened it."""
    closer = _CLOSERS.get(quote) or re.escape(quote)
    if quote == b"'":
        closer = rb"(?<!\w')'(?!'\w)"  # SQL doubles a quote inside a string
    line_end = b"" if quote in (b'"""', b"'''", b"<![CDATA[") else rb"|(?=\r?\n)"
    ending = rb"(?<!\\)(?:\\{%d})*?(?=%s)%s|\Z" % (2 * len(quote), closer, line_end)
    match = re.compile(ending).search(text, start)
    return match.end() if match else start


def _bare(mention: NameInText, start: int, joint: bytes, is_apart: bool) -> list[Range]:
    # Judged by its start alone, so that a long run of rejected names is not read again and again.
    text = mention.text
    head = _BARE_START.match(text, start)
    if head is None:
        return []
    end = start + len(trimmed(head[0]))
    value = mention.string(start, end)
    if mention.name == "passwd" and value in ("files", "compat"):
        return []  # nsswitch.conf
    if mention.verdict.certain and joint != b" " and (words := _passphrase(mention, start, joint)):
        return [words]
    if not mention.verdict.accepts(value) or text[head.end() - 1 : head.end() + 1] in (
        b"('",
        b'("',
    ):
        return []
    if not (joint == b"=" and mention.name.isupper() and not is_apart):
        if _EXPRESSION.match(mention.string(*head.span())) and not _is_punctuated_password(value):
            return []
        if is_apart and not (stands_out(value) and "=" not in value.rstrip("=")):
            return []  # `NAME=` may have been left empty
        if _is_code_or_prose(mention, value, joint, text[end : end + 24]):
            return []
    end = start + len(trimmed(text[start : end_of(_BARE_REST, text, start)]))
    if mention.starts_line and not mention.before.endswith((b'"', b"'")):
        end = max(end, end_of(_LAST_ON_LINE, text, start))
    return [(start, end)]


def _is_punctuated_password(value: str) -> bool:
    """True of `[x9Q2mP7k` and `Xk(9q2mP`, whose bracket opens nothing."""
    if any(mark in value for mark in ")]}=/") or value[-1] in "([{" or value.count(":") > 1:
        return False
    return is_random(re.sub(r"[(\[{|><:]", "", value)) and not re.search(r"[a-z]{4}[(\[{]", value)


def _passphrase(mention: NameInText, start: int, joint: bytes) -> Range | None:
    """Several words that fill a line of a settings file."""
    first = end_of(_BARE_START, mention.text, start)
    more = _MORE_WORDS.match(mention.text, first)
    is_label = mention.before.endswith(b"name: ")
    if more is None or not (is_label or mention.starts_line or _TITLE.fullmatch(mention.before)):
        return None
    words = mention.string(start, more.end()).split()
    if COMMON_WORDS.intersection(word.lower() for word in words[1:]) or words[0].lower() in GRAMMAR:
        return None
    if not re.fullmatch(r"[\w!@#$%^&*-]+", words[0]) or not mention.verdict.accepts(words[0]):
        return None
    if joint == b"=" and (len(words) < 3 or stands_out(words[0])):
        # `PASSWORD=x command` runs a command.
        return (start, more.end()) if any(map(stands_out, words[1:])) else None
    is_prose = words[0].istitle() and not any(map(stands_out, words))
    return None if is_prose else (start, more.end())


def trimmed(value: bytes) -> bytes:
    """Return a value without the punctuation of the sentence or the brackets around it."""
    closers = bytes(close for open_, close in (b"()", b"[]", b"{}") if open_ not in value)
    return value.rstrip(b".:" + closers)


def _is_code_or_prose(mention: NameInText, value: str, joint: bytes, after: bytes) -> bool:
    if joint == b" " and (value.startswith("-") or value.isupper() or len(value) < 4):
        return not stands_out(value) or value.startswith("--")
    if value.isdigit():
        return len(value) < 4
    if not _IDENTIFIER.fullmatch(value):
        is_argument = (
            after.startswith((b",", b")", b"}")) and value[-1].isalpha() and classify_name(value)
        )
        is_member = re.search(r"\.[A-Za-z_]+$", value) is not None
        if is_identifier(value) and (
            is_argument or is_member or _is_used_as_variable(mention, value)
        ):
            return True
        return is_ordinary(value) and not mention.starts_line
    if is_random(value):
        return False
    if value.lower() in COMMON_WORDS or mention.name.lower().endswith(value.lower()):
        return True
    if _is_used_as_variable(mention, value):
        return True
    if joint == b" ":
        return not GRAMMAR.isdisjoint(after.decode("latin-1").partition("\n")[0].split())
    if (
        joint == b"="
        and not after.startswith((b",", b")"))
        and not ("_" in value and classify_name(value))
    ):
        return False  # a shell, a query or a connection string
    is_variable = "_" in value or "." in value or not (value.islower() or value.istitle())
    if b"=" in joint:
        is_statement = after.startswith((b";", b" ")) or not mention.starts_line
        return len(value) < 6 or is_variable or (joint != b"=" and is_statement)
    if after.startswith((b",", b")", b"}", b";", b" }", b" |", b" =", b" ?", b" &", b" {", b"<")):
        return is_variable or not value.islower() or len(value) < 8
    return _SENTENCE_GOES_ON.match(after) is not None


def _is_used_as_variable(mention: NameInText, word: str) -> bool:
    if mention.name.startswith(("self.", "this.", "_")):
        return True
    around = mention.text[max(mention.start - 1000, 0) : mention.end + 200]
    uses = around.split(word.encode())[1:]
    return len(uses) > 1 and any(use.startswith((b" =", b" :=", b": ", b"(", b"[")) for use in uses)


# ---- PASSWORD 'value', setPassword("value") and "my password is swordfish."

_STATED: Final = lazy_regex(rb"""(?: (?:is|was|to):?)? (?=["'\xe2])| (?:is|to) (?=`)|\((?=["'])""")
_FALLBACK: Final = lazy_regex(rb"""["']?[\])]? (?:\|\||\?[?:]|or|(?<=["']\) )\{) (?=["'])""")
_COMPARED: Final = lazy_regex(rb"""["']?[\])]? ?[!=]==? ?(?=["'][^\s"']{6})""")
_SETTING: Final = lazy_regex(rb"[ \t]{1,40}([a-z][a-z\d -]{4,80}[a-z\d])(?=\r?\n|\Z)")
_OTHER_SETTING: Final = lazy_regex(
    rb"(?m)^(?:(?:user|username|login|host)[ \t]+\S+|Key +Value)\r?$"
)
_DIRECTIVES: Final = ("requirepass", "masterauth", "rootpw", "bindpw")  # never words of prose
_KUBERNETES_NAME: Final = lazy_regex(rb' "[a-z][a-z.-]{1,62}" (?:not found|already exists|deleted)')
_STATED_WORD: Final = lazy_regex(
    rb" is:? ([A-Za-z]{6,32}|[A-Za-z]{3,16}(?:-[A-Za-z]{3,16}){2,8})(?:[.,!](?!\w)|\r?\n|\Z)"
)
_ADJECTIVE: Final = lazy_regex(
    rb"(?i)\w+(?:ed|ing|[ai]ble|al|ive|[ao]ry|less|[ae]nt|ly|ous|ic|ct|en|wn|id|ful|er|est)"
    rb"|(?:in)?secure|simple|strong|secret|unique|private|complex|random|enough|plaintext|unsafe"
    rb"|incomplete|password"
)


def stated(mention: NameInText) -> list[Range]:
    """Return the string or the word that follows a name with no sign between them."""
    text, name = mention.text, mention.name.lower()
    if not mention.verdict.certain:
        return []
    if name in ("secret", "secrets") and _KUBERNETES_NAME.match(text, mention.end):
        return []
    if quote := _STATED.match(text, mention.end):
        is_setter = name.rpartition(".")[2].startswith(("set", "with", "password", "equals"))
        return _value_at(mention, quote.end(), b" ") if is_setter or quote[0] != b"(" else []
    sign = _FALLBACK.match(text, mention.end) or (
        "pass" in name and _COMPARED.match(text, mention.end)
    )
    if sign:
        ranges = _value_at(mention, sign.end(), b" ")
        return [each for each in ranges if mention.string(*each) not in COMMON_WORDS]
    if (name in _DIRECTIVES or not mention.before) and (
        setting := _SETTING.match(text, mention.end)
    ):
        return [setting.span(1)] if _is_among_settings(mention, setting[1].decode()) else []
    word = _STATED_WORD.match(text, mention.end)
    if word is None or "pass" not in name or _ADJECTIVE.fullmatch(word[1]):
        return []
    return [word.span(1)] if mention.verdict.accepts(word[1].decode()) else []


def _is_among_settings(mention: NameInText, value: str) -> bool:
    """Whether `password some words` is a line of a settings file or a listing, and not of prose."""
    if not (is_passphrase(value) if " " in value else value not in COMMON_WORDS):
        return False
    if mention.name in _DIRECTIVES:
        is_set = mention.starts_line or mention.before.lower().endswith(b"set ")
        return is_set and mention.verdict.accepts(value)
    around = mention.text[max(mention.start - MAX_AFTER, 0) : mention.end + MAX_AFTER]
    return mention.verdict.accepts(value) and _OTHER_SETTING.search(around) is not None


# ---- <name>value</name>, and name=NAME value=VALUE

_OPEN_TAG: Final = lazy_regex(rb"<(?:\w+:)?\Z")
_ELEMENT: Final = lazy_regex(
    rb"(?: [^<>]{0,200}[^<>/])?>\s{0,80}(?:(?=<!\[CDATA\[)|([^<>\n]{1,4096})\s{0,80}</)"
)
_FORM_PART: Final = lazy_regex(
    rb'"\r?\n(?:Content-[^\n]{1,80}\n){0,3}\r?\n([^\r\n]{1,4096})\r?\n--'
)
# A browser test finds a field by its label, and then types into it.
TYPED_INTO: Final = (
    rb"""[\\"'\]/][^\n()]{0,24}\)\.(?:fill|type|send_?[kK]eys|press_?[sS]equentially|setValue)\("""
)
_TYPED_INTO: Final = lazy_regex(TYPED_INTO)
_DEFINITION: Final = lazy_regex(
    rb":?</(?:dt>\s{0,80}<dd|th>\s{0,80}<td)\b[^<>]{0,200}>(?:<\w[^<>]{0,80}>){0,2}([^<>\n]{1,200})</"
)
_RECORD_FIELD: Final = lazy_regex(rb" {1,64}(?:\||\xe2\x94\x82) ([^\r\n]{0,4096}\S)")
_VALUE_FIELD: Final = lazy_regex(
    rb"(?i)(?:[\s\"',;{(]|Parameter)(?:--?)?(?:value|val|default|text|content|body)"
    rb"(?:%s?[ \t]{0,40}(?:=>|[:=])|(?<=-value) |(?<=-body) )"
    rb"|<(?:[\w-]{0,12}value|string)>" % _QUOTE
)
_VALUE_NEXT: Final = lazy_regex(
    rb"""(?s).{0,2}(?:(?:[\s"',;{(]-{0,2}|Parameter)value[\\"'`\s]{0,48}[:=]|.-value """
    rb"|<[\w-]{0,12}value>)"
)
_VALUE_BEFORE: Final = lazy_regex(
    rb"""(?i)\bvalue["']?[ ]?[:=][ ]?(?=["'][^<>{}\n]{1,200}\Z|[^\n]+\n +name: \Z)"""
)
_AS_A_LABEL: Final = lazy_regex(
    rb"""(?i)(?:(?:name|key|id|type|label|selector|field|element|placeholder|for|variable|output)"""
    rb"""\\*["']?[ \t]*[:=> ]|secret set)[ \t]*\\*["']?[\w/#.\[=' -]{0,40}\Z"""
)
_NEXT_RECORD: Final = lazy_regex(
    rb"(?i)[}]|/>|\n\s*- |\n\n|\bname[\"']?\s?[:=>]\s*[\"']?\w+[\"']?\s*[,\n<]"
)
_SECOND_ARGUMENT: Final = lazy_regex(
    rb"\]?%s\]?, {0,24}(?=[bu]?%s[^\n]{1,200}?%s ?[,)\]])" % (_QUOTE, _QUOTE, _QUOTE)
)
_SETTER: Final = lazy_regex(
    rb"(?i)(?:env|environ\.get|fetch|define|put|set\w{0,12}|fill|type"
    rb"|add\w{0,9}header)\(\s?\\*[\"'][^\"']{0,30}\Z"
)


def labelled(mention: NameInText) -> list[Range]:
    """Return the value of the element, form part, record or call that the name labels."""
    text, before = mention.text, mention.before
    if _OPEN_TAG.search(before) and (element := _ELEMENT.match(text, mention.end)):
        if element[1] is None:
            return _value_at(mention, element.end(), b">")
        end = element.start(1) + len(element[1].rstrip())
        fits = mention.verdict.accepts(mention.string(element.start(1), end))
        return [(element.start(1), end)] if fits else []
    if part := _FORM_PART.match(text, mention.end):
        return [part.span(1)] if mention.verdict.accepts(mention.string(*part.span(1))) else []
    if typed := _TYPED_INTO.match(text, mention.end):
        return list(_quoted(mention, _OPENING.match(text, typed.end())))
    if cell := _cell_beside(mention):
        return [cell.span(1)] if mention.verdict.accepts(mention.string(*cell.span(1))) else []
    second = _SECOND_ARGUMENT.match(text, mention.end)
    if second and (_SETTER.search(before) or mention.name.startswith("--")):
        ranges = _value_at(mention, second.end(), b",")
        return [each for each in ranges if not mention.string(*each).startswith("-")]
    if not _VALUE_NEXT.match(text, mention.end) and not _AS_A_LABEL.search(before):
        return []
    field = _VALUE_FIELD.search(text, mention.end, mention.end + MAX_AFTER)
    if field and not _NEXT_RECORD.search(text, mention.end, field.start()):
        return _value_at(mention, field.end(), b":")
    field = _VALUE_BEFORE.search(text, max(mention.start - MAX_AFTER, 0), mention.start)
    return _value_at(mention, field.end(), b":") if field else []


def _cell_beside(mention: NameInText) -> re.Match[bytes] | None:
    """The value in a list of one field to a row: HTML's, or the expanded output of psql."""
    text = mention.text
    if cell := _DEFINITION.match(text, mention.end):
        value = mention.string(*cell.span(1))  # a manual explains the name here
        is_value = is_passphrase(value) if " " in value else value.lower() not in COMMON_WORDS
        return cell if is_value else None
    cell = None if mention.before else _RECORD_FIELD.match(text, mention.end)
    first = max(mention.start - MAX_MANIFEST, 0)
    return cell if cell and text.rfind(b"[ RECORD ", first, mention.start) >= 0 else None


# ---- name:
#        value

_BLOCK_OPENING: Final = lazy_regex(
    rb"""(?: [ \w()'-]{0,60}(?=:) | ["'\]*]{0,3} ) [ \t]{0,40} (?:[:=]|\xef\xbc\x9a)? \*{0,2}
    [ \t]{0,9} (?: (?P<scalar> [|>][+-]? | <<[-~]?["']?[A-Z]{2,12}["']? ) | [\[{\\] | (?<=[ =])\( )?
    [ \t]{0,9} \r?\n""",
    re.VERBOSE,
)
_DOCUMENT_EDGES: Final = (b"\n---", b"apiVersion:", b"\nkind: ")
_DATA: Final = lazy_regex(rb"(?m)^ *(?:stringData|data):\r?\n")
_BLOCK_LINE: Final = lazy_regex(
    rb"""(?P<indent>[ \t+]*)(?P<bullet>(?:[-*>]|\xe2\x80\xa2|\d\d?[.)]) +)?"""
    rb"""(?:["']?(?P<key>[\w.-]{1,64})["']?[ \t]*(?::[ \t]+|=>?[ \t]*(?=[^\s=])))?"""
    rb"""(?P<quote>["'`]?)(?P<value>[^\n]*?)(?P=quote),?[ \t\r]{0,9}(?:\n|\Z)"""
)


def block(mention: NameInText) -> tuple[list[Range], int]:
    """Return the values in the lines that belong to the name, and where those lines end."""
    text, verdict = mention.text, mention.verdict
    if mention.name == "Secret" and mention.before.endswith(b"kind: "):
        return _kubernetes_data(mention)
    opening = _BLOCK_OPENING.match(text, mention.end)
    if opening is None or verdict in (PHRASE, BACKUP_CODES):
        return [], 0
    before = mention.before
    is_section = before.lstrip().startswith(b"[") and opening[0].startswith(b"]")
    has_fields = is_section or mention.starts_line or b"{" in opening[0]
    depth = -1 if is_section else len(before) - len(before.lstrip(b" \t+-"))
    if (opening["scalar"] or b"").startswith(b"<<"):
        marker = b"\n" + opening["scalar"].lstrip(b"<-~").strip(b"\"'")
        end = text.find(marker, opening.end(), opening.end() + MAX_MANIFEST)
        if end > 0 and verdict.accepts(mention.string(opening.end(), end)):
            return [(opening.end(), end)], end
    lines = list(_lines_under(text, opening.end(), depth))
    if not lines:
        return [], 0
    if opening["scalar"] and verdict.certain:
        return [(lines[0].end("indent"), lines[-1].end("value"))], lines[-1].end()
    ranges = []
    for line in lines:
        value = mention.string(*line.span("value"))
        if line["key"] and (not has_fields or is_descriptive(line["key"].decode())):
            continue
        is_only = len(lines) == 1 and mention.starts_line and not (line["key"] or line["bullet"])
        is_word = is_only and value.isalpha() and value.islower() and value not in COMMON_WORDS
        test = verdict.accepts if is_word or opening["scalar"] else verdict.linked
        if test(value) and (line["quote"] or not is_code(value)):
            ranges.append(line.span("value"))
    return ranges, lines[-1].end()


def _kubernetes_data(mention: NameInText) -> tuple[list[Range], int]:
    """Every value of a Secret, whose `data` may stand above its `kind`."""
    text, depth = mention.text, len(mention.before) - len(b"kind: ")
    first, last = max(mention.start - MAX_MANIFEST, 0), mention.end + MAX_MANIFEST
    line_start = max(mention.start - len(mention.before) - 1, 0)
    start = max(first, *(text.rfind(edge, first, line_start) for edge in _DOCUMENT_EDGES))
    ends = (text.find(edge, mention.end, last) for edge in _DOCUMENT_EDGES)
    end = min((each for each in ends if each >= 0), default=last)
    ranges = [
        line.span("value")
        for data in _DATA.finditer(text, start, end + 1)
        for line in _lines_under(text, data.end(), depth)
        if len(line["value"]) > 2 and mention.verdict.accepts(mention.string(*line.span("value")))
    ]
    return ranges, max(ranges[-1][1], end) if ranges else end


def _lines_under(text: bytes, position: int, depth: int) -> Iterator[re.Match[bytes]]:
    while position < len(text) and (line := _BLOCK_LINE.match(text, position)):
        is_inside = len(line["indent"]) > depth or (line["bullet"] and len(line["indent"]) == depth)
        if (
            not is_inside
            or not line[0].strip()
            or (depth < 0 and line["value"].startswith(b"[") and not line["key"])
        ):
            return
        yield line
        position = line.end()


def is_code(value: str) -> bool:
    """Return whether a value without quotes is an expression."""
    return _EXPRESSION.match(value) is not None or _MEMBER.fullmatch(value) is not None
