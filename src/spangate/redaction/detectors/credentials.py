"""The shapes of keys, tokens and passwords that need no name beside them."""

from __future__ import annotations

import re
from base64 import b64decode
from typing import Final

from spangate.redaction.detectors.base import BLANK, QUOTE, SPACE, START, Detector
from spangate.redaction.detectors.by_name.sensitive_names import is_descriptive
from spangate.redaction.detectors.value_heuristics import (
    is_opaque,
    is_placeholder,
    is_random,
    is_token,
    is_unlike_an_id,
)
from spangate.text import lazy_regex

_ALNUM: Final = "[A-Za-z0-9]"
_URLSAFE: Final = "[A-Za-z0-9_-]"
_BASE64: Final = "[A-Za-z0-9+/]"
_HEX: Final = "[0-9a-f]"

# Prefixes that no word or identifier has.
_PLAIN_KEYS: Final = (
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16,}",  # AWS
    rf"ABSK{_BASE64}{{40,}}=*|bedrock-api-key-{_BASE64}{{20,}}=*",
    rf"AIza{_URLSAFE}{{30,}}|GOCSPX-{_URLSAFE}{{20,}}",  # Google
    r"ya29\.[\w.-]{19,}[\w-]|1//0[\w-]{30,}|AQ\.Ab[\w-]{30,}",
    rf"gh[pousr]_{_ALNUM}{{20,}}|github_pat_\w{{20,}}",
    r"gl(?:pat|ptt|dt|rt|cbt|oas|soat)-[\w-]{16,}(?:\.\w\w\.\w+)?",  # GitLab
    r"(?:xox[abceoprs]|xapp)-\d[A-Za-z0-9-]{9,}",  # Slack
    rf"[sr]k_(?:live|test|prod)_{_ALNUM}{{10,}}|whsec_{_BASE64}{{20,}}=*",  # Stripe, Clerk
    rf"sk-(?:ant|proj|svcacct|admin|or-v1|lf)-{_URLSAFE}{{16,}}",
    r"SG\.[\w-]{16,}\.[\w-]{16,}",  # SendGrid
    r"pypi-Ag[\w-]{30,}|dckr_(?:pat|oat)_[\w-]{20,}",
    rf"do[opr]_v1_{_HEX}{{32,}}|dapi{_HEX}{{32,}}",  # DigitalOcean, Databricks
    rf"shp(?:at|ss|ca|pa)_{_ALNUM}{{30,}}|sq0(?:atp|csp)-[\w-]{{20,}}",  # Shopify, Square
    r"hv[sbr]\.[\w-]{24,}|AGE-SECRET-KEY-1[A-Z0-9]{40,}",  # Vault, age
    rf"LTAI{_ALNUM}{{12,}}|AKID{_ALNUM}{{28,}}|AKLT[\w-]{{20,}}",  # Alibaba, Tencent, Volcengine
    r"(?:ATATT|ATCTT)3[\w=-]{30,}|PMAK-[0-9a-f-]{40,}|NRAK-[A-Z0-9]{20,}",
    r"lsv2_(?:pt|sk)_\w{20,}|pylf_v\d_\w{20,}|sntry[su]_[\w+/=]{30,}",
    r"sb_secret_[\w-]{20,}|tskey-[a-z]+-[\w-]{20,}|dp\.(?:st|pt|sa|ct)\.[\w.-]{30,}",
    r"\d{8,10}:AA[\w-]{30,}",  # Telegram
)
# Prefixes that code has too (`hf_hub_download`), so the rest has to look random.
_SHORT_PREFIXES: Final = (
    "sk-|sk_|csk-|xai-|gsk_|hf_|r8_|pplx-|nvapi-|tvly-|pcsk_|fw_|tgp_v1_|jina_|npm_|ntn_|secret_"
    "|lin_api_|sbp_|glsa_|glc_|phx_|figd_|pscale_(?:tkn|pw)_|xkeysib-|rubygems_|nfp_|vc[pk]_|e2b_"
    "|rpa_|wandb_v1_|ops_eyJ|pul-|bkua_|cfut_|rnd_|pat-(?:na|eu)1-"
)
# Each with a piece of it for the first scan, which slows down if it has to count in every word.
_FIXED_KEYS: Final = {
    rf"(?:SK|key-|fc-){_HEX}{{32}}\b": rf"(?:SK|key-|fc-){_HEX}{{8}}",  # Twilio, Mailgun, Firecrawl
    rf"{_HEX}{{32}}-us\d{{1,2}}\b": r"-us\d",  # Mailchimp
    rf"{_HEX}{{32}}\.{_ALNUM}{{16}}\b": rf"{_HEX}{{8}}\.{_ALNUM}{{4}}",  # Zhipu
    rf"re_{_ALNUM}{{8}}_{_ALNUM}{{24}}\b": rf"(?:\b|\\[bfnrt])re_{_ALNUM}{{8}}_",  # Resend
    rf"[MNO][DTjz]{_ALNUM}{{22,24}}\.[\w-]{{6}}\.[\w-]{{27,}}": r"[MNO][DTjz]\w{22,}\.",  # Discord
    rf"{_ALNUM}{{3}}[78]Q~[\w.~-]{{31,34}}": "[78]Q~",  # Microsoft Entra
}

