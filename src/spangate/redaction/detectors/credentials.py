"""Detectors for keys, tokens and passwords that their format or their position gives away."""

from __future__ import annotations

import re
from base64 import b64decode
from typing import Final

from spangate.redaction.detectors.base import (
    BLANK,
    QUOTE,
    WHITESPACE,
    WORD_START,
    Detector,
    confirm_if,
)
from spangate.redaction.detectors.by_name.name_classifier import is_descriptive_name
from spangate.redaction.detectors.value_heuristics import (
    is_placeholder,
    is_random,
    is_random_key,
    is_token,
    is_unmistakable_password,
)
from spangate.text import lazy_regex

_ALNUM: Final = "[A-Za-z0-9]"
_URLSAFE: Final = "[A-Za-z0-9_-]"
_BASE64: Final = "[A-Za-z0-9+/]"
_HEX: Final = "[0-9a-f]"

_UUID_END: Final = lazy_regex(rb"-[0-9a-f]{4}-[0-9a-f]{12}\Z")
_unless_placeholder: Final = confirm_if(lambda value: not is_placeholder(value))


# ---- Private keys, JWTs and the API keys of known services

_PEM_LABEL: Final = r"(?:[A-Z0-9]+ ){0,3}PRIVATE KEY(?: BLOCK)?-----"
_PEM_LINE: Final = r"(?:[A-Za-z0-9+/=]{16,}|[A-Za-z-]+: [^\r\n]*)"

# Keys with a prefix that no word or identifier has.
_UNIQUE_PREFIX_KEYS: Final = (
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16,}",  # AWS
    rf"ABSK{_BASE64}{{40,}}=*|bedrock-api-key-{_BASE64}{{20,}}=*",  # Amazon Bedrock
    rf"AIza{_URLSAFE}{{30,}}|GOCSPX-{_URLSAFE}{{20,}}",  # Google: API key, OAuth client
    r"ya29\.[\w.-]{19,}[\w-]|1//0[\w-]{30,}|AQ\.Ab[\w-]{30,}",  # Google: tokens
    rf"gh[pousr]_{_ALNUM}{{20,}}|github_pat_\w{{20,}}",  # GitHub
    r"gl(?:pat|ptt|dt|rt|cbt|oas|soat)-[\w-]{16,}(?:\.\w\w\.\w+)?",  # GitLab
    r"(?:xox[abceoprs]|xapp)-\d[A-Za-z0-9-]{9,}",  # Slack
    rf"[sr]k_(?:live|test|prod)_{_ALNUM}{{10,}}|whsec_{_BASE64}{{20,}}=*",  # Stripe, Clerk
    # Anthropic, OpenAI, OpenRouter, Langfuse
    rf"sk-(?:ant|proj|svcacct|admin|or-v1|lf)-{_URLSAFE}{{16,}}",
    r"SG\.[\w-]{16,}\.[\w-]{16,}",  # SendGrid
    r"pypi-Ag[\w-]{30,}|dckr_(?:pat|oat)_[\w-]{20,}",  # PyPI, Docker Hub
    rf"do[opr]_v1_{_HEX}{{32,}}|dapi{_HEX}{{32,}}",  # DigitalOcean, Databricks
    rf"shp(?:at|ss|ca|pa)_{_ALNUM}{{30,}}|sq0(?:atp|csp)-[\w-]{{20,}}",  # Shopify, Square
    r"hv[sbr]\.[\w-]{24,}|AGE-SECRET-KEY-1[A-Z0-9]{40,}",  # Vault, age
    rf"LTAI{_ALNUM}{{12,}}|AKID{_ALNUM}{{28,}}|AKLT[\w-]{{20,}}",  # Alibaba, Tencent, Volcengine
    r"(?:ATATT|ATCTT)3[\w=-]{30,}",  # Atlassian
    r"PMAK-[0-9a-f-]{40,}|NRAK-[A-Z0-9]{20,}",  # Postman, New Relic
    r"lsv2_(?:pt|sk)_\w{20,}|pylf_v\d_\w{20,}|sntry[su]_[\w+/=]{30,}",  # LangSmith, Logfire, Sentry
    r"sb_secret_[\w-]{20,}|tskey-[a-z]+-[\w-]{20,}",  # Supabase, Tailscale
    r"dp\.(?:st|pt|sa|ct)\.[\w.-]{30,}",  # Doppler
    r"\d{8,10}:AA[\w-]{30,}",  # Telegram
)
# Prefixes that identifiers have too (`hf_hub_download`), so the rest has to look random.
_AMBIGUOUS_PREFIXES: Final = (
    "sk-|sk_|csk-|xai-|gsk_|hf_|r8_|pplx-|nvapi-|tvly-|pcsk_|fw_|tgp_v1_|jina_|npm_|ntn_|secret_"
    "|lin_api_|sbp_|glsa_|glc_|phx_|figd_|pscale_(?:tkn|pw)_|xkeysib-|rubygems_|nfp_|vc[pk]_|e2b_"
    "|rpa_|wandb_v1_|ops_eyJ|pul-|bkua_|cfut_|rnd_|pat-(?:na|eu)1-"
)
# Keys that only their length gives away, each with its trigger. The prefilter would slow down if
# it had to count the characters of every word.
_FIXED_LENGTH_KEYS: Final = {
    rf"(?:SK|key-|fc-){_HEX}{{32}}\b": rf"(?:SK|key-|fc-){_HEX}{{8}}",  # Twilio, Mailgun, Firecrawl
    rf"{_HEX}{{32}}-us\d{{1,2}}\b": r"-us\d",  # Mailchimp
    rf"{_HEX}{{32}}\.{_ALNUM}{{16}}\b": rf"{_HEX}{{8}}\.{_ALNUM}{{4}}",  # Zhipu
    rf"re_{_ALNUM}{{8}}_{_ALNUM}{{24}}\b": rf"(?:\b|\\[bfnrt])re_{_ALNUM}{{8}}_",  # Resend
    rf"[MNO][DTjz]{_ALNUM}{{22,24}}\.[\w-]{{6}}\.[\w-]{{27,}}": r"[MNO][DTjz]\w{22,}\.",  # Discord
    rf"{_ALNUM}{{3}}[78]Q~[\w.~-]{{31,34}}": "[78]Q~",  # Microsoft Entra
}
_LONG_RUN: Final = lazy_regex(rb"[A-Za-z0-9]{12,}")
_CAMEL_CASE_WORDS: Final = lazy_regex(rb"[a-z]{0,19}(?:[A-Z][a-z]{2,19})*")


