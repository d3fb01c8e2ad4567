"""Detectors for passwords in commands that do not name them: `curl -u`, `mysql -p`, `chpasswd`."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from typing import Final

from spangate.redaction.detectors.base import (
    QUOTE,
    WORD_START,
    Confirm,
    Detector,
    Re2Pattern,
    SecretMatch,
    ValueTest,
    confirm_if,
    decode_range,
)
from spangate.redaction.detectors.value_heuristics import (
    is_hash_or_id,
    is_non_word,
    is_password_like,
    is_placeholder,
    is_unmistakable_password,
)
from spangate.text import lazy_regex

MAX_COMMAND_BYTES: Final = 400  # after the program's name

_WORD: Final = r"""[^\s"']+"""
_USER: Final = r"""["']?[\w.@+\\/-]+"""
_COOKIE_NAME: Final = r"""["']?[\w.-]+="""
# For each program, what comes just before the password. `^` is the end of the program's name.
_PASSWORD_OPTIONS: Final = {
    "mysql mysqldump mysqladmin mariadb mariadb-dump 7z 7za rar unrar": " -p",
    "sshpass": "^ -p ?",
    "login mongo mongosh mongodump mongorestore mongoexport mongoimport cqlsh": " -p[ =]",
    "redis-cli valkey-cli": " (?:-a|AUTH|auth) ",
    "ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami": " -w ?",
    "sqlcmd bcp ipmitool zip unzip mosquitto_pub mosquitto_sub": " -P ?",
    "openssl": " -k ",
    "vault": r"^ (?:login|operator unseal) (?![\w-]+=)",
    "xfreerdp": " /p:",
    "ssh-keygen": " -[NP] ",
    "snmpwalk snmpget snmpset": " -[cAX] ",
    "snmp-server": "^ community ",
    "htpasswd": r" -\w*b\w* (?:-\w+ )*\S+ (?:\S+ (?=\S))?",  # htpasswd -b FILE USER PASSWORD
    "rabbitmqctl": r" (?:add_user|change_password|authenticate_user) \S+ ",
    "net": r"^ use(?:r [\w.-]+| \S+(?: \\\\\S+)?(?: /user:\S+)?) ",  # net user USER PASSWORD
    "sqlplus expdp impdp rman sqlldr": r""" ["']?\w+/(?=[^\s/]+@)""",  # USER/PASSWORD@DATABASE
    "smbclient rpcclient": rf" (?:-U ?|--user[ =]){_USER}%",
    "curl wget http": rf" (?:-[uUa] ?|--(?:proxy-)?user[ =]|--auth[ =]){_USER}:| -b {_COOKIE_NAME}",
}
_OPTION_BY_PROGRAM: Final = {
    program.encode(): option.encode()
    for programs, option in _PASSWORD_OPTIONS.items()
    for program in programs.split()
}
_PROGRAMS: Final = "|".join(sorted(program.decode() for program in _OPTION_BY_PROGRAM))
# Up to a newline, `|`, `;` or `&` that is neither quoted nor escaped.
_REST_OF_COMMAND: Final = lazy_regex(rb"(?:\\\r?\n|\"[^\"\n]*\"|'[^'\n]*'|[^\n|;&]|&(?=\w))*")
_ARGUMENT: Final = lazy_regex(rb"""\\*'([^'\n]*?)\\*'|\\*"([^"\n]*?)\\*"|[^\s"'`]+""")


def _find_password_options(
    pattern: Re2Pattern, text: bytes, _exempt: Container[str]
) -> Iterator[SecretMatch]:
    """Yield the password among the options of each program that is known to take one."""
    for program in pattern.finditer(text):
        after = program.end(1)
        if text.startswith(b".exe", after):
            after += len(b".exe")
        command = _REST_OF_COMMAND.match(text[after : after + MAX_COMMAND_BYTES])
        option = command and re.search(_OPTION_BY_PROGRAM[program[1]], command[0])
        if not option:
            continue
        argument = _ARGUMENT.match(text, after + option.end(), after + 2 * MAX_COMMAND_BYTES)
        if not argument:
            continue
        start, end = argument.span(argument.lastindex or 0)  # without its quotes
        if option[0].endswith(b"/"):  # Oracle's `user/password@database`
            end = text.rfind(b"@", start, end)
        value = decode_range(text, start, end)
        if not is_placeholder(value) and not value.startswith(("-", "/", "<")):
            yield SecretMatch(start, end, "secret")


def _confirm_argument(test: ValueTest = bool) -> Confirm:
    """Accept what passes `test` and is not a placeholder, an option, a redirect or a variable."""
    return confirm_if(
        lambda value: test(value) and not is_placeholder(value) and value[0] not in "-<$"
    )


def _is_password_after_dash_p(value: str) -> bool:
    """Reject what else `-p` may take: a port, a folder, a project or a profile."""
    return is_password_like(value) and not is_hash_or_id(value) and not re.search("[/:=]", value)


def _is_password_after_admin(value: str) -> bool:
    """Reject what else may follow `root`: a call, a path or a variable."""
    is_code = re.search(r"[(/:._\[]|^[a-z]+[A-Z]\D*\d*$", value)
    return not is_code and is_unmistakable_password(value)


_ADMIN: Final = rf"(?:{WORD_START}(?:root|postgres)|admin|Administrator)"
_PIPE_TO_PROMPT: Final = r"\| ?(?:sudo )?(?:chpasswd|sudo -\w*S|passwd|kinit|su )"

COMMAND_LINE_DETECTORS: Final = (
    # `mysql -u root -phunter2`
    Detector("secret", rf"{WORD_START}({_PROGRAMS})(?:\.exe)? ", search=_find_password_options),
    # `deploy -p Tr0ub4dor3x`: with any other program, the value has to look like a password
    Detector(
        "secret",
        rf""" -(?:[pP] |p)["']?({_WORD})""",
        _confirm_argument(_is_password_after_dash_p),
        trigger=" -[pP]",
    ),
    # `fetch -u bob:hunter2`
    Detector(
        "secret",
        rf""" (?:-u|--user)[ =]{_USER}[:,]([^\s"'\d/][^\s"']*)""",
        _confirm_argument(is_non_word),
        trigger=" -u[ =]| --user",
    ),
    # `deploy -u bob -p Summer:2024`
    Detector(
        "secret",
        rf""" -[uU] {_USER}["']? -[pP] ?["']?({_WORD})""",
        _confirm_argument(is_password_like),
        trigger=" -[uU] ",
    ),
    # `admin / Tr0ub4dor3x`
    Detector(
        "secret",
        rf"""{_ADMIN}(?:["'], ?["']|:| ?/ ?| )([^\s"',;]{{8,}})""",
        _confirm_argument(_is_password_after_admin),
        trigger=rf"""{_ADMIN}(?:{QUOTE}, ?{QUOTE}|:| ?/ ?| )[^\s"',;]*\d""",
    ),
    # `echo bob:hunter2 | chpasswd`
    Detector(
        "secret",
        rf"""(?:echo|printf) (?:-\w+ )?["']?(?:[\w.-]+:)?({_WORD})["']? ?{_PIPE_TO_PROMPT}""",
        _confirm_argument(),
        trigger=_PIPE_TO_PROMPT,
    ),
    # `chpasswd <<< bob:hunter2`
    Detector(
        "secret",
        rf"""(?:chpasswd|sudo -S [^\n<]{{0,80}}) ?<<< ?["']?(?:[\w.-]+:)?({_WORD})""",
        _confirm_argument(),
        trigger="<<<",
    ),
    # `CREATE USER bob IDENTIFIED BY 'hunter2'`
    Detector(
        "secret",
        r"""(?:(?i:identified (?:with \w+ )?by) '|IDENTIFIED BY "?)([^\s"';]+)""",
        _confirm_argument(lambda value: value != "PASSWORD"),
        trigger=rf"(?i:identified (?:with \w+ )?by) {QUOTE}|IDENTIFIED BY",
    ),
)