_PEM_LABEL: Final = r"(?:[A-Z0-9]+ ){0,3}PRIVATE KEY(?: BLOCK)?-----"
_PEM_LINE: Final = r"(?:[A-Za-z0-9+/=]{16,}|[A-Za-z-]+: [^\r\n]*)"
_RANDOM_RUN: Final = lazy_regex(rb"[A-Za-z0-9]{12,}")
_WORDS: Final = lazy_regex(rb"[a-z]{0,19}(?:[A-Z][a-z]{2,19})*")
_VARIABLE_END: Final = r"_[A-Z\d]*[A-Z]{2}(?:=|: )"
_VARIABLE: Final = lazy_regex(rb"""(?<![\w.])([A-Z][A-Z\d]*(?:_[A-Z\d]+)+)(?:=|: )\W*\Z""")
_ABOUT_CODE: Final = lazy_regex(rb"PUB|GIT|SHA|MD5|HEAD|REF|SUM|CURSOR|CACHE|GPG|CERT")
_UUID_END: Final = lazy_regex(rb"-[0-9a-f]{4}-[0-9a-f]{12}\Z")


def _random(text: bytes, start: int, end: int) -> int | None:
    key = text[start:end]
    if any(not _WORDS.fullmatch(run) for run in _RANDOM_RUN.findall(key)) or _UUID_END.search(key):
        return end
    has_both_cases = key not in (key.lower(), key.upper())
    digits = len(key) - len(key.translate(None, b"0123456789"))
    return end if digits >= 6 or (digits and has_both_cases) else None


def _password(text: bytes, start: int, end: int) -> int | None:
    return None if is_placeholder(text[start:end].decode(errors="replace")) else end


def _opaque(text: bytes, start: int, end: int) -> int | None:
    return end if is_opaque(text[start:end].decode()) else None


def _token(text: bytes, start: int, end: int) -> int | None:
    return end if is_token(text[start:end].decode(errors="replace")) else None


def _password_like(text: bytes, start: int, end: int) -> int | None:
    return end if is_unlike_an_id(text[start:end].decode(errors="replace")) else None


def _session(text: bytes, start: int, end: int) -> int | None:
    """Logs name sessions by UUIDs, which open nothing."""
    is_log = _UUID_END.search(text[start:end]) and text[start - 5 : start] != b"code="
    return end if is_random(text[start:end].decode()) and not is_log else None


def _variable(text: bytes, start: int, end: int) -> int | None:
    name = _VARIABLE.search(text[max(start - 64, 0) : start])
    value = text[start:end].decode()
    if name is None or _ABOUT_CODE.search(name[1]) or is_descriptive(name[1].decode()):
        return None
    if text[end : end + 1] in (b".", b":", b"(") or _UUID_END.search(text[start:end]):
        return None
    is_key = len(value) >= 20 and is_opaque(value) and not re.search("-.*-|_.*_|^/", value)
    return end if is_key or (is_unlike_an_id(value) and re.search("[!#$%&*@]", value)) else None


def _bearer(text: bytes, start: int, end: int) -> int | None:
    token = text[start:end].decode()
    prose = token.replace("-", "").replace("/", "").isalpha() and token.islower()
    return end if is_token(token) and not (prose and len(token) < 24) else None


def _basic(text: bytes, start: int, end: int) -> int | None:
    try:
        pair = b64decode(text[start:end] + b"==").decode()
    except ValueError:
        return None
    return end if ":" in pair and pair.isprintable() else None


