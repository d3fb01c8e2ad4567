"""Finds the value that is assigned to a sensitive name: `name = value`, `name: value`, `--name x`.

Most of the work is to tell a secret from what code and prose put in the same place, such as
`password = get_password()`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Final

from spangate.redaction.detectors.base import Range, skip
from spangate.redaction.detectors.by_name.name_classifier import (
    MAX_BYTES_AFTER_NAME,
    FoundName,
    classify_name,
    measure_auth_scheme,
    split_name,
)
from spangate.redaction.detectors.value_heuristics import (
    COMMON_WORDS,
    GRAMMAR_WORDS,
    is_generated_password,
    is_identifier,
    is_non_word,
    is_ordinary,
    is_passphrase,
    is_random,
)
from spangate.text import lazy_regex

ESCAPED_QUOTE: Final = rb"""(?:\\{0,7}["'`])"""  # inside up to three levels of quoting
ASSIGNMENT_OPERATOR: Final = lazy_regex(
    rb"\]?%s?\]?\*{0,2}"
    % ESCAPED_QUOTE  # what closes the name, such as "] or **
    # A type and then an equals sign, as in `: Optional[str] =`, ` string =` or `[16] = "`.
    + rb"(?:(?:(?:\??: ?| )&?(?:'[a-z]{1,8} )?'?"
    rb"(?:[\w.]{0,12}(?i:str|string)\]?\??(?: \| None)?|\[(?:u8)?\])"
    rb'|\[\w{0,16}\](?= = ")) ?=(?!=)'
    # Or only an operator: `=>`, `=`, `??=`, `:=`, `<-`, `:-x`, `:`, or one of Chinese.
    + rb"|[ \t]{0,40}(?:=>|(?:\|\||\?\??|:)?=(?!=)|<-|:-(?=\S)|:(?![:?])|%s)" % "：|是|为".encode()
    + rb"(?:\*\*(?= ))?)"  # the end of Markdown's bold
)
_BEFORE_VALUE: Final = lazy_regex(
    rb"[ \t]{0,80}(?:&[\w-]{1,40} (?=\S)|!!?[a-z]{1,12} (?=\S))?"  # YAML's anchor or tag
    # A wrapper that leaves a string as it is, as in `SecretStr("` or `String::from("`.
    rb"(?:(?:new )?(?:Some|Secret\w{0,8}|String(?:::from)?|\[\]byte|\w{1,12}\.(?:of|String)|str)"
    rb"\((?=b?[\"']))?"
)
_COOKIES: Final = lazy_regex(  # `sid=abc; theme=dark`
    rb"""[\w.-]{1,64}=[^\s;"'\\<]+(?:; ?[\w.-]{1,64}=[^\s;"'\\<]*)*"""
)


def find_assigned_values(found: FoundName) -> list[Range]:
    """Return the secrets after `name =`, `name:`, `--name` or a Dockerfile's `ENV name`."""
    if operator := ASSIGNMENT_OPERATOR.match(found.text, found.end):
        return read_values(found, operator.end(), operator[0])
    needs_no_operator = found.name.startswith("-") or found.before.endswith(b"ENV ")
    if needs_no_operator and found.text.startswith(b" ", found.end):
        return read_values(found, found.end + 1, b" ")
    return []


def read_values(found: FoundName, position: int, operator: bytes) -> list[Range]:
    """Return the secrets in the quoted or bare value that follows an operator at `position`."""
    start = skip(_BEFORE_VALUE, found.text, position)
    if _OPENING_QUOTE.match(found.text, start):
        return list(iter_quoted_values(found, start))
    if found.sensitivity.value_format:
        return []  # `nearby_values` reads these, with or without an operator
    start += measure_auth_scheme(found.decode(start, start + 16))
    if found.name.lower().endswith("cookie") and (cookies := _COOKIES.match(found.text, start)):
        return [cookies.span()]
    value = _read_bare_value(found, start, operator, has_gap=operator == b"=" and start > position)
    return [value] if value else []


# ---- Quoted values

_OPENING_QUOTE: Final = lazy_regex(
    rb"(?:\[\s{0,40}|\(\s{1,40})?[bfruN@]?"  # the start of a list, and a string's prefix
    # ASCII quotes, curly quotes, a corner bracket or XML's CDATA.
    rb"(?P<quote>\"\"\"|'''|%s|\xe2\x80[\x9c\x98]|\xe3\x80\x8c|<!\[CDATA\[)" % ESCAPED_QUOTE
)
# Where a quote does not simply close with itself. A second opening one ends the value too.
_CLOSING_QUOTES: Final = {
    b"'": rb"(?<!\w')'(?!'\w)",  # SQL doubles a quote inside a string
    "“".encode(): "”|“".encode(),
    "‘".encode(): "’|‘".encode(),
    "「".encode(): "」|「".encode(),
    b"<![CDATA[": rb"\]\]>|<!\[",
}
_MULTILINE_QUOTES: Final = (b'"""', b"'''", b"<![CDATA[")
_NEXT_LIST_ITEM: Final = lazy_regex(  # a string that is not the next key
    rb""",\s{0,40}(?P<quote>\\{0,7}["'])(?![\w-]{1,64}\\*["']\s*:)"""
)
_CHANGED_TO: Final = lazy_regex(rb""" [-=]> (?P<quote>["'])""")  # "old" -> "new", in a plan or log
_NOT_A_LITERAL: Final = lazy_regex(
    r"\s*[,;+%]\s|\)(?:$|[\s,.)])|\s|[,;)\]}]+$"  # the code between two strings, as in `, `
    r"|\{\w*\}.*\{|\{\w+\("  # a template: `{user}:{password}`
)
_MAX_NAME_LIKE_CHARS: Final = 80


def iter_quoted_values(found: FoundName, position: int) -> Iterator[Range]:
    """Yield the secrets in the string, or the list of strings, that starts at `position`."""
    text = found.text
    opening = _OPENING_QUOTE.match(text, position)
    following = _NEXT_LIST_ITEM if text.startswith(b"[", position) else _CHANGED_TO
    while opening:
        quote, start = opening["quote"], opening.end()
        end = _find_closing_quote(text, start, quote)
        value = found.decode(start, end)
        if len(quote) > 2 and value.strip():  # it may be padded, or on lines of its own
            padding = len(value) - len(value.lstrip(" \r\n"))
            start, end = start + padding, start + len(text[start:end].rstrip())
            value = value.strip()
        scheme = measure_auth_scheme(value)
        if found.sensitivity.accepts_assigned(value[scheme:]) and not _is_about_secret(
            found, value
        ):
            yield start + scheme, end
        opening = following.match(text, end + len(quote))


def _find_closing_quote(text: bytes, start: int, quote: bytes) -> int:
    """Return the position of the next quote that is escaped as deeply as the opening one."""
    closing = _CLOSING_QUOTES.get(quote) or re.escape(quote)
    line_end = b"" if quote in _MULTILINE_QUOTES else rb"|(?=\r?\n)"
    ending = rb"(?<!\\)(?:\\{%d})*?(?=%s)%s|\Z" % (2 * len(quote), closing, line_end)
    match = re.compile(ending).search(text, start)
    return match.end() if match else start


def _is_about_secret(found: FoundName, value: str) -> bool:
    """Return whether a string is a prompt, a message, or the name under which a secret is kept."""
    if is_passphrase(value) or (len(value) >= 16 and is_generated_password(value)):
        return False
    if _NOT_A_LITERAL.match(value) or value.endswith((":", ": ")):
        return True
    if len(value) > _MAX_NAME_LIKE_CHARS or " " in value:
        is_sentence = len(GRAMMAR_WORDS.intersection(value.lower().split())) > 1
        return is_sentence and not found.sensitivity.value_format
    if any(map(str.isdigit, value)) or not classify_name(value):
        return False
    words = split_name(value)  # as in "DB_PASSWORD" or "x-api-key"
    return (value.isupper() and len(words) > 1) or set(words) <= {"x", *split_name(found.name)}


# ---- Bare values

_BARE_CHARACTER: Final = (
    rb"""(?:[^\s"'`&,;<\\\x80-\xff]"""  # ASCII, except spaces and delimiters
    rb"|[\xc3-\xdf][\x80-\xbf]|\xc2[\xa1-\xaa]|\xe2\x82\xac"  # accented letters and currency signs
    rb"""|\\(?![\\"'])"""  # a backslash that escapes no quote
    rb"|[&,;<']{1,3}(?![\w.-]{1,64}[=:]|br\b)(?=[A-Za-z0-9!@#$%^*]))"  # a delimiter inside a word
)
_BARE_START: Final = lazy_regex(_BARE_CHARACTER + b"{1,128}")
_BARE_WHOLE: Final = lazy_regex(_BARE_CHARACTER + b"*")
# In a settings file, a value runs to the end of its line, unless another `key=` follows.
_REST_OF_SETTING: Final = lazy_regex(
    rb"(?![^\n]{0,256}[;&,][\w ]{1,32}=)[!-~]{0,128}[\w!#$%&*](?=\r?\n|\Z)"
)
_WORDS_TO_LINE_END: Final = lazy_regex(
    rb"(?: [A-Za-z\d][\w!@#$%^&*'-]{0,40}){1,24}(?=[ \t]*(?:\r?\n|\Z| #))"
)
_TITLE_WORDS: Final = lazy_regex(rb"[-* ]*[A-Z][\w-]* (?:\w+ )?")  # `Wi-Fi ` before "password:"


def _read_bare_value(found: FoundName, start: int, operator: bytes, has_gap: bool) -> Range | None:
    """Return the unquoted secret at `start`. `has_gap` says that a space follows a bare `=`."""
    text, sensitivity = found.text, found.sensitivity
    # Only the start is tested, so that a long run of rejected names is not read again and again.
    head = _BARE_START.match(text, start)
    if head is None:
        return None
    end = start + len(strip_closing_punctuation(head[0]))
    value = found.decode(start, end)
    if found.name == "passwd" and value in ("files", "compat"):
        return None  # nsswitch.conf
    may_be_words = sensitivity.is_certain and operator != b" "
    if may_be_words and (passphrase := _read_passphrase(found, head, operator)):
        return passphrase
    if not sensitivity.accepts_assigned(value) or text.startswith((b"('", b'("'), head.end() - 1):
        return None
    is_shell_variable = operator == b"=" and found.name.isupper() and not has_gap
    if not is_shell_variable:
        if _EXPRESSION.match(found.decode(*head.span())) and not _has_stray_bracket(value):
            return None
        if has_gap and (not is_non_word(value) or "=" in value.rstrip("=")):
            return None  # `NAME=` may have been left empty
        if _is_code_or_prose(found, value, operator, text[end : end + 24]):
            return None
    end = start + len(strip_closing_punctuation(text[start : skip(_BARE_WHOLE, text, start)]))
    if found.starts_line and not found.before.endswith((b'"', b"'")):
        end = max(end, skip(_REST_OF_SETTING, text, start))
    return start, end


def _read_passphrase(found: FoundName, first: re.Match[bytes], operator: bytes) -> Range | None:
    """Return the words that fill the rest of a line in a settings file, from the `first` one on."""
    rest = _WORDS_TO_LINE_END.match(found.text, first.end())
    if rest is None:
        return None
    is_label = found.before.endswith(b"name: ")
    if not (is_label or found.starts_line or _TITLE_WORDS.fullmatch(found.before)):
        return None
    phrase = first.start(), rest.end()
    word, *others = found.decode(*phrase).split()
    if word.lower() in GRAMMAR_WORDS or not COMMON_WORDS.isdisjoint(map(str.lower, others)):
        return None
    if not re.fullmatch(r"[\w!@#$%^&*-]+", word) or not found.sensitivity.accepts_assigned(word):
        return None
    if operator == b"=" and (len(others) < 2 or is_non_word(word)):  # `PASSWORD=x command`
        return phrase if any(map(is_non_word, others)) else None
    is_prose = word.istitle() and not any(map(is_non_word, (word, *others)))
    return None if is_prose else phrase


def strip_closing_punctuation(value: bytes) -> bytes:
    """Return a value without a final `.` or `:`, or a closing bracket that it did not open."""
    if value[-1:].isalnum():
        return value
    unopened = bytes(closing for opening, closing in (b"()", b"[]", b"{}") if opening not in value)
    return value.rstrip(b".:" + unopened)


# ---- Code and prose in the place of a value

_EXPRESSION: Final = lazy_regex(
    r"[*&!]{0,2}(?:"
    r"_*(?:[A-Za-z][a-z]+|[A-Z]{2,})(?:[A-Z][a-z]+)*(?:(?:[_.]|::|->)[\w.:]*)?[(\[]"  # `getKey(`
    r"|_[A-Z]\w*\(|[\w.]+\((?:\)|[a-z_]+[,)])|[a-z]\["  # `_T(`, `b64(key)`, `d[`
    r"|[a-z]\w*(?:\??\.[A-Za-z_]\w*)+[(\[{]"  # `s3?.get(`
    r"|[a-z_]\w*\([a-z_.]*(?:[,)]|$))"  # `md5(user.key`
    r"|[(\[{=|><:\\]|https?://"  # a bracket, an operator or a link
    r"|\$\w+(?:->|::|[\[{(])|[*&$@][a-z_][A-Za-z_.]*[,;)]*$"  # `$this->key`, `&key)`
    r"|(?:self|this|cls|os|args|config|cfg|settings|process|env|request|req|options|var|data)\."
)
_MEMBER_ACCESS: Final = lazy_regex(
    r"[*&$@!]*[A-Za-z_]\w*(?:(?:\.|->|::)[A-Za-z_][A-Za-z_]*\d{0,3})+\W*"  # `user->key2;`
    r"|.*[(\[{]"  # anything that ends by opening a bracket
)
_WORD_OR_DOTTED_NAME: Final = lazy_regex(r"[A-Za-z_][A-Za-z_.]*")
_SENTENCE_CONTINUES: Final = lazy_regex(rb",? (?!and )(?:I|[a-z]+)\b(?![:=])")
_CODE_AFTER_VALUE: Final = (b",", b")", b"}", b";", b" }", b" |", b" =", b" ?", b" &", b" {", b"<")


def is_code(value: str) -> bool:
    """Return whether an unquoted value is an expression, such as a call or a member access."""
    return _EXPRESSION.match(value) is not None or _MEMBER_ACCESS.fullmatch(value) is not None


def _has_stray_bracket(value: str) -> bool:
    """Return whether a value is random but for a bracket that opens nothing: `Xk(9q2mP`."""
    if any(mark in value for mark in ")]}=/") or value[-1] in "([{" or value.count(":") > 1:
        return False
    return is_random(re.sub(r"[(\[{|><:]", "", value)) and not re.search(r"[a-z]{4}[(\[{]", value)


def _is_code_or_prose(found: FoundName, value: str, operator: bytes, after: bytes) -> bool:
    if operator == b" " and (value.startswith("-") or value.isupper() or len(value) < 4):
        return not is_non_word(value) or value.startswith("--")  # the next option, or a usage line
    if value.isdigit():
        return len(value) < 4
    if _WORD_OR_DOTTED_NAME.fullmatch(value):
        return not is_random(value) and _is_word_code_or_prose(found, value, operator, after)
    if is_identifier(value):
        is_argument = after.startswith((b",", b")", b"}")) and value[-1].isalpha()
        if (is_argument and classify_name(value)) or re.search(r"\.[A-Za-z_]+$", value):
            return True
        if _is_used_as_variable(found, value):
            return True
    return is_ordinary(value) and not found.starts_line


def _is_word_code_or_prose(found: FoundName, word: str, operator: bytes, after: bytes) -> bool:
    if word.lower() in COMMON_WORDS or found.name.lower().endswith(word.lower()):
        return True
    if _is_used_as_variable(found, word):
        return True
    if operator == b" ":
        return not GRAMMAR_WORDS.isdisjoint(after.decode("latin-1").partition("\n")[0].split())
    if operator == b"=":
        is_argument = after.startswith((b",", b")")) or ("_" in word and classify_name(word))
        if not is_argument:
            return False  # a shell command, a query string or a connection string
    is_variable = "_" in word or "." in word or not (word.islower() or word.istitle())
    if b"=" in operator:
        is_statement = after.startswith((b";", b" ")) or not found.starts_line
        return len(word) < 6 or is_variable or (operator != b"=" and is_statement)
    if after.startswith(_CODE_AFTER_VALUE):
        return is_variable or not word.islower() or len(word) < 8
    return _SENTENCE_CONTINUES.match(after) is not None


def _is_used_as_variable(found: FoundName, word: str) -> bool:
    if found.name.startswith(("self.", "this.", "_")):
        return True
    around = found.text[max(found.start - 1000, 0) : found.end + 200]
    uses = around.split(word.encode())[1:]
    return len(uses) > 1 and any(use.startswith((b" =", b" :=", b": ", b"(", b"[")) for use in uses)


# ---- Values with no assignment operator

_BEFORE_STRING: Final = lazy_regex(  # ` '`, ` is "`, `("`
    rb"""(?: (?:is|was|to):?)? (?=["'\xe2])| (?:is|to) (?=`)|\((?=["'])"""
)
_BEFORE_DEFAULT: Final = lazy_regex(  # `"] || "`, `") or "`
    rb"""["']?[\])]? (?:\|\||\?[?:]|or|(?<=["']\) )\{) (?=["'])"""
)
_BEFORE_COMPARED: Final = lazy_regex(  # ` == "hunter2"`
    rb"""["']?[\])]? ?[!=]==? ?(?=["'][^\s"']{6})"""
)
_KUBERNETES_MESSAGE: Final = lazy_regex(
    rb' "[a-z][a-z.-]{1,62}" (?:not found|already exists|deleted)'
)
_SETTERS: Final = ("set", "with", "password", "equals")
_DIRECTIVES: Final = ("requirepass", "masterauth", "rootpw", "bindpw")  # never words of prose
_SETTING_VALUE: Final = lazy_regex(
    rb"[ \t]{1,40}(?P<value>[a-z][a-z\d -]{4,80}[a-z\d])(?=\r?\n|\Z)"
)
_OTHER_SETTING: Final = lazy_regex(
    rb"(?m)^(?:(?:user|username|login|host)[ \t]+\S+|Key +Value)\r?$"
)
_IS_WORD: Final = lazy_regex(  # ` is swordfish.`, ` is red-teapot-roof`
    rb" is:? (?P<word>[A-Za-z]{6,32}|[A-Za-z]{3,16}(?:-[A-Za-z]{3,16}){2,8})"
    rb"(?:[.,!](?!\w)|\r?\n|\Z)"
)
_ADJECTIVE: Final = lazy_regex(
    rb"(?i)\w+(?:ed|ing|[ai]ble|al|ive|[ao]ry|less|[ae]nt|ly|ous|ic|ct|en|wn|id|ful|er|est)"
    rb"|(?:in)?secure|simple|strong|secret|unique|private|complex|random|enough|plaintext|unsafe"
    rb"|incomplete|password"
)


def find_stated_values(found: FoundName) -> list[Range]:
    """Return the secret in `PASSWORD 'x'`, `setPassword("x")` or "my password is swordfish"."""
    text, name = found.text, found.name.lower()
    if not found.sensitivity.is_certain:
        return []
    if name in ("secret", "secrets") and _KUBERNETES_MESSAGE.match(text, found.end):
        return []
    if link := _BEFORE_STRING.match(text, found.end):
        is_other_call = link[0] == b"(" and not name.rpartition(".")[2].startswith(_SETTERS)
        return [] if is_other_call else read_values(found, link.end(), b" ")
    link = _BEFORE_DEFAULT.match(text, found.end)
    if link or ("pass" in name and (link := _BEFORE_COMPARED.match(text, found.end))):
        values = read_values(found, link.end(), b" ")
        return [value for value in values if found.decode(*value) not in COMMON_WORDS]
    may_be_setting = name in _DIRECTIVES or not found.before
    if may_be_setting and (setting := _SETTING_VALUE.match(text, found.end)):
        is_setting = _is_setting(found, setting["value"].decode())
        return found.select_if_secret(setting.span("value")) if is_setting else []
    sentence = _IS_WORD.match(text, found.end)
    if sentence is None or "pass" not in name or _ADJECTIVE.fullmatch(sentence["word"]):
        return []
    return found.select_if_secret(sentence.span("word"))


def _is_setting(found: FoundName, value: str) -> bool:
    """Return whether `password some words` is a line of a settings file, and not of prose."""
    if not (is_passphrase(value) if " " in value else value not in COMMON_WORDS):
        return False
    if found.name in _DIRECTIVES:
        return found.starts_line or found.before.lower().endswith(b"set ")
    start = max(found.start - MAX_BYTES_AFTER_NAME, 0)
    return _OTHER_SETTING.search(found.text[start : found.end + MAX_BYTES_AFTER_NAME]) is not None