def _confirm_not_words(text: bytes, start: int, end: int) -> int | None:
    key = text[start:end]
    if _UUID_END.search(key) or not all(map(_CAMEL_CASE_WORDS.fullmatch, _LONG_RUN.findall(key))):
        return end
    has_both_cases = key not in (key.lower(), key.upper())
    digits = len(key) - len(key.translate(None, b"0123456789"))
    return end if digits >= 6 or (digits and has_both_cases) else None


_KEYS: Final = (
    # A PEM block. One that was cut short has no last line, and ends where its lines do.
    Detector(
        "private_key",
        rf"(-----BEGIN {_PEM_LABEL}"
        rf"(?:(?:-{{0,4}}[^-])*-----END {_PEM_LABEL}|(?:\s*{_PEM_LINE})+))",
        trigger=f"-----BEGIN {_PEM_LABEL}",
    ),
    # A PEM block in base64, as a kubeconfig holds it.
    Detector(
        "private_key", r"(LS0tLS1CRUdJTiB(?:QUklWQVRF|SU0EgUFJJ|FQyBQUklW|PUEVOU1NI)[\w+/]+=*)"
    ),
    Detector("jwt", r"(eyJ[\w-]{7,}={0,2}\.[\w-]{3,}={0,2}\.[\w-]*(?:\.[\w-]{16,}){0,3})"),
    Detector("api_key", f"({'|'.join(_UNIQUE_PREFIX_KEYS)})"),
    Detector(
        "api_key", rf"{WORD_START}((?:{_AMBIGUOUS_PREFIXES}){_URLSAFE}{{16,}})", _confirm_not_words
    ),
    Detector(
        "api_key",
        rf"(?:\b|\\[bfnrt])({'|'.join(_FIXED_LENGTH_KEYS)})",
        trigger="|".join(_FIXED_LENGTH_KEYS.values()),
    ),
    # The secret half of an AWS key has no prefix, but often follows its id.
    Detector("secret", rf"A[KS]IA[A-Z0-9]{{16}}(?:[,:;|]|{WHITESPACE})+({_BASE64}{{40}})"),
)


# ---- URLs and HTTP headers


def _confirm_session_id(text: bytes, start: int, end: int) -> int | None:
    """Reject a UUID, unless it is an OAuth code: logs use UUIDs to name sessions."""
    is_log_id = _UUID_END.search(text[start:end]) and text[start - 5 : start] != b"code="
    return end if is_random(text[start:end].decode()) and not is_log_id else None