CREDENTIALS: Final = (
    Detector(
        "private_key",
        # Without its last line the key was cut short, and ends where its lines do.
        rf"(-----BEGIN {_PEM_LABEL}(?:(?:-{{0,4}}[^-])*-----END {_PEM_LABEL}"
        rf"|(?:\s*{_PEM_LINE})+))",
        hint=f"-----BEGIN {_PEM_LABEL}",
    ),
    Detector(
        "private_key", r"(LS0tLS1CRUdJTiB(?:QUklWQVRF|SU0EgUFJJ|FQyBQUklW|PUEVOU1NI)[\w+/]+=*)"
    ),
    Detector("jwt", r"(eyJ[\w-]{7,}={0,2}\.[\w-]{3,}={0,2}\.[\w-]*(?:\.[\w-]{16,}){0,3})"),
    Detector("api_key", f"({'|'.join(_PLAIN_KEYS)})"),
    Detector("api_key", rf"{START}((?:{_SHORT_PREFIXES}){_URLSAFE}{{16,}})", _random),
    Detector(
        "api_key",
        rf"(?:\b|\\[bfnrt])({'|'.join(_FIXED_KEYS)})",
        hint="|".join(_FIXED_KEYS.values()),
    ),
    # The secret half of an AWS key has no prefix, but it travels with its id.
    Detector("secret", rf"A[KS]IA[A-Z0-9]{{16}}(?:[,:;|]|{SPACE})+({_BASE64}{{40}})"),
    Detector(
        "secret",
        r"(?:hooks\.slack\.com/(?:services|workflows|triggers)|discord(?:app)?\.com/api/webhooks"
        r"|open\.feishu\.cn/open-apis/bot/v2/hook|webhook\.office\.com/webhookb2"
        r"|hooks\.zapier\.com/hooks/catch)/([\w/@-]{12,})",
    ),
    Detector(
        "secret",
        # A password may hold `/` or `?`, unless it would then read as a port and a path.
        r"""://[^\s/:"<>\[]*:((?:\d+|(?:\?|\d*[^\d\s"/?,<])[^\s"@]*)"""
        r"""(?:@[^\s"@/?,;':]*|@[^\s"@.,;':]+)*)@[\w\[<$%{]""",
        _password,
    ),
    Detector(
        "secret", r"""\w:([^\s"@:]+)@(?:tcp|unix)\(""", _password, hint=r"@(?:tcp|unix)\("
    ),  # Go's MySQL driver
    Detector("secret", r"""jdbc:oracle:\w+:\w+/([^\s"@]+)@""", _password),
    Detector(
        "secret", r"://([\w.~%-]{16,})(?::x-oauth-basic|:)?@[\w\[]", _opaque
    ),  # a token as user
    # Files whose fields go by position: PostgreSQL's passwords, `.netrc` and cookie jars.
    Detector(
        "secret",
        r"""(?:^|[\s"']|\\n)[\w.*-]+:"""
        r"""(?:\d{4,5}|\*):[A-Za-z_*][\w-]*:[A-Za-z_*][\w.@-]*:([^\s"]+)""",
        _password,
        hint=r":(?:\d{4,5}|\*):[A-Za-z_*][\w-]*:[A-Za-z_*][\w.@-]*:",
    ),
    Detector(
        "secret",
        rf"(?:machine{SPACE}+\S+|default){SPACE}+login{SPACE}+\S+{SPACE}+password{SPACE}+(\S+)",
        _password,
        hint=rf"login{SPACE}",
    ),
    Detector(
        "secret", rf"(?:TRUE|FALSE){BLANK}+\d+{BLANK}+[\w.-]+{BLANK}+([^\s\"]{{8,}})", _password
    ),
    Detector("secret", r"""\]:\d+ +[\w.@+-]+:([^\s"]+)""", _password),  # Postfix's relays
    Detector("secret", r"""(?:\{PLAIN\}|WIFI:(?:[TS]:[^;]*;){0,2}P:)([^\s;"]+)""", _password),
    # PgBouncer's list of users.
    Detector(
        "secret",
        r"""(?m:^"[\w.@-]+" "([^\s"]{8,})"\r?$)""",
        _password_like,
        hint=r"""\w\\*" \\*"[^\s"]""",
    ),
    # A browser's cookie, printed as a record.
    Detector(
        "secret",
        r"""\bvalue["']?[:=] ?["']([^\s"']+)["'][^{}]{0,200}?(?:http_?[Oo]nly|domain["'])""",
        _token,
        hint=rf"http_?[Oo]nly|domain{QUOTE}",
    ),
    # An environment variable whose name says nothing, but whose value is no id.
    Detector(
        "secret",
        rf"""{_VARIABLE_END}{QUOTE}?([\w+/=!#$%&*@-]{{8,}})""",
        _variable,
        hint=rf"""{_VARIABLE_END}{QUOTE}?[A-Za-z+/_!#$%&*@-]*\d""",
    ),
    # A password's hash can be cracked.
    Detector(
        "secret",
        r"(\$(?:2[abxy]\$\d\d|[156y7]|apr1|argon2(?:id?|d)|scrypt"
        r"|pbkdf2[\w-]*)\$[\w./][\w./+=,$-]{15,}"
        r"|\$[PH]\$[\w./]{31}|pbkdf2[_:]sha\d+[$:][\w./+=$]{20,}|\{S?SHA\d*\}[\w+/]{20,}=*"
        r"|md5[0-9a-f]{32}\b|\*[0-9A-F]{40}\b|SCRAM-SHA-256\$[\w+/=:$]{20,})",
    ),
    Detector(
        "secret",
        r"(?:[?&#](?:code|ticket|otp|invite|magic)|(?:\b|_|\\[nrt])"
        r"(?i:session|sess|sid))=([\w%+/=.~:-]{12,}[\w=])",
        _session,
    ),
    Detector(
        "secret",
        r"/(?:reset|verify|confirm|activate|magic|invite|webhook|hook)[\w-]*/"
        r"(?:[\w-]{1,8}/)?([\w-]{20,})",
        _opaque,
    ),
    Detector("secret", r"[?&](?i:key|sig|(?:x-\w+-)?signature)=([\w%+/=~-]{16,})", _random),
    Detector("secret", rf"(?i:bearer)(?:{BLANK}|\+)+([\w.~+/|:-]{{5,}}[\w+/-]=*)", _bearer),
    Detector("secret", rf"(?i:basic){BLANK}+({_BASE64}[a-z]*[A-Z0-9+/]{_BASE64}*=*)", _basic),
)
