"""The passwords that programs take with no telling name: `curl -u`, `mysql -p`, `chpasswd`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, Final

from spangate.redaction.detectors.base import QUOTE, START, Detector, SecretMatch
from spangate.redaction.detectors.value_heuristics import (
    is_hash_or_id,
    is_password_like,
    is_placeholder,
    is_unlike_an_id,
    stands_out,
)
from spangate.text import lazy_regex

MAX_COMMAND: Final = 400  # bytes after a program's name

_WORD: Final = r"""[^\s"']+"""
_USER: Final = r"""["']?[\w.@+\\/-]+"""
_COOKIE: Final = r"""["']?[\w.-]+="""
# What stands before the password, by program. `^` is right after the program's name.
_OPTIONS: Final = {
    "mysql mysqldump mysqladmin mariadb mariadb-dump 7z 7za rar unrar": " -p",
    "sshpass": "^ -p ?",
    "login mongo mongosh mongodump mongorestore mongoexport mongoimport cqlsh": " -p[ =]",
    "redis-cli valkey-cli": " (?:-a|AUTH|auth) ",
    "ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami": " -w ?",
    "sqlcmd bcp ipmitool zip unzip mosquitto_pub mosquitto_sub": " -P ?",
    "openssl": " -k ",
    "vault": "^ (?:login|operator unseal) (?![\\w-]+=)",
    "xfreerdp": " /p:",
    "ssh-keygen": " -[NP] ",
    "snmpwalk snmpget snmpset": " -[cAX] ",
    "snmp-server": "^ community ",
    "htpasswd": r" -\w*b\w* (?:-\w+ )*\S+ (?:\S+ (?=\S))?",
    "rabbitmqctl": r" (?:add_user|change_password|authenticate_user) \S+ ",
    "net": r"^ use(?:r [\w.-]+| \S+(?: \\\\\S+)?(?: /user:\S+)?) ",
    "sqlplus expdp impdp rman sqlldr": r""" ["']?\w+/(?=[^\s/]+@)""",
    "smbclient rpcclient": rf" (?:-U ?|--user[ =]){_USER}%",
    "curl wget http": rf" (?:-[uUa] ?|--(?:proxy-)?user[ =]|--auth[ =]){_USER}:| -b {_COOKIE}",
}
_BY_PROGRAM: Final = {
    program.encode(): option.encode()
    for programs, option in _OPTIONS.items()
    for program in programs.split()
}
_PROGRAMS: Final = "|".join(sorted(program.decode() for program in _BY_PROGRAM))
_COMMAND: Final = lazy_regex(rb"(?:\\\r?\n|\"[^\"\n]*\"|'[^'\n]*'|[^\n|;&]|&(?=\w))*")
_ARGUMENT: Final = lazy_regex(rb"""\\*'([^'\n]*?)\\*'|\\*"([^"\n]*?)\\*"|[^\s"'`]+""")


def _options(regexp: Any, text: bytes, _exempt: object) -> Iterator[SecretMatch]:
    """The password among the options of each program that is known to take one."""
    for program in regexp.finditer(text):
        after = program.end(1) + 4 * text.startswith(b".exe", program.end(1))
        command = _COMMAND.match(text[after : after + MAX_COMMAND])
        option = re.search(_BY_PROGRAM[program[1]], command[0]) if command else None
        argument = option and _ARGUMENT.match(text, after + option.end(), after + 2 * MAX_COMMAND)
        if not option or not argument:
            continue
        start, end = argument.span(argument.lastindex or 0)
        if option[0].endswith(b"/"):  # Oracle's `user/password@database`
            end = text.rfind(b"@", start, end)
        value = text[start:end].decode(errors="replace")
        if not is_placeholder(value) and not value.startswith(("-", "/", "<")):
            yield SecretMatch(start, end, "secret")


def _when(test: Callable[[str], bool]) -> Callable[[bytes, int, int], int | None]:
    def confirm(text: bytes, start: int, end: int) -> int | None:
        value = text[start:end].decode(errors="replace")
        return end if test(value) and not is_placeholder(value) and value[0] not in "-<$" else None

    return confirm


def _is_no_name(value: str) -> bool:
    """After `-p` may also stand a port, a folder, a project or a profile."""
    return is_password_like(value) and not is_hash_or_id(value) and not re.search("[/:=]", value)


def _is_no_argument(value: str) -> bool:
    """After `root` may also stand a call, a path or a variable."""
    return is_unlike_an_id(value) and not re.search(r"[(/:._\[]|^[a-z]+[A-Z]\D*\d*$", value)


_KNOWN_USER: Final = rf"(?:{START}(?:root|postgres)|admin|Administrator)"
_READS_A_PASSWORD: Final = r"\| ?(?:sudo )?(?:chpasswd|sudo -\w*S|passwd|kinit|su )"
COMMANDS: Final = (
    Detector("secret", rf"{START}({_PROGRAMS})(?:\.exe)? ", read=_options),
    # Any other program, if the value looks the part.
    Detector("secret", rf""" -(?:[pP] |p)["']?({_WORD})""", _when(_is_no_name), hint=" -[pP]"),
    Detector(
        "secret",
        rf""" (?:-u|--user)[ =]{_USER}[:,]([^\s"'\d/][^\s"']*)""",
        _when(stands_out),
        hint=" -u[ =]| --user",
    ),
    Detector(
        "secret",
        rf""" -[uU] {_USER}["']? -[pP] ?["']?({_WORD})""",
        _when(is_password_like),
        hint=" -[uU] ",
    ),
    Detector(
        "secret",
        rf"""{_KNOWN_USER}(?:["'], ?["']|:| ?/ ?| )([^\s"',;]{{8,}})""",
        _when(_is_no_argument),
        hint=rf"""{_KNOWN_USER}(?:{QUOTE}, ?{QUOTE}|:| ?/ ?| )[^\s"',;]*\d""",
    ),
    Detector(
        "secret",
        rf"""(?:echo|printf) (?:-\w+ )?["']?(?:[\w.-]+:)?({_WORD})["']? ?{_READS_A_PASSWORD}""",
        _when(bool),
        hint=_READS_A_PASSWORD,
    ),
    Detector(
        "secret",
        rf"""(?:chpasswd|sudo -S [^\n<]{{0,80}}) ?<<< ?["']?(?:[\w.-]+:)?({_WORD})""",
        _when(bool),
        hint="<<<",
    ),
    Detector(
        "secret",
        r"""(?:(?i:identified (?:with \w+ )?by) '|IDENTIFIED BY "?)([^\s"';]+)""",
        _when(lambda value: value != "PASSWORD"),
        hint=rf"(?i:identified (?:with \w+ )?by) {QUOTE}|IDENTIFIED BY",
    ),
)