def _is_bearer_token(token: str) -> bool:
    is_words = token.replace("-", "").replace("/", "").isalpha() and token.islower()
    return is_token(token) and not (is_words and len(token) < 24)  # "Bearer token-based access"


def _is_basic_login(encoded: str) -> bool:
    try:
        login = b64decode(f"{encoded}==").decode()
    except ValueError:
        return False
    return ":" in login and login.isprintable()


_IN_URLS: Final = (
    # The path of a webhook.
    Detector(
        "secret",
        r"(?:hooks\.slack\.com/(?:services|workflows|triggers)|discord(?:app)?\.com/api/webhooks"
        r"|open\.feishu\.cn/open-apis/bot/v2/hook|webhook\.office\.com/webhookb2"
        r"|hooks\.zapier\.com/hooks/catch)/([\w/@-]{12,})",
    ),
    # `redis://app:hunter2@cache`
    Detector(
        "secret",
        r"""://[^\s/:"<>\[]*:"""
        # The password may hold `/` or `?`, unless it would then read as a port and a path.
        r"""((?:\d+|(?:\?|\d*[^\d\s"/?,<])[^\s"@]*)"""
        r"""(?:@[^\s"@/?,;':]*|@[^\s"@.,;':]+)*)"""  # it may hold an @ too
        r"""@[\w\[<$%{]""",
        _unless_placeholder,
    ),
    # `app:hunter2@tcp(db:3306)`, for Go's MySQL driver
    Detector(
        "secret",
        r"""\w:([^\s"@:]+)@(?:tcp|unix)\(""",
        _unless_placeholder,
        trigger=r"@(?:tcp|unix)\(",
    ),
    # `jdbc:oracle:thin:app/hunter2@db`
    Detector("secret", r"""jdbc:oracle:\w+:\w+/([^\s"@]+)@""", _unless_placeholder),
    # `https://Fake9xQ2mPw7LkZz81aB@example.com`, with a token as the user
    Detector(
        "secret", r"://([\w.~%-]{16,})(?::x-oauth-basic|:)?@[\w\[]", confirm_if(is_random_key)
    ),
    # `?code=Fake9xQ2mPw7Lk`, `sid=Fake9xQ2mPw7Lk`
    Detector(
        "secret",
        r"(?:[?&#](?:code|ticket|otp|invite|magic)|(?:\b|_|\\[nrt])(?i:session|sess|sid))"
        r"=([\w%+/=.~:-]{12,}[\w=])",
        _confirm_session_id,
    ),
    # `/reset-password/Fake9xQ2mPw7LkZz81aB`
    Detector(
        "secret",
        r"/(?:reset|verify|confirm|activate|magic|invite|webhook|hook)[\w-]*/"
        r"(?:[\w-]{1,8}/)?([\w-]{20,})",
        confirm_if(is_random_key),
    ),
    # `&X-Amz-Signature=Fake9xQ2mPw7LkZz81aB`
    Detector(
        "secret", r"[?&](?i:key|sig|(?:x-\w+-)?signature)=([\w%+/=~-]{16,})", _confirm_not_words
    ),
)
_IN_HEADERS: Final = (
    # `Bearer Fake9xQ2mPw7Lk`
    Detector(
        "secret",
        rf"(?i:bearer)(?:{BLANK}|\+)+([\w.~+/|:-]{{5,}}[\w+/-]=*)",
        confirm_if(_is_bearer_token),
    ),
    # `Basic Ym9iOmh1bnRlcjI=`
    Detector(
        "secret",
        rf"(?i:basic){BLANK}+({_BASE64}[a-z]*[A-Z0-9+/]{_BASE64}*=*)",
        confirm_if(_is_basic_login),
    ),
)


# ---- Files and printouts

_VARIABLE_NAME_END: Final = r"_[A-Z\d]*[A-Z]{2}(?:=|: )"
_VARIABLE_BEFORE_VALUE: Final = lazy_regex(
    rb"""(?<![\w.])(?P<name>[A-Z][A-Z\d]*(?:_[A-Z\d]+)+)(?:=|: )\W*\Z"""
)
_HARMLESS_VARIABLE: Final = lazy_regex(rb"PUB|GIT|SHA|MD5|HEAD|REF|SUM|CURSOR|CACHE|GPG|CERT")


def _confirm_variable_value(text: bytes, start: int, end: int) -> int | None:
    """Accept a key or a password, unless the variable's name says that it is an id or a hash."""
    variable = _VARIABLE_BEFORE_VALUE.search(text[max(start - 64, 0) : start])
    if variable is None:
        return None
    if _HARMLESS_VARIABLE.search(variable["name"]) or is_descriptive_name(
        variable["name"].decode()
    ):
        return None
    if text[end : end + 1] in (b".", b":", b"(") or _UUID_END.search(text[start:end]):
        return None
    value = text[start:end].decode()
    if len(value) >= 20 and is_random_key(value) and not re.search("-.*-|_.*_|^/", value):
        return end
    return end if is_unmistakable_password(value) and re.search("[!#$%&*@]", value) else None


_PGPASS_MIDDLE: Final = r":(?:\d{4,5}|\*):[A-Za-z_*][\w-]*:[A-Za-z_*][\w.@-]*:"

_IN_FILES: Final = (
    # `db:5432:shop:app:hunter2`, in PostgreSQL's .pgpass
    Detector(
        "secret",
        rf"""(?:^|[\s"']|\\n)[\w.*-]+{_PGPASS_MIDDLE}([^\s"]+)""",
        _unless_placeholder,
        trigger=_PGPASS_MIDDLE,
    ),
    # `machine example.com login bob password hunter2`, in .netrc
    Detector(
        "secret",
        rf"(?:machine{WHITESPACE}+\S+|default){WHITESPACE}+login{WHITESPACE}+\S+"
        rf"{WHITESPACE}+password{WHITESPACE}+(\S+)",
        _unless_placeholder,
        trigger=rf"login{WHITESPACE}",
    ),
    # `TRUE 1767225600 sid Fake9xQ2mPw7Lk`, the end of a line of a cookie jar
    Detector(
        "secret",
        rf"(?:TRUE|FALSE){BLANK}+\d+{BLANK}+[\w.-]+{BLANK}+([^\s\"]{{8,}})",
        _unless_placeholder,
    ),
    # `[smtp.example.com]:587 bob:hunter2`, in Postfix's list of relays
    Detector("secret", r"""\]:\d+ +[\w.@+-]+:([^\s"]+)""", _unless_placeholder),
    # `{PLAIN}hunter2` in Dovecot's list of users, `WIFI:S:Home;P:hunter2;` in a QR code
    Detector(
        "secret", r"""(?:\{PLAIN\}|WIFI:(?:[TS]:[^;]*;){0,2}P:)([^\s;"]+)""", _unless_placeholder
    ),
    # `"bob" "Tr0ub4dor&3"`, in PgBouncer's list of users
    Detector(
        "secret",
        r"""(?m:^"[\w.@-]+" "([^\s"]{8,})"\r?$)""",
        confirm_if(is_unmistakable_password),
        trigger=r"""\w\\*" \\*"[^\s"]""",
    ),
    # `value: 'Fake9xQ2mPw7Lk', httpOnly: true`, a browser's cookie
    Detector(
        "secret",
        r"""\bvalue["']?[:=] ?["']([^\s"']+)["'][^{}]{0,200}?(?:http_?[Oo]nly|domain["'])""",
        confirm_if(is_token),
        trigger=rf"http_?[Oo]nly|domain{QUOTE}",
    ),
    # `ACME_LIVE=Fake9xQ2mPw7LkZz81aB`, a variable whose name is not sensitive
    Detector(
        "secret",
        rf"""{_VARIABLE_NAME_END}{QUOTE}?([\w+/=!#$%&*@-]{{8,}})""",
        _confirm_variable_value,
        trigger=rf"""{_VARIABLE_NAME_END}{QUOTE}?[A-Za-z+/_!#$%&*@-]*\d""",
    ),
    # A password's hash, which can be cracked.
    Detector(
        "secret",
        r"(\$(?:2[abxy]\$\d\d|[156y7]|apr1|argon2(?:id?|d)|scrypt|pbkdf2[\w-]*)"
        r"\$[\w./][\w./+=,$-]{15,}"  # the formats of crypt(3)
        r"|\$[PH]\$[\w./]{31}"  # phpass
        r"|pbkdf2[_:]sha\d+[$:][\w./+=$]{20,}"  # Django, Werkzeug
        r"|\{S?SHA\d*\}[\w+/]{20,}=*"  # LDAP
        r"|md5[0-9a-f]{32}\b"  # PostgreSQL
        r"|\*[0-9A-F]{40}\b"  # MySQL
        r"|SCRAM-SHA-256\$[\w+/=:$]{20,})",  # PostgreSQL
    ),
)

CREDENTIAL_DETECTORS: Final = (*_KEYS, *_IN_URLS, *_IN_HEADERS, *_IN_FILES)
